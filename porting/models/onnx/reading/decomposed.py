"""Pooling that torch's default exporter has taken apart into plain nodes: uneven adaptive pooling, and unpooling."""

import re
from collections import Counter
from typing import NamedTuple

import onnx_ir as ir

_EXPORTER = "pytorch"  # as a file names its producer
_RARE_OUTSIDE_POOLING = ("GatherND", "ScatterND")
_CELL_PICKERS = ("Gather", *_RARE_OUTSIDE_POOLING)

# The exporter notes on each node the modules around it, as in ": Net/head: torch.nn.modules.pooling.MaxUnpool2d/...".
_MODULE = re.compile(r"(?P<name>[^/]*): torch\.nn\.modules\.pooling\.(?P<kind>\w+)/")
_FUNCTION = re.compile(r"(?P<name>adaptive_\w+_pool\dd|max_unpool\dd)\(")


class Decomposed(NamedTuple):
    """Descriptions of the pooling that is in no pooling node."""

    certain: list[str]  # the exporter's notes name a pooling layer
    suspected: list[str]  # counts of nodes that have no notes


def find_decomposed(view: ir.Graph, producer: str) -> Decomposed:
    """Find the nodes that pick cells for a pooling layer, by what the exporter noted on them."""
    if producer != _EXPORTER:
        return Decomposed(certain=[], suspected=[])
    origins = []
    unnoted: Counter[str] = Counter()
    for graph in (view, *view.subgraphs()):
        for node in graph:
            if node.op_type in _CELL_PICKERS and node.metadata_props:
                origins.append(_origin(node))
            elif node.op_type in _RARE_OUTSIDE_POOLING:
                unnoted[node.op_type] += 1
    return Decomposed(
        certain=[origin for origin in dict.fromkeys(origins) if origin],
        suspected=[f"{count} {op_type} nodes that may be pooling" for op_type, count in unnoted.items()],
    )


def _origin(node: ir.Node) -> str | None:
    """Describe the pooling that a node came from, as "head (MaxUnpool2d)" or "max_unpool2d in head", if it did."""
    notes = {key.rpartition(".")[2]: text for key, text in node.metadata_props.items()}
    namespace = notes.get("namespace", "")
    module = _MODULE.search(namespace)
    if module:
        return f"{module['name'] or 'the model'} ({module['kind']})"
    last_frame = notes.get("stack_trace", "").rpartition('File "')[2]  # the user's own line of code
    function = _FUNCTION.search(last_frame)
    if function:
        return f"{function['name']} in {_innermost_module(namespace) or 'the model'}"
    return None


def _innermost_module(namespace: str) -> str:
    """Return "head" for ": Net/head: Head/index: aten.index", whose last part is the node itself."""
    modules = namespace.split("/")[:-1]
    if not modules:
        return ""
    return modules[-1].partition(":")[0]
