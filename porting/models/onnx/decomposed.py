"""Pooling that torch's default exporter has taken apart into plain nodes: uneven adaptive pooling, and unpooling."""

import re
from collections import Counter

from onnx import ModelProto, NodeProto

from poolserve.porting.models.onnx import file as onnx_file

_MODULE = re.compile(r"([^/]*): torch\.nn\.modules\.pooling\.(\w+)/")
_FUNCTION = re.compile(r"(adaptive_\w+_pool\dd|max_unpool\dd)\(")
_MAYBE = "nodes that may be pooling"


def find(model: ModelProto) -> list[str]:
    """By the exporter's notes on each node. A file without those has its suspects counted."""
    nodes = [node for graph in onnx_file.graphs(model.graph) for node in graph.node if _picks_cells(node)]
    if model.producer_name != "pytorch":
        return []
    unnoted = Counter(node.op_type for node in nodes if not node.metadata_props and node.op_type != "Gather")
    found = dict.fromkeys(filter(None, map(_origin, nodes)))
    return [*found, *(f"{count} {kind} {_MAYBE}" for kind, count in unnoted.items())]


def is_certain(entry: str) -> bool:
    return not entry.endswith(_MAYBE)


def _picks_cells(node: NodeProto) -> bool:
    return node.op_type in ("Gather", "GatherND", "ScatterND")


def _origin(node: NodeProto) -> str | None:
    notes = {each.key.rpartition(".")[2]: each.value for each in node.metadata_props}
    if module := _MODULE.search(notes.get("namespace", "")):
        return f"{module[1] or 'the model'} ({module[2]})"
    # The last frame of the stack is the user's line of code.
    if function := _FUNCTION.search(notes.get("stack_trace", "").rpartition('File "')[2]):
        scopes = notes.get("namespace", "").split("/")[:-1]
        return f"{function[1]} in {(scopes and scopes[-1].partition(':')[0]) or 'the model'}"
    return None
