"""Reads an ONNX file without its external weights, and answers simple questions about the stored messages."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

STANDARD_DOMAINS = ("", "ai.onnx")
# From this version of the format on, an initializer need not be an input, and one that is can be overridden.
INITIALIZERS_WITHOUT_INPUTS = 4

_NOT_A_MODEL = "it is not an ONNX model, or it is cut short"


class ModelError(ValueError):
    """The file is not a model that can be read."""


class WriteError(ValueError):
    """No model can be written that is known to compute the same."""


def read(path: Path) -> ModelProto:
    """Load a binary model, whatever its file's name ends in. Raise `ModelError` if it is none."""
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError(_NOT_A_MODEL) from None
    if not model.HasField("graph"):
        raise ModelError(_NOT_A_MODEL)
    if not model.opset_import:  # as in the oldest files
        model.opset_import.add(version=1)
    for graph in graphs(model.graph):
        _decode_names(graph)
    return model


def _decode_names(graph: GraphProto) -> None:
    """Read as Latin-1 each name that is not UTF-8. Protobuf gives those as bytes, which nothing else takes."""
    for part in (graph, *graph.node, *tensor_statements(graph), *graph.initializer):
        if isinstance(part.name, bytes):
            part.name = _as_text(part.name)
    for node in graph.node:
        for names in (node.input, node.output):
            if any(isinstance(name, bytes) for name in names):
                names[:] = [_as_text(name) for name in names]


def _as_text(name: str | bytes) -> str:
    if isinstance(name, bytes):
        return name.decode("latin-1")
    return name


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def opset_of(owner: ModelProto | FunctionProto, default: int = 1) -> int:
    """Return the version of the standard operators that a model or a function imports."""
    for imported in owner.opset_import:
        if imported.domain in STANDARD_DOMAINS:
            return int(imported.version)
    return default


def set_opset(owner: ModelProto | FunctionProto, opset: int) -> None:
    for imported in owner.opset_import:
        if imported.domain in STANDARD_DOMAINS:
            imported.version = opset


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Return the inputs that have no default value."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in defaults]


def tensor_statements(graph: GraphProto) -> list[ValueInfoProto]:
    """Return all that a graph states of its tensors' types: of inputs, of inner tensors and of outputs."""
    return [*graph.input, *graph.value_info, *graph.output]


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """Yield the graphs within a node, at any depth."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def graphs(outermost: GraphProto) -> Iterator[GraphProto]:
    """Yield a graph and then those within it, at any depth."""
    yield outermost
    for node in outermost.node:
        yield from subgraphs(node)


def nodes(body: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """Yield the nodes of a graph or a function, and of the graphs within it."""
    for node in body.node:
        yield node
        for graph in subgraphs(node):
            yield from graph.node
