"""Writes a port as Python that builds an ONNX `model`."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from poolserve.schemas.translation.code.writer import Ends, Expression, Operand, Writer, call_text, file_text, literal
from poolserve.schemas.translation.steps import OperatorStep

OPSET, IR_VERSION = 22, 10
_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "//": "Div", "%": "Mod", "**": "Pow"}
_FLOATS = {"float32": "FLOAT", "float64": "DOUBLE"}


@dataclass
class _GraphNode:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]  # as source text


class GraphWriter(Writer):
    """A size is a tensor of shape [1], so that sizes can be joined into a list of pads."""

    def __init__(self, ends: Ends, opset: int) -> None:
        super().__init__(ends)
        self._opset = opset
        self._nodes: list[_GraphNode] = []
        self._constants: dict[str, str] = {}  # names by their text
        self._uses = Counter(["x", "y", "indices"])

    def source(self, outputs: Sequence[Expression]) -> str:
        ends = self.ends
        if not self._nodes:
            outputs = [self._node("Identity", *outputs)]
        names = dict(zip((each.text for each in outputs), ("y", "indices"), strict=False))
        inputs = [
            _declared("x", ends.dtype, ends.input),
            *[_declared("indices", "int64", ends.input)] * ends.takes_indices,
        ]
        results = map(_declared, names.values(), (ends.dtype, str(ends.index_dtype)), [ends.output] * 2)
        graph = ["nodes", '"pool"', "inputs", "outputs"]
        blocks = [*self.definitions]
        opset = f'helper.make_opsetid("", {self._opset})'
        if self._constants:
            blocks.append(
                _listing("constants = {", [f'"{name}": {text}' for text, name in self._constants.items()], "}")
            )
            blocks.append("initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]")
            graph.append("initializers")
        blocks += [
            _listing("nodes = [", [_node_text(node, names) for node in self._nodes], "]"),
            _listing("inputs = [", inputs, "]"),
            _listing("outputs = [", list(results), "]"),
            f"graph = helper.make_graph({', '.join(graph)})",
            f"model = helper.make_model(graph, opset_imports=[{opset}], ir_version={IR_VERSION})",
        ]
        return file_text([f"from onnx import TensorProto, helper{', numpy_helper' * bool(self._constants)}"], blocks)

    def _new_name(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def _node(self, kind: str, *inputs: Expression, **attributes: Any) -> Expression:
        texts = {
            name: each.text if isinstance(each, Expression) else json.dumps(each) for name, each in attributes.items()
        }
        self._nodes.append(_GraphNode(kind, list(map(str, inputs)), [name := self._new_name(kind.lower())], texts))
        return Expression(self, name)

    def _constant(self, name: str, text: str) -> Expression:
        if text not in self._constants:
            self._constants[text] = self._new_name(name)
        return Expression(self, self._constants[text])

    def _integers(self, name: str, numbers: Sequence[Operand]) -> Expression:
        if any(isinstance(each, Expression) for each in numbers):
            return self.named(name, self._node("Concat", *map(self._integer, numbers), axis=0))
        return self._constant(name, f"np.array({list(numbers)}, np.int64)")

    def _integer(self, number: Operand) -> Expression:
        return number if isinstance(number, Expression) else self._integers(str(number), [number])

    def _number(self, name: str, text: str) -> Expression:
        return self._constant(name, f'np.array({text}, "{self.dtype}")')

    def named(self, name: str, value: Expression) -> Expression:
        """Renames the newest node's output, which nothing reads yet. The graph's own outputs are named last."""
        if name in ("y", "indices") or not self._nodes or self._nodes[-1].outputs != [value.text]:
            return value
        self._nodes[-1].outputs = [name := self._new_name(name)]
        return Expression(self, name)

    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        return self._node(_NODES[sign], self._integer(left), self._integer(right))

    def combine(self, x: Expression, sign: str, other: Expression | str) -> Expression:
        name = "exponent" if sign == "**" else "factor"
        return self._node(_NODES[sign], x, other if isinstance(other, Expression) else self._number(name, other))

    def table(self, name: str, formula: str, is_index: bool) -> Expression:
        return self._constant(name, formula) if is_index else self._number(name, formula)

    def apply(self, operation: str, x: Expression, **arguments: Any) -> Expression:
        match operation, arguments:
            case "cast", {"dtype": dtype}:
                return self._node("Cast", x, to=Expression(self, _element(dtype)))
            case "transpose", {"order": order}:
                return self._node("Transpose", x, perm=order)
            case "reshape", {"shape": shape}:
                return self._node("Reshape", x, self._integers("shape", shape))
            case "unsqueeze", {"axis": axis}:
                return self._over_axes("Unsqueeze", x, [axis])
            case "squeeze", {"axes": axes}:
                return self._over_axes("Squeeze", x, axes)
            case "pad", {"pads": pads, "value": value}:
                cells = self._integers("pads", [pair[end] for end in (0, 1) for pair in pads])
                return self._node("Pad", x, cells, self._number("fill", literal(value)))
            case "take", {"cells": cells, "axis": axis}:
                return self._node("Gather", x, cells, axis=axis)
            case "slice", {"stops": stops, "skips": skips}:
                bounds = {"starts": [0] * len(stops), "ends": [stop or 2**62 for stop in stops]}
                lists = bounds | {"axes": list(range(len(stops))), "steps": skips}
                return self._node("Slice", x, *(self._integers(name, each) for name, each in lists.items()))
            case "size", {"axis": axis}:
                return self._sizes(x, axis, axis + 1)
            case "arange", _:
                start, step = (
                    self._constant(name, f"np.array({n}, np.int64)") for n, name in enumerate(("zero", "one"))
                )
                return self._node("Range", start, self._node("Squeeze", x), step)
            case "ones_like", _:
                return self._node("Expand", self._number("unit", "1"), self._node("Shape", x))
            case "not_negative", _:
                return self._node("Max", x, self._integer(0))
            case "equal", {"other": other}:
                return self._node("Equal", x, other)
            case "abs", _:
                return self._node("Abs", x)
        return self._over_axes(f"Reduce{operation.title()}", x, arguments["axes"], keepdims=int(arguments["keepdims"]))

    def _over_axes(self, kind: str, x: Expression, axes: list[int], **attributes: int) -> Expression:
        if self._opset < (18 if kind in ("ReduceMax", "ReduceMean") else 13):  # where the axes became an input
            return self._node(kind, x, axes=axes, **attributes)
        return self._node(kind, x, self._integers("axes", axes), **attributes)

    def _sizes(self, x: Expression, start: int, end: int) -> Expression:
        if self._opset < 15:
            return self._node("Gather", self._node("Shape", x), self._integers("axes", range(start, end)))
        return self._node("Shape", x, start=start, end=end)

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> list[Expression]:
        attributes, inputs = dict(step.params), list(operands)
        gives_indices = attributes.pop("return_indices", False)
        if shape := attributes.pop("output_shape", None):  # it names the batch, which may vary
            outer, plane = self._sizes(inputs[0], 0, 2), self._integers("plane", shape[2:])
            inputs.append(self._node("Concat", outer, plane, axis=0))
        outputs = [self._node(step.operator.rpartition(".")[2], *inputs, **attributes)]
        if gives_indices:
            outputs.append(Expression(self, self._new_name("argmax")))
            self._nodes[-1].outputs.append(outputs[1].text)
        return outputs

    def function(self, name: str, body: Callable[[Expression], Expression]) -> Callable[[Expression], Expression]:
        return body


def _element(dtype: str) -> str:
    return f"TensorProto.{_FLOATS.get(dtype, dtype.upper())}"


def _declared(name: str, dtype: str, shape: Sequence[int | str | None]) -> str:
    return f'helper.make_tensor_value_info("{name}", {_element(dtype)}, [{", ".join(map(literal, shape))}])'


def _node_text(node: _GraphNode, names: dict[str, str]) -> str:
    inputs, outputs = (json.dumps([names.get(name, name) for name in each]) for each in (node.inputs, node.outputs))
    keywords = [f"{name}={text}" for name, text in node.attributes.items()]
    return call_text("helper.make_node", [f'"{node.kind}"', inputs, outputs, *keywords], "    ").lstrip()


def _listing(start: str, items: Sequence[str], end: str) -> str:
    if len(items) == 1 and "\n" not in items[0] and len(items[0]) < 90:
        return f"{start}{items[0]}{end}"
    return "".join([start, *(f"\n    {item}," for item in items), "\n", end])
