"""Replaces each node that a target refuses by its port, in an opset that the target takes, and checks the result."""

import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx import ModelProto, helper

from poolserve.porting.codegen.graph import OPSET
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.graph.editing import Edit, Names, edit_stored, replace_by_graph
from poolserve.porting.models.onnx.graph.opsets import OpsetChange, oldest_equal_opset
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.objections import nearest_opset
from poolserve.porting.models.onnx.trials import comparing
from poolserve.porting.models.onnx.trials.ports import NodePort
from poolserve.schemas.targets import Target

Ports = Mapping[str, ModelProto]  # by the key of the layers that each replaces


def rewrite(model: Model, refused: Sequence[NodeLayer], target: Target) -> ModelProto:
    """Return a new model with these layers replaced. Each must have an exact port. Raise `WriteError` on any doubt."""
    node_ports = _node_ports(refused, target)
    opset, ports = _build_in_one_opset(node_ports, nearest_opset(target, model.opset))
    for key, port in ports.items():
        node_ports[key].verify(port)
    replaced = {layer.position for layer in refused}
    obstacle = next(model.opset_obstacles(opset, replaced), None)
    if obstacle:
        raise WriteError(obstacle)

    mended = _edited(model, refused, ports, opset)
    folder = model.path.parent
    reference = None  # the model whose results the new one must give, if a node's definition has changed
    if opset > model.opset or model.inlined.has_changed_opsets:
        reference = _as_stored(model)
    elif opset < model.opset:
        reference = _before_lowering(model, refused, node_ports, opset)
    if reference is not None:
        comparing.check_same(reference, mended, folder)  # which also shows that the new model loads
    elif refused:
        comparing.check_still_loads(lambda: _as_stored(model), mended, folder)
    return mended


def _node_ports(layers: Sequence[NodeLayer], target: Target) -> dict[str, NodePort]:
    """Return the layers' ports by their keys, so that layers that are alike share one."""
    node_ports = {}
    for layer in layers:
        if layer.key not in node_ports:
            node_ports[layer.key] = NodePort(layer, target)
    return node_ports


def _build_in_one_opset(node_ports: Mapping[str, NodePort], least_opset: int) -> tuple[int, Ports]:
    """Return the first opset in which all ports can be written, and the ports."""
    for opset in range(least_opset, max(least_opset, OPSET) + 1):
        port_models = {}
        for key, node_port in node_ports.items():
            port_model = node_port.at_opset(opset)
            if port_model is not None:
                port_models[key] = port_model
        if len(port_models) == len(node_ports):
            return opset, port_models
    raise WriteError(f"no opset from {least_opset} on has all that the ports need")


def _before_lowering(
    model: Model, refused: Sequence[NodeLayer], node_ports: Mapping[str, NodePort], opset: int
) -> ModelProto | None:
    """Return the model to compare with, or None if lowering to `opset` redefines no node that stays.

    From 21 to 18, a Relu keeps its definition, which is that of opset 14. A Gelu has that of opset 20, so a model with
    one is returned in opset 20. Its own opset would do as well, but may be newer than ONNX Runtime.
    """
    replaced = {layer.position for layer in refused}
    staying = [visit.node for position, visit in enumerate(model.visits) if position not in replaced]
    reference_opset = oldest_equal_opset(staying, model.opset)
    if reference_opset <= opset:
        return None
    # It has the ports too, so that their rounding is not taken for a change.
    ports = {key: node_port.as_model(reference_opset) for key, node_port in node_ports.items()}
    return _edited(model, refused, ports, reference_opset)


def _as_stored(model: Model) -> ModelProto:
    """Return the model as its file has it, but for its stated shapes."""
    stored = model.inlined.as_stored()
    model.mend_stated_shapes(stored)
    return stored


def _edited(model: Model, refused: Sequence[NodeLayer], ports: Ports, opset: int) -> ModelProto:
    """Return a copy of the model with the ports in it, and with all other nodes moved to the opset."""
    edited = onnx_file.copy_of(model.inlined.model)
    model.mend_stated_shapes(edited)
    stored_initializers = len(edited.graph.initializer)
    edit_stored(edited.graph, model.view, _edits(model, refused, ports, opset))
    onnx_file.set_opset(edited, opset)
    if edited.ir_version < onnx_file.INITIALIZERS_WITHOUT_INPUTS:
        for tensor in edited.graph.initializer[stored_initializers:]:
            edited.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return edited


def _edits(model: Model, refused: Sequence[NodeLayer], ports: Ports, opset: int) -> dict[ir.Node, Edit]:
    """Return an edit for each node that is replaced by its port, or that must be written otherwise in the opset."""
    names = Names(model.inlined.model.graph)
    templates = {key: ir.serde.deserialize_graph(port.graph) for key, port in ports.items()}
    edits: dict[ir.Node, Edit] = {}
    for layer in refused:
        node = model.visits[layer.position].node
        edits[node] = functools.partial(replace_by_graph, template=templates[layer.key], names=names)
    change = OpsetChange(model.opset, opset)
    for visit in model.visits:
        if visit.node not in edits and change.edits(visit.node):
            edits[visit.node] = functools.partial(change.apply, names=names)
    return edits
