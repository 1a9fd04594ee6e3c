"""A model with each node that its target objects to replaced by that node's port, in an opset that the target takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from poolserve.porting.codegen.graph import OPSET
from poolserve.porting.models.findings import FoundLayer
from poolserve.porting.models.onnx import comparing as onnx_comparing
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx import functions as onnx_functions
from poolserve.porting.models.onnx.file import Names, WriteError
from poolserve.porting.models.onnx.layers import Model, set_shape
from poolserve.porting.models.onnx.objections import nearest_opset
from poolserve.porting.models.onnx.opsets import OpsetChange, OpsetError, oldest_equal_opset, take_over
from poolserve.porting.models.onnx.ports import NodePort
from poolserve.porting.models.onnx.sizes import Dims

Ports = Mapping[int, ModelProto]  # by the position of the node that each replaces


def rewritten(model: Model, offending: Sequence[FoundLayer], target: str) -> ModelProto:
    """Return the model with these layers replaced. Each must have an exact port. Raises `WriteError`."""
    node_ports: dict[str, NodePort] = {}
    for layer in offending:
        if layer.key not in node_ports:
            node_ports[layer.key] = NodePort(layer, target)
    opset, built = _build_at_least_opset(node_ports, nearest_opset(target, model.opset))
    for key, port in node_ports.items():
        port.verify(built[key])
    ports = {layer.position: built[layer.key] for layer in offending}
    result = _edited(model, ports, opset)
    if opset > model.opset or model.has_functions_of_other_opsets:
        onnx_comparing.check_same(_stored(model), result, model.path.parent)
    elif opset < model.opset:
        # The ports go into both, so that their rounding is not taken for a change.
        _check_lowered(_edited(model, ports, model.opset), result, model.path.parent)
    if ports:
        onnx_comparing.check_still_loads(lambda: _stored(model), result, model.path.parent)
    return result


def _check_lowered(before: ModelProto, after: ModelProto, folder: Path) -> None:
    oldest = oldest_equal_opset(before)
    if oldest > onnx_file.opset_of(after):  # otherwise every node has kept its definition
        onnx_file.set_opset(before, oldest)  # the file's own may be newer than ONNX Runtime
        onnx_comparing.check_same(before, after, folder)


def _build_at_least_opset(ports: Mapping[str, NodePort], first: int) -> tuple[int, dict[str, ModelProto]]:
    for opset in range(first, max(first, OPSET) + 1):
        built = {key: model for key, port in ports.items() if (model := port.at_opset(opset))}
        if len(built) == len(ports):
            return opset, built
    raise WriteError(f"no opset from {first} on has all that the ports need")


def _stored(model: Model) -> ModelProto:
    """Return the model as its file has it, but for its shapes."""
    return _with_true_shapes(onnx_file.read(model.path), model)


def _with_true_shapes(proto: ModelProto, model: Model) -> ModelProto:
    for value in proto.graph.input:
        if value.name in model.given_shapes:
            set_shape(value, model.given_shapes[value.name])
    _mend_declared_shapes(proto, model)
    return proto


def _mend_declared_shapes(stored: ModelProto, model: Model) -> None:
    """Keep only the stated sizes that are known to hold. A runtime folds them into a port's own arithmetic."""
    outermost, *inner_graphs = onnx_file.graphs(stored.graph)
    read = {name for node in onnx_file.nodes(outermost) for name in node.input}
    outputs = [value for value in outermost.output if value.name in read or model.states_wrong_sizes]
    for value in (*outermost.value_info, *outputs):
        _mend_shape(value, model.dims.get(value.name))
    for graph in inner_graphs:
        for value in (*graph.input, *graph.value_info, *graph.output):
            _mend_shape(value, None)


def _mend_shape(value: ValueInfoProto, known: Dims | None) -> None:
    declared = value.type.tensor_type.shape.dim
    if known is None or len(known) != len(declared):
        known = [None] * len(declared)
    for dim, size in zip(declared, known, strict=True):
        if not dim.HasField("dim_value"):
            continue
        if size is None:
            dim.ClearField("dim_value")
        else:
            dim.dim_value = size


def _edited(model: Model, ports: Ports, opset: int) -> ModelProto:
    result = _with_true_shapes(onnx_functions.inlined(onnx_file.read(model.path)), model)
    names = Names(result.graph)
    change = OpsetChange(model.opset, opset, names)
    constants: list[TensorProto] = []

    def edit(position: int, node: NodeProto) -> list[NodeProto] | None:
        if position in ports:
            port = _wired_in(ports[position], node, names)
            constants.extend(port.initializer)
            return list(port.node)
        name, _, types = model.nodes[position]
        try:
            return change.rewrite(node, types)
        except OpsetError as error:
            raise WriteError(change.describe(name, error)) from None

    onnx_file.edit_nodes(result.graph, edit)
    onnx_file.set_opset(result, opset)
    result.graph.initializer.extend(constants)
    if result.ir_version < onnx_file.INITIALIZERS_WITHOUT_INPUTS:
        result.graph.input.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in constants
        )
    return result


def _wired_in(port: ModelProto, old: NodeProto, names: Names) -> GraphProto:
    """Return the port's nodes and constants, named after the old node. The last node takes that one's place."""
    new_names = {"": ""}  # an input that is left out
    new_names.update(zip([value.name for value in port.graph.input], old.input, strict=False))
    new_names.update(zip([value.name for value in port.graph.output], old.output, strict=False))
    prefix = onnx_file.name_of(old)

    def renamed(name: str) -> str:
        if name not in new_names:
            new_names[name] = names.new(f"{prefix}/{name}")
        return new_names[name]

    copy = GraphProto(node=port.graph.node, initializer=port.graph.initializer)
    for graph in onnx_file.graphs(copy):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = renamed(value.name)
    for node in onnx_file.nodes(copy):
        node.name = names.new(f"{prefix}/{node.output[0]}_node")
        node.input[:] = list(map(renamed, node.input))
        node.output[:] = list(map(renamed, node.output))
    take_over(copy.node[-1], old)
    return copy
