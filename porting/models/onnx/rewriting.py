"""Replaces each node that a target refuses by its port, in an opset that the target takes, and checks the result."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx import ModelProto, helper

from poolserve.porting.codegen.graph import OPSET
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.graph.editing import Names, replace_by_graph
from poolserve.porting.models.onnx.graph.opsets import OpsetChange, OpsetError, oldest_equal_opset
from poolserve.porting.models.onnx.graph.view import write_back
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.node import NodeLayer
from poolserve.porting.models.onnx.objections import nearest_opset
from poolserve.porting.models.onnx.trials import comparing
from poolserve.porting.models.onnx.trials.ports import NodePort
from poolserve.schemas.targets import Target

Ports = Mapping[int, ir.Graph]  # by the position of the node that each replaces


def rewrite(model: Model, refused: Sequence[NodeLayer], target: Target) -> ModelProto:
    """Return a new model with these layers replaced. Each must have an exact port. Raise `WriteError` on any doubt."""
    opset, ports = _verified_ports(refused, target, nearest_opset(target, model.opset))
    mended = _edited(model, ports, opset)
    folder = model.path.parent
    reference = _reference_for_opset_change(model, ports, opset)
    if reference is not None:
        comparing.check_same(reference, mended, folder)  # which also shows that the new model loads
    elif ports:
        comparing.check_still_loads(lambda: _as_stored(model), mended, folder)
    return mended


def _verified_ports(layers: Sequence[NodeLayer], target: Target, least_opset: int) -> tuple[int, Ports]:
    """Return the first opset in which all ports can be written, and the ports. Layers that are alike share one."""
    node_ports: dict[str, NodePort] = {}
    for layer in layers:
        if layer.key not in node_ports:
            node_ports[layer.key] = NodePort(layer, target)
    opset, port_models = _build_in_one_opset(node_ports, least_opset)
    graphs = {}
    for key, port_model in port_models.items():
        node_ports[key].verify(port_model)
        graphs[key] = ir.serde.deserialize_graph(port_model.graph)
    return opset, {layer.position: graphs[layer.key] for layer in layers}


def _build_in_one_opset(node_ports: Mapping[str, NodePort], least_opset: int) -> tuple[int, dict[str, ModelProto]]:
    for opset in range(least_opset, max(least_opset, OPSET) + 1):
        port_models = {}
        for key, node_port in node_ports.items():
            port_model = node_port.at_opset(opset)
            if port_model is not None:
                port_models[key] = port_model
        if len(port_models) == len(node_ports):
            return opset, port_models
    raise WriteError(f"no opset from {least_opset} on has all that the ports need")


def _reference_for_opset_change(model: Model, ports: Ports, opset: int) -> ModelProto | None:
    """Return the model whose results the new one must give, or None if no node's definition has changed."""
    if opset > model.opset or model.inlined.has_changed_opsets:
        return _as_stored(model)
    if opset == model.opset:
        return None
    reference = _edited(model, ports, model.opset)  # with the ports, so that their rounding is not taken for a change
    oldest = oldest_equal_opset(reference)
    if oldest <= opset:
        return None
    onnx_file.set_opset(reference, oldest)  # the file's own may be newer than ONNX Runtime
    return reference


def _as_stored(model: Model) -> ModelProto:
    """Return the model as its file has it, but for its stated shapes."""
    stored = model.inlined.as_stored()
    model.mend_stated_shapes(stored)
    return stored


def _edited(model: Model, ports: Ports, opset: int) -> ModelProto:
    """Return a copy of the model with the ports in it, and with all other nodes moved to the opset."""
    edited = onnx_file.copy_of(model.inlined.model)
    model.mend_stated_shapes(edited)
    stored_initializers = len(edited.graph.initializer)
    write_back(_edited_view(model, ports, opset), edited.graph)
    onnx_file.set_opset(edited, opset)
    if edited.ir_version < onnx_file.INITIALIZERS_WITHOUT_INPUTS:
        for tensor in edited.graph.initializer[stored_initializers:]:
            edited.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return edited


def _edited_view(model: Model, ports: Ports, opset: int) -> ir.Graph:
    view = model.view.clone(allow_outer_scope_values=True)  # or it would refuse nodes that are out of order
    clones = dict(zip(model.view.all_nodes(), view.all_nodes(), strict=True))
    names = Names(model.inlined.model.graph)
    change = OpsetChange(model.opset, opset)
    for position, visit in enumerate(model.visits):
        node = clones[visit.node]
        if position in ports:
            replace_by_graph(node, ports[position], view, names)
            continue
        try:
            change.apply(node, names)
        except OpsetError as error:
            raise WriteError(change.describe(visit.name, error)) from None
    return view
