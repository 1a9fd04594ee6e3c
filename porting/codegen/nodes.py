"""The nodes and constants of an ONNX graph, and the Python that builds a `model` of them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from poolserve.porting.codegen.text import INDENT, call_text, collection_text, file_text, literal
from poolserve.porting.codegen.writer import INDICES, INPUT, OUTPUT, Ends

_IR_VERSION = 10
_FLOAT_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}  # every other type has its dtype's name, in capitals
_MAKE_INITIALIZERS = "initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]"


@dataclass
class Node:
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]  # as source text


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._constant_names: dict[str, str] = {}  # by their NumPy formulas
        self._name_uses = Counter([INPUT, OUTPUT, INDICES])

    def new_name(self, name: str) -> str:
        """Return a name that no value has yet: `pad`, then `pad_2`."""
        self._name_uses[name] += 1
        uses = self._name_uses[name]
        if uses == 1:
            return name
        return f"{name}_{uses}"

    def constant(self, name: str, formula: str) -> str:
        """Return the name of the constant that a NumPy formula gives. Equal formulas share one constant."""
        if formula not in self._constant_names:
            self._constant_names[formula] = self.new_name(name)
        return self._constant_names[formula]

    def source(self, ends: Ends, opset: int, definitions: Sequence[str], outputs: Sequence[str]) -> str:
        """Return the whole file. The values named in `outputs` are renamed to `y` and `indices`."""
        import_line = "from onnx import TensorProto, helper"
        graph_arguments = 'nodes, "pool", inputs, outputs'
        blocks = list(definitions)
        if self._constant_names:
            import_line += ", numpy_helper"
            graph_arguments += ", initializers"
            constants = [f'"{name}": {formula}' for formula, name in self._constant_names.items()]
            blocks.append(collection_text("constants = {", constants, "}"))
            blocks.append(_MAKE_INITIALIZERS)

        new_names = dict(zip(outputs, (OUTPUT, INDICES), strict=False))
        nodes = [_node_text(node, new_names) for node in self.nodes]
        opsets = f'[helper.make_opsetid("", {opset})]'
        blocks += [
            collection_text("nodes = [", nodes, "]"),
            collection_text("inputs = [", _declared_inputs(ends), "]"),
            collection_text("outputs = [", _declared_outputs(ends, has_indices=len(outputs) > 1), "]"),
            f"graph = helper.make_graph({graph_arguments})",
            f"model = helper.make_model(graph, opset_imports={opsets}, ir_version={_IR_VERSION})",
        ]
        return file_text(import_line, blocks)


def element_type(dtype: str) -> str:
    """Return ONNX's name for a dtype as source text, such as `TensorProto.FLOAT`."""
    return f"TensorProto.{_FLOAT_TYPES.get(dtype, dtype.upper())}"


def _declared_inputs(ends: Ends) -> list[str]:
    inputs = [_declaration(INPUT, ends.dtype, ends.input)]
    if ends.takes_indices:
        inputs.append(_declaration(INDICES, "int64", ends.input))
    return inputs


def _declared_outputs(ends: Ends, has_indices: bool) -> list[str]:
    outputs = [_declaration(OUTPUT, ends.dtype, ends.output)]
    if has_indices:
        assert ends.index_dtype
        outputs.append(_declaration(INDICES, ends.index_dtype, ends.output))
    return outputs


def _declaration(name: str, dtype: str, shape: Sequence[int | str | None]) -> str:
    sizes = ", ".join(map(literal, shape))
    return f'helper.make_tensor_value_info("{name}", {element_type(dtype)}, [{sizes}])'


def _node_text(node: Node, new_names: Mapping[str, str]) -> str:
    inputs = [new_names.get(name, name) for name in node.inputs]
    outputs = [new_names.get(name, name) for name in node.outputs]
    arguments = [f'"{node.op_type}"', json.dumps(inputs), json.dumps(outputs)]
    for name, text in node.attributes.items():
        arguments.append(f"{name}={text}")
    return call_text("helper.make_node", arguments, INDENT)
