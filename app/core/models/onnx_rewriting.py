"""A model with each node that its target objects to replaced by that node's port."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, version_converter

from poolserve.app.core.models import onnx_file
from poolserve.app.core.models.findings import Finding, FoundLayer
from poolserve.app.core.models.onnx_layers import STALE_SHAPE, Model, set_shape
from poolserve.app.core.models.onnx_ports import NodePort, PortError
from poolserve.app.core.models.onnx_shapes import dims_of
from poolserve.schemas.frameworks import ascend_onnx
from poolserve.schemas.translation.code.graph import OPSET

Place = tuple[str, ModelProto]  # a node's own name, and its port


def rewritten(
    model: Model, layers: Sequence[FoundLayer], findings: Sequence[Finding], target: str
) -> tuple[ModelProto, int]:
    """The new model, and how many nodes were replaced. Every finding must be exact. Raises `PortError`."""
    offending = [layer for layer, finding in zip(layers, findings, strict=True) if finding.objections]
    ports = {key: NodePort(layer, target) for key, layer in {layer.key: layer for layer in offending[::-1]}.items()}
    if (
        target == "onnx"
    ):  # what it runs stays, even with another result than the definition's: the model is used to that
        ports = {key: port for key, port in ports.items() if not port.runtime_takes_original(model.opset)}
    opset, built = _least_opset(ports, _first_opset(model, layers, target))
    for key, port in ports.items():
        port.verify(built[key], model.opset)
    by_position = {layer.position: built[layer.key] for layer in offending if layer.key in built}
    result = onnx_file.load(model.path)
    _set_shapes(result, model, any(note.rule == STALE_SHAPE for layer in layers for note in layer.notes))
    one_output = {layer.position for layer in layers if target != "onnx" and "return_indices" not in layer.params}
    places = _mark(result, by_position, one_output)
    if opset > model.opset:  # the ports are not valid in the old opset, so they go in afterwards
        result = _converted(result, opset)
    _splice(result, places)
    if target == "ascend.onnx" and opset > ascend_onnx.OPSETS[-1]:
        result = _converted(result, ascend_onnx.OPSETS[-1])
    return result, len(by_position)


def _first_opset(model: Model, layers: Sequence[FoundLayer], target: str) -> int:
    if target == "onnx":
        return model.opset
    return max(model.opset, 11 if any(layer.op_type == "LpPool" for layer in layers) else ascend_onnx.OPSETS[0])


def _least_opset(ports: Mapping[str, NodePort], first: int) -> tuple[int, dict[str, ModelProto]]:
    for opset in range(first, max(first, OPSET) + 1):
        built = {key: model for key, port in ports.items() if (model := port.at_opset(opset))}
        if len(built) == len(ports):
            return opset, built
    raise PortError(f"no opset from {first} on has all that the ports need")


def _converted(model: ModelProto, opset: int) -> ModelProto:
    try:
        converted: ModelProto = version_converter.convert_version(model, opset)
    except Exception as error:  # it raises several kinds
        cause = str(error).strip().rpartition("failed: ")[2]
        raise PortError(
            f"ONNX's converter cannot take it from opset {onnx_file.opset_of(model)} to {opset}: {cause}"
        ) from None
    # It adds the shapes that it infers, which hold only for the old opset's rounding.
    for old, new in zip(model.graph.output, converted.graph.output, strict=True):
        new.CopyFrom(old)
    names = {name for node in converted.graph.node for name in node.output}
    del converted.graph.value_info[:]
    converted.graph.value_info.extend(value for value in model.graph.value_info if value.name in names)
    return converted


def _set_shapes(result: ModelProto, model: Model, has_stale_shape: bool) -> None:
    for value in result.graph.input:
        if value.name in model.given_shapes:
            set_shape(value, model.given_shapes[value.name])
    if not (model.is_reshaped or has_stale_shape):
        return
    for graph in onnx_file.graphs(result.graph):
        del graph.value_info[:]
    for value in result.graph.output:
        known, declared = model.output_dims[value.name], dims_of(value.type) or []
        for axis, size in enumerate(declared):
            new = known[axis] if known and len(known) == len(declared) else None
            if size is not None and new != size:
                value.type.tensor_type.shape.dim[axis].Clear()
                if new is not None:
                    value.type.tensor_type.shape.dim[axis].dim_value = new


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """In the order of `Scope.walk`."""
    for node in graph.node:
        for inner in onnx_file.subgraphs(node).values():
            yield from _nodes(inner)
        yield node


def _mark(model: ModelProto, ports: Mapping[int, ModelProto], one_output: set[int]) -> dict[str, Place]:
    """Gives each node to replace a name of its own, which survives a change of opset."""
    places = {}
    for position, node in enumerate(_nodes(model.graph)):
        if position in one_output:
            del node.output[1:]  # nothing reads them, and Ascend takes only one output
        if position in ports:
            places[mark := f"\x7fport {position}"] = node.name, ports[position]
            node.name = mark
    return places


def _splice(model: ModelProto, places: Mapping[str, Place]) -> None:
    graphs = list(onnx_file.graphs(model.graph))
    taken = {name for graph in graphs for node in graph.node for name in (node.name, *node.output)}
    taken |= {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
    for graph in reversed(graphs):  # inner ones first, as nodes are copied when they are put back
        if any(node.name in places for node in graph.node):
            nodes = [
                new
                for node in graph.node
                for new in (_port_nodes(node, *places[node.name], taken) if node.name in places else [node])
            ]
            del graph.node[:]
            graph.node.extend(nodes)


def _port_nodes(old: NodeProto, name: str, port: ModelProto, taken: set[str]) -> list[NodeProto]:
    """The last keeps the old node's name and metadata. The others are named after it."""
    outputs = [value.name for value in port.graph.output]
    names = dict(zip([value.name for value in port.graph.input], old.input, strict=False)) | dict(
        zip(outputs, old.output, strict=False)
    )

    def renamed(own: str) -> str:
        if own not in names:
            options = (f"{name or old.output[0]}/{own}{f'_{number}' * (number > 1)}" for number in itertools.count(1))
            taken.add(names.setdefault(own, next(each for each in options if each not in taken)))
        return str(names[own])

    constants = [helper.make_node("Constant", [], [each.name], value=each) for each in port.graph.initializer]
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in (*constants, *port.graph.node)]
    for node in nodes:
        node.name = renamed(f"{node.output[0]} node".replace(" ", "_"))
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
    nodes[-1].name, nodes[-1].doc_string = name, old.doc_string
    nodes[-1].metadata_props.extend(old.metadata_props)
    return nodes
