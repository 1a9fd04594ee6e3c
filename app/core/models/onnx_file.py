"""Reading an ONNX file without its weights, and walking all that it holds."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto


class ModelError(ValueError):
    """The file is not a model that can be read."""


def load(path: Path) -> ModelProto:
    """With its functions inlined, so that each layer has a node and a shape of its own."""
    with contextlib.suppress(DecodeError):
        model = onnx.load(path, "protobuf", load_external_data=False)
        if model.HasField("graph"):
            if not model.opset_import:  # as in the oldest files
                model.opset_import.add(version=1)
            _decode_names(model)
            return onnx.inliner.inline_local_functions(model) if model.functions else model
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


def opset_of(model: ModelProto) -> int:
    return int(next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1))


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {each.name: each.g for each in node.attribute if each.HasField("g")}


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for inner in (inner for node in graph.node for inner in subgraphs(node).values()):
        yield from graphs(inner)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            yield from [attribute.t] * attribute.HasField("t") + list(attribute.tensors)
