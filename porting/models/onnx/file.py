"""Reading an ONNX file without its weights, and walking or editing all that it holds."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

STANDARD_DOMAINS = ("", "ai.onnx")
# From this version of the format on, an initializer need not be an input, and one that is can be overridden.
INITIALIZERS_WITHOUT_INPUTS = 4

Body = GraphProto | FunctionProto
# Given a node's position and the node, returns the nodes to put in its place, or None to keep it.
Edit = Callable[[int, NodeProto], list[NodeProto] | None]


class ModelError(ValueError):
    """The file is not a model that can be read."""


class WriteError(ValueError):
    """No model can be written that is known to compute the same."""


def read(path: Path) -> ModelProto:
    with contextlib.suppress(DecodeError):
        model = onnx.load(path, "protobuf", load_external_data=False)
        if model.HasField("graph"):
            if not model.opset_import:  # as in the oldest files
                model.opset_import.add(version=1)
            _decode_names(model)
            return model
    raise ModelError("it is not an ONNX model, or it is cut short")


def _decode_names(model: ModelProto) -> None:
    """Protobuf gives a name that is not UTF-8 as bytes, which nothing else takes."""

    def text(name: Any) -> str:
        return name.decode("latin-1") if isinstance(name, bytes) else str(name)

    for graph in graphs(model.graph):
        for each in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            if isinstance(each.name, bytes):
                each.name = text(each.name)
        for names in (names for node in graph.node for names in (node.input, node.output)):
            if any(isinstance(name, bytes) for name in names):
                names[:] = list(map(text, names))


def opset_of(owner: ModelProto | FunctionProto, default: int = 1) -> int:
    versions = (each.version for each in owner.opset_import if each.domain in STANDARD_DOMAINS)
    return int(next(versions, default))


def set_opset(owner: ModelProto | FunctionProto, opset: int) -> None:
    for each in owner.opset_import:
        if each.domain in STANDARD_DOMAINS:
            each.version = opset


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def name_of(node: NodeProto) -> str:
    """Return what to call a node in a message. Nodes need not have names."""
    return str(node.name or next(iter(node.output), ""))


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {each.name: each.g for each in node.attribute if each.HasField("g")}


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for inner in (inner for node in graph.node for inner in subgraphs(node).values()):
        yield from graphs(inner)


def nodes(body: Body) -> Iterator[NodeProto]:
    """Yield every node, each after those in its subgraphs. A node's place in this order is its *position*."""
    for node in body.node:
        for inner in subgraphs(node).values():
            yield from nodes(inner)
        yield node


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    sparse = []
    for graph in graphs(model.graph):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for node in nodes(model.graph):
        for attribute in node.attribute:
            yield from attribute.tensors
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
    for each in sparse:
        yield each.values
        yield each.indices


def edit_nodes(outermost: Body, edit: Edit) -> None:
    positions = itertools.count()

    def visit(body: Body) -> None:
        edited = []
        has_changed = False
        for node in body.node:
            for inner in subgraphs(node).values():
                visit(inner)
            replacement = edit(next(positions), node)
            has_changed |= replacement is not None
            edited += replacement or [node]
        if has_changed:
            del body.node[:]
            body.node.extend(edited)

    visit(outermost)


class Names:
    """Gives out names that no node or tensor has yet."""

    def __init__(self, body: Body) -> None:
        self._taken = set(body.input) if isinstance(body, FunctionProto) else _graph_names(body)
        for node in nodes(body):
            self._taken.update([node.name, *node.input, *node.output])
            for inner in subgraphs(node).values():
                self._taken |= _graph_names(inner)

    def new(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([wanted], numbered) if each not in self._taken)
        self._taken.add(name)
        return name


def _graph_names(graph: GraphProto) -> set[str]:
    return {each.name for each in (*graph.input, *graph.initializer, *graph.value_info)}
