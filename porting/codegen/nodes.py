"""The nodes and constants of an ONNX graph, and the Python that builds a `model` of them."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from poolserve.porting.codegen.writer import Ends, call_text, file_text, literal

IR_VERSION = 10
_FLOATS = {"float32": "FLOAT", "float64": "DOUBLE"}


@dataclass
class GraphNode:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]  # as source text


class NodeList:
    def __init__(self) -> None:
        self.nodes: list[GraphNode] = []
        self._constants: dict[str, str] = {}  # names by their text
        self._uses = Counter(["x", "y", "indices"])

    def new_name(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def constant(self, name: str, text: str) -> str:
        """Return the name of the constant that this NumPy expression gives."""
        if text not in self._constants:
            self._constants[text] = self.new_name(name)
        return self._constants[text]

    def source(self, ends: Ends, opset: int, definitions: Sequence[str], outputs: Sequence[str]) -> str:
        """Return the whole file. The graph's outputs are renamed to `y` and `indices`."""
        names = dict(zip(outputs, ("y", "indices"), strict=False))
        inputs = [declared("x", ends.dtype, ends.input)]
        if ends.takes_indices:
            inputs.append(declared("indices", "int64", ends.input))
        results = [declared("y", ends.dtype, ends.output)]
        if len(outputs) > 1:
            results.append(declared("indices", str(ends.index_dtype), ends.output))
        imports = "from onnx import TensorProto, helper"
        graph = 'nodes, "pool", inputs, outputs'
        blocks = list(definitions)
        if self._constants:
            constants = [f'"{name}": {text}' for text, name in self._constants.items()]
            blocks.append(_listing("constants = {", constants, "}"))
            blocks.append("initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]")
            imports += ", numpy_helper"
            graph += ", initializers"
        opsets = f'[helper.make_opsetid("", {opset})]'
        blocks += [
            _listing("nodes = [", [_node_text(node, names) for node in self.nodes], "]"),
            _listing("inputs = [", inputs, "]"),
            _listing("outputs = [", results, "]"),
            f"graph = helper.make_graph({graph})",
            f"model = helper.make_model(graph, opset_imports={opsets}, ir_version={IR_VERSION})",
        ]
        return file_text([imports], blocks)


def element(dtype: str) -> str:
    return f"TensorProto.{_FLOATS.get(dtype, dtype.upper())}"


def declared(name: str, dtype: str, shape: Sequence[int | str | None]) -> str:
    return f'helper.make_tensor_value_info("{name}", {element(dtype)}, [{", ".join(map(literal, shape))}])'


def _node_text(node: GraphNode, names: dict[str, str]) -> str:
    inputs = json.dumps([names.get(name, name) for name in node.inputs])
    outputs = json.dumps([names.get(name, name) for name in node.outputs])
    keywords = [f"{name}={text}" for name, text in node.attributes.items()]
    return call_text("helper.make_node", [f'"{node.kind}"', inputs, outputs, *keywords], "    ").lstrip()


def _listing(start: str, items: Sequence[str], end: str) -> str:
    if len(items) == 1 and "\n" not in items[0] and len(items[0]) < 90:
        return f"{start}{items[0]}{end}"
    return "".join([start, *(f"\n    {item}," for item in items), "\n", end])
