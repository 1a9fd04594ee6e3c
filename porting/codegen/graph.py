"""Writes a port as ONNX nodes, in the forms that they have at any opset from 7 on."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from poolserve.porting.codegen.expressions import Expression, Operand
from poolserve.porting.codegen.nodes import GraphNode, NodeList, element
from poolserve.porting.codegen.writer import Ends, Function, Pads, Writer, literal
from poolserve.schemas.messages.steps import OperatorStep

OPSET = 22
_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "//": "Div", "%": "Mod", "**": "Pow"}
_TO_THE_END = 2**62

# The first opset that has each of these.
_MOD = 10
_SLICE_INPUTS = 10
_PAD_INPUTS = 11
RANGE = 11
_EQUAL_OF_FLOATS = 11
_MAX_OF_INTEGERS = 12
_PART_OF_SHAPE = 15
_AXES_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}

_COUNTING_BODY = '''def counting_body():
    """The body of a Loop that gives each turn's number, for an opset that has no Range."""
    types = {"loop_turn": TensorProto.INT64, "loop_goes_on": TensorProto.BOOL, "loop_carried": TensorProto.INT64}
    copies = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in types]
    given = [helper.make_tensor_value_info(name, types[name], []) for name in types]
    turn, goes_on, carried = (helper.make_tensor_value_info(f"{name}_out", types[name], []) for name in types)
    return helper.make_graph(copies, "count", given, [goes_on, carried, turn])'''


class GraphWriter(Writer):
    """A size is a tensor of shape [1], so that sizes can be joined into a list of pads."""

    def __init__(self, ends: Ends, opset: int) -> None:
        super().__init__(ends)
        self._opset = opset
        self._graph = NodeList()
        self.pads_by_size = opset >= _PAD_INPUTS

    def source(self, outputs: Sequence[Expression]) -> str:
        if outputs[0].text == "x":
            outputs = [self._node("Identity", outputs[0]), *outputs[1:]]
        return self._graph.source(self.ends, self._opset, list(self.definitions), [each.text for each in outputs])

    def pads_edges(self, pads: Pads) -> bool:
        return self.pads_by_size or all(isinstance(count, int) for pair in pads for count in pair)

    def slices_with_step(self, is_last_axis: bool) -> bool:
        return self._opset >= _SLICE_INPUTS

    def _node(self, kind: str, *inputs: Expression, **attributes: Any) -> Expression:
        """Add a node. Its result is taken to have the dtype of its first input."""
        texts = {
            name: each.text if isinstance(each, Expression) else json.dumps(each) for name, each in attributes.items()
        }
        output = self._graph.new_name(kind.lower())
        self._graph.nodes.append(GraphNode(kind, list(map(str, inputs)), [output], texts))
        return Expression(self, output, dtype=inputs[0].dtype)

    def _constant(self, name: str, text: str, dtype: str) -> Expression:
        return Expression(self, self._graph.constant(name, f'np.array({text}, "{dtype}")'), dtype=dtype)

    def _integers(self, name: str, numbers: Sequence[Operand]) -> Expression:
        """Return a list of int64 numbers as one tensor."""
        if all(isinstance(each, int) for each in numbers):
            return self._constant(name, str(list(numbers)), "int64")
        return self.named(name, self._node("Concat", *(self._integer(each, "int64") for each in numbers), axis=0))

    def _integer(self, value: Operand, dtype: str) -> Expression:
        if isinstance(value, int):
            return self._constant(str(value), f"[{value}]", dtype)
        if value.writer is None:
            return self._constant("cells", value.text, dtype)
        return self._cast(value, dtype)

    def _alike(self, *operands: Operand) -> list[Expression]:
        """Return integers as tensors of one dtype."""
        is_wide = any(isinstance(each, Expression) and each.dtype == "int64" for each in operands)
        return [self._integer(each, "int64" if is_wide else self.counting_dtype) for each in operands]

    def _cast(self, x: Expression, dtype: str) -> Expression:
        if x.dtype == dtype:
            return x
        return replace(self._node("Cast", x, to=Expression(self, element(dtype))), dtype=dtype)

    def _name(self, name: str, value: Expression) -> Expression:
        """Rename the newest node's output, which nothing reads yet. The graph's own outputs are named last."""
        nodes = self._graph.nodes
        if name in ("y", "indices") or not nodes or nodes[-1].outputs != [value.text]:
            return value
        nodes[-1].outputs = [self._graph.new_name(name)]
        return replace(value, text=nodes[-1].outputs[0])

    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        first, second = self._alike(left, right)
        if sign == "%" and self._opset < _MOD:
            return first - first // second * second
        return self._node(_NODES[sign], first, second)

    def combine(self, x: Expression, sign: str, other: Expression | str) -> Expression:
        if isinstance(other, str):
            other = self._constant("exponent" if sign == "**" else "factor", other, self.dtype)
        return self._node(_NODES[sign], x, other)

    def table(self, name: str, formula: str, is_index: bool) -> Expression:
        return self._constant(name, formula, self.counting_dtype if is_index else self.dtype)

    def apply(self, operation: str, x: Expression, **arguments: Any) -> Expression:
        match operation, arguments:
            case "cast", {"dtype": dtype}:
                return self._cast(x, dtype)
            case "transpose", {"order": order}:
                return self._node("Transpose", x, perm=order)
            case "reshape", {"shape": shape}:
                return self._node("Reshape", x, self._integers("shape", shape))
            case "unsqueeze", {"axis": axis}:
                return self._over_axes("Unsqueeze", x, [axis])
            case "squeeze", {"axes": axes}:
                return self._over_axes("Squeeze", x, axes)
            case "pad", {"pads": pads, "value": value}:
                return self._pad(x, pads, literal(value))
            case "pad_edges", {"pads": pads}:
                return self._pad(x, pads, None)
            case "take", {"cells": cells, "axis": axis}:
                return self._node("Gather", x, cells, axis=axis)
            case "slice", {"stops": stops, "skips": skips}:
                return self._slice(x, stops, skips)
            case "size", {"axis": axis}:
                return self._cast(self._sizes(x, axis, axis + 1), self.counting_dtype)
            case "arange", _:
                return self._cast(self._range(x), self.counting_dtype)
            case "ones_like", {"rank": rank}:
                one = self._constant("unit", f"np.ones({[1] * rank})", self.dtype)
                return self._node("Tile", one, self._node("Shape", x))
            case "not_negative", _:
                return self._bounded("Max", x, 0)
            case "clip", {"low": low, "high": high}:
                return self._bounded("Min", self._bounded("Max", x, low), high)
            case "is_maximum", {"other": maximum}:
                return replace(self._is_maximum(x, maximum), dtype="bool")
            case "abs", _:
                return self._node("Abs", x)
        return self._over_axes(f"Reduce{operation.title()}", x, arguments["axes"], keepdims=int(arguments["keepdims"]))

    def _pad(self, x: Expression, pads: Pads, fill: str | None) -> Expression:
        """Pad with a number, given as Python writes it, or else with the edges."""
        counts = [pair[end] for end in (0, 1) for pair in pads]
        if self._opset < _PAD_INPUTS:
            if fill is None:
                return self._node("Pad", x, pads=counts, mode="edge")
            return self._node("Pad", x, pads=counts, value=Expression(self, f"float({fill})"))
        if fill is None:
            return self._node("Pad", x, self._integers("pads", counts), mode="edge")
        return self._node("Pad", x, self._integers("pads", counts), self._constant("fill", fill, self.dtype))

    def _slice(self, x: Expression, stops: list[int | None], skips: list[int]) -> Expression:
        lists = {
            "starts": [0] * len(stops),
            "ends": [stop or _TO_THE_END for stop in stops],
            "axes": list(range(len(stops))),
        }
        if self._opset < _SLICE_INPUTS:
            return self._node("Slice", x, **lists)
        lists["steps"] = skips
        return self._node("Slice", x, *(self._integers(name, each) for name, each in lists.items()))

    def _range(self, count: Expression, dtype: str = "int64") -> Expression:
        stop = self._node("Squeeze", self._cast(count, dtype))
        if self._opset >= RANGE:
            return self._node("Range", self._constant("zero", "0", dtype), stop, self._constant("one", "1", dtype))
        self.define_first(_COUNTING_BODY)
        # These opsets make a Loop carry a value from turn to turn, although none is needed.
        self._node("Loop", stop, self._constant("true", "1", "bool"), stop, body=Expression(self, "counting_body()"))
        return self._second_output("turns")

    def _second_output(self, name: str) -> Expression:
        """Give the newest node another output, of int64."""
        output = self._graph.new_name(name)
        self._graph.nodes[-1].outputs.append(output)
        return Expression(self, output, dtype="int64")

    def _bounded(self, kind: str, x: Expression, bound: Operand) -> Expression:
        """Return the Max or the Min of two integers."""
        first, second = self._alike(x, bound)
        if self._opset >= _MAX_OF_INTEGERS:
            return self._node(kind, first, second)
        distance = self._node("Abs", first - second)
        return self.arithmetic(first + second, "+" if kind == "Max" else "-", distance) // 2

    def _is_maximum(self, x: Expression, maximum: Expression) -> Expression:
        if self._opset >= _EQUAL_OF_FLOATS:
            return self._node("Equal", x, maximum)
        return self._node("Not", self._node("Less", x, maximum))

    def _over_axes(self, kind: str, x: Expression, axes: list[int], **attributes: int) -> Expression:
        if self._opset < _AXES_INPUT[kind]:
            return self._node(kind, x, axes=axes, **attributes)
        return self._node(kind, x, self._integers("axes", axes), **attributes)

    def _sizes(self, x: Expression, start: int, end: int) -> Expression:
        if self._opset < _PART_OF_SHAPE:
            sizes = self._node("Gather", self._node("Shape", x), self._integers("axes", range(start, end)))
        else:
            sizes = self._node("Shape", x, start=start, end=end)
        return replace(sizes, dtype="int64")

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> list[Expression]:
        attributes = dict(step.params)
        inputs = list(operands)
        gives_indices = attributes.pop("return_indices", False)
        if shape := attributes.pop("output_shape", None):
            inputs.append(self._output_shape(inputs[0], shape[2:]))
        outputs = [self._node(step.operator.rpartition(".")[2], *inputs, **attributes)]
        if gives_indices:
            outputs.append(self._second_output("argmax"))
        return outputs

    def _output_shape(self, x: Expression, plane: Sequence[int]) -> Expression:
        """Return MaxUnpool's third input. It names the batch and the channels, which may vary."""
        batch, channels = x.shape[:2]
        if batch is not None and channels is not None:
            return self._integers("output_shape", [batch, channels, *plane])
        return self._node("Concat", self._sizes(x, 0, 2), self._integers("plane", plane), axis=0)

    def function(self, name: str, body: Function) -> Function:
        return body
