"""Writes a port as ONNX nodes, in the forms that they have at any opset from 7 on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from poolserve.porting.codegen.expressions import Expression, Operand, is_constant
from poolserve.porting.codegen.nodes import Graph, Node, element_type
from poolserve.porting.codegen.operations import Operation, Sign, check_operations
from poolserve.porting.codegen.text import literal
from poolserve.porting.codegen.writer import INDICES, INPUT, OUTPUT, CallResult, Ends, Function, Pads, Writer
from poolserve.schemas import OPERATORS
from poolserve.schemas.frameworks import onnx
from poolserve.schemas.messages.steps import Number, OperatorStep

OPSET = onnx.NEWEST_OPSET  # the newest whose nodes this writer knows

# The first opset that has each of these.
_MOD = 10
_SLICE_INPUTS = 10  # in place of attributes, and with steps
_PAD_INPUTS = 11  # in place of attributes
RANGE = 11
_EQUAL_OF_FLOATS = 11
_MAX_OF_INTEGERS = 12
_PART_OF_SHAPE = 15
_AXES_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}

_ARITHMETIC_NODES = {
    Sign.PLUS: "Add",
    Sign.MINUS: "Sub",
    Sign.TIMES: "Mul",
    Sign.DIVIDE: "Div",
    Sign.FLOOR_DIVIDE: "Div",  # it truncates, which is the same for integers that are not negative
    Sign.REMAINDER: "Mod",
    Sign.POWER: "Pow",
}
_TO_THE_END = 2**62  # a Slice's end, past that of any axis

_COUNTING_BODY = '''def counting_body():
    """The body of a Loop that gives each turn's number, for an opset that has no Range."""
    types = {"loop_turn": TensorProto.INT64, "loop_goes_on": TensorProto.BOOL, "loop_carried": TensorProto.INT64}
    copies = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in types]
    given = [helper.make_tensor_value_info(name, types[name], []) for name in types]
    turn, goes_on, carried = (helper.make_tensor_value_info(f"{name}_out", types[name], []) for name in types)
    return helper.make_graph(copies, "count", given, [goes_on, carried, turn])'''


class GraphWriter(Writer):
    """An operation adds its nodes at once. A size is a tensor of shape [1], so that sizes can be joined into a list."""

    def __init__(self, ends: Ends, opset: int) -> None:
        super().__init__(ends)
        self.pads_by_size = opset >= _PAD_INPUTS
        self._opset = opset
        self._graph = Graph()
        self._emitters: dict[Operation, Callable[..., Expression]] = {
            Operation.CAST: self._cast,
            Operation.TRANSPOSE: self._transpose,
            Operation.RESHAPE: self._reshape,
            Operation.UNSQUEEZE: self._unsqueeze,
            Operation.SQUEEZE: partial(self._node_with_axes, "Squeeze"),
            Operation.PAD: self._pad,
            Operation.PAD_EDGES: self._pad_edges,
            Operation.TAKE: self._gather,
            Operation.SLICE: self._slice,
            Operation.MAX: partial(self._reduce, "ReduceMax"),
            Operation.MEAN: partial(self._reduce, "ReduceMean"),
            Operation.SUM: partial(self._reduce, "ReduceSum"),
            Operation.ABS: partial(self._node, "Abs"),
            Operation.ONES_LIKE: self._ones_like,
            Operation.IS_MAXIMUM: self._is_maximum,
            Operation.SIZE: self._size,
            Operation.ARANGE: self._arange,
            Operation.NOT_NEGATIVE: self._not_negative,
            Operation.CLIP: self._clip,
        }
        check_operations(self._emitters, self.has_gradient)

    def supports(self, operation: Operation) -> bool:
        return operation in self._emitters

    def apply(self, operation: Operation, x: Expression, **arguments: object) -> Expression:
        return self._emitters[operation](x, **arguments)

    def arithmetic(self, left: Operand, sign: Sign, right: Operand) -> Expression:
        first, second = self._in_one_dtype(left, right)
        if sign is Sign.REMAINDER and self._opset < _MOD:
            return first - first // second * second
        return self._node(_ARITHMETIC_NODES[sign], first, second)

    def combine(self, x: Expression, sign: Sign, other: Expression | str) -> Expression:
        if isinstance(other, str):
            name = "exponent" if sign is Sign.POWER else "factor"
            other = self._constant(name, other, self.dtype)
        return self._node(_ARITHMETIC_NODES[sign], x, other)

    def index_table(self, name: str, formula: str) -> Expression:
        return self._constant(name, formula, self.counting_dtype)

    def value_table(self, name: str, formula: str) -> Expression:
        return self._constant(name, formula, self.dtype)

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> CallResult:
        # Two parameters are not attributes: one asks for a second output, and the other is a third input.
        attributes = dict(step.params)
        returns_indices = attributes.pop("return_indices", False)
        output_shape = attributes.pop("output_shape", None)
        inputs = list(operands)
        if output_shape:
            inputs.append(self._unpooled_shape(inputs[0], plane=output_shape[2:]))
        op_type = OPERATORS[step.operator].short_name
        output = self._node(op_type, *inputs, **attributes)
        if returns_indices:
            return CallResult(output, self._second_output("argmax"))
        return CallResult(output)

    def _unpooled_shape(self, x: Expression, plane: Sequence[int]) -> Expression:
        """Return MaxUnpool's third input. It names the batch and the channels, which may vary."""
        batch, channels = x.shape[:2]
        if batch is not None and channels is not None:
            return self._int64_list("output_shape", [batch, channels, *plane])
        return self._node("Concat", self._sizes(x, 0, 2), self._int64_list("plane", plane), axis=0)

    def function(self, name: str, body: Function) -> Function:
        """Return `body` itself, so that each use adds its nodes again."""
        return body

    def can_pad_edges(self, pads: Pads) -> bool:
        if self.pads_by_size:
            return True
        return all(isinstance(before, int) and isinstance(after, int) for before, after in pads)

    def can_skip_cells(self, is_last_axis: bool) -> bool:
        return self._opset >= _SLICE_INPUTS

    def source(self, outputs: Sequence[Expression]) -> str:
        names = [output.text for output in outputs]
        if names[0] == INPUT:  # the output needs a node of its own, to have another name
            names[0] = self._node("Identity", outputs[0]).text
        return self._graph.source(self.ends, self._opset, self._definitions, names)

    def _assign(self, name: str, value: Expression) -> Expression:
        """Rename the value if it is the newest node's only output, which nothing reads yet."""
        if name in (OUTPUT, INDICES):  # `source` gives these names to the last values alone
            return value
        nodes = self._graph.nodes
        if not nodes or nodes[-1].outputs != [value.text]:
            return value
        new_name = self._graph.new_name(name)
        nodes[-1].outputs = [new_name]
        return replace(value, text=new_name)

    # The operations.

    def _cast(self, x: Expression, dtype: str) -> Expression:
        if x.dtype == dtype:
            return x
        result = self._node("Cast", x, to=Expression(self, element_type(dtype)))
        return replace(result, dtype=dtype)

    def _transpose(self, x: Expression, order: Sequence[int]) -> Expression:
        return self._node("Transpose", x, perm=order)

    def _reshape(self, x: Expression, shape: Sequence[int]) -> Expression:
        return self._node("Reshape", x, self._int64_list("shape", shape))

    def _unsqueeze(self, x: Expression, axis: int) -> Expression:
        return self._node_with_axes("Unsqueeze", x, [axis])

    def _pad(self, x: Expression, pads: Pads, value: Number) -> Expression:
        counts = _starts_then_ends(pads)
        fill = literal(value)
        if self._opset < _PAD_INPUTS:
            return self._node("Pad", x, pads=counts, value=Expression(self, f"float({fill})"))
        return self._node("Pad", x, self._int64_list("pads", counts), self._constant("fill", fill, self.dtype))

    def _pad_edges(self, x: Expression, pads: Pads) -> Expression:
        counts = _starts_then_ends(pads)
        if self._opset < _PAD_INPUTS:
            return self._node("Pad", x, pads=counts, mode="edge")
        return self._node("Pad", x, self._int64_list("pads", counts), mode="edge")

    def _gather(self, x: Expression, cells: Expression, axis: int) -> Expression:
        return self._node("Gather", x, cells, axis=axis)

    def _slice(self, x: Expression, stops: Sequence[int | None], skips: Sequence[int]) -> Expression:
        starts = [0] * len(stops)
        ends = [stop or _TO_THE_END for stop in stops]
        axes = list(range(len(stops)))
        if self._opset < _SLICE_INPUTS:
            return self._node("Slice", x, starts=starts, ends=ends, axes=axes)
        return self._node(
            "Slice",
            x,
            self._int64_list("starts", starts),
            self._int64_list("ends", ends),
            self._int64_list("axes", axes),
            self._int64_list("steps", skips),
        )

    def _reduce(self, op_type: str, x: Expression, axes: Sequence[int], keepdims: bool) -> Expression:
        return self._node_with_axes(op_type, x, axes, keepdims=int(keepdims))

    def _ones_like(self, x: Expression, rank: int) -> Expression:
        one = self._constant("unit", f"np.ones({[1] * rank})", self.dtype)
        return self._node("Tile", one, self._node("Shape", x))

    def _is_maximum(self, x: Expression, maximum: Expression) -> Expression:
        if self._opset >= _EQUAL_OF_FLOATS:
            result = self._node("Equal", x, maximum)
        else:
            result = self._node("Not", self._node("Less", x, maximum))
        return replace(result, dtype="bool")

    def _size(self, x: Expression, axis: int) -> Expression:
        return self._cast(self._sizes(x, axis, axis + 1), self.counting_dtype)

    def _sizes(self, x: Expression, start: int, end: int) -> Expression:
        """Return `x.shape[start:end]`, in int64."""
        if self._opset < _PART_OF_SHAPE:
            sizes = self._node("Gather", self._node("Shape", x), self._int64_list("axes", range(start, end)))
        else:
            sizes = self._node("Shape", x, start=start, end=end)
        return replace(sizes, dtype="int64")

    def _arange(self, count: Expression) -> Expression:
        if self._opset < RANGE:
            return self._cast(self._count_by_loop(count), self.counting_dtype)
        return self._cast(self._count_by_range(count, "int64"), self.counting_dtype)

    def _count_by_range(self, count: Expression, dtype: str) -> Expression:
        stop = self._node("Squeeze", self._cast(count, dtype))
        return self._node("Range", self._constant("zero", "0", dtype), stop, self._constant("one", "1", dtype))

    def _count_by_loop(self, count: Expression) -> Expression:
        stop = self._node("Squeeze", self._cast(count, "int64"))
        self.define_helper(_COUNTING_BODY)
        goes_on = self._constant("true", "1", "bool")
        carried = stop  # any value will do: these opsets make a Loop carry one from turn to turn
        self._node("Loop", stop, goes_on, carried, body=Expression(self, "counting_body()"))
        return self._second_output("turns")

    def _not_negative(self, x: Expression) -> Expression:
        return self._larger(x, 0)

    def _clip(self, x: Expression, low: Operand, high: Operand) -> Expression:
        return self._smaller(self._larger(x, low), high)

    def _larger(self, left: Operand, right: Operand) -> Expression:
        """Return the larger of two integers. Without a Max of integers, that of 3 and 7 is (3 + 7 + |3 - 7|) // 2."""
        first, second = self._in_one_dtype(left, right)
        if self._opset >= _MAX_OF_INTEGERS:
            return self._node("Max", first, second)
        distance = self._node("Abs", first - second)
        return (first + second + distance) // 2

    def _smaller(self, left: Operand, right: Operand) -> Expression:
        """Return the smaller of two integers. Without a Min of integers, that of 3 and 7 is (3 + 7 - |3 - 7|) // 2."""
        first, second = self._in_one_dtype(left, right)
        if self._opset >= _MAX_OF_INTEGERS:
            return self._node("Min", first, second)
        distance = self._node("Abs", first - second)
        return (first + second - distance) // 2

    # Nodes and constants.

    def _node(self, op_type: str, *inputs: Expression, **attributes: object) -> Expression:
        """Add a node, and return its output. That is taken to have the dtype of the first input.

        An attribute is a value that JSON can hold, or an expression whose text is its Python source.
        """
        attribute_texts = {}
        for name, value in attributes.items():
            if isinstance(value, Expression):
                attribute_texts[name] = value.text
            else:
                attribute_texts[name] = json.dumps(value)
        input_names = [tensor.text for tensor in inputs]
        output_name = self._graph.new_name(op_type.lower())
        self._graph.nodes.append(Node(op_type, input_names, [output_name], attribute_texts))
        return Expression(self, output_name, dtype=inputs[0].dtype)

    def _node_with_axes(self, op_type: str, x: Expression, axes: Sequence[int], **attributes: int) -> Expression:
        """Add a node whose `axes` are an attribute in older opsets, and an input in newer ones."""
        if self._opset < _AXES_INPUT[op_type]:
            return self._node(op_type, x, axes=axes, **attributes)
        return self._node(op_type, x, self._int64_list("axes", axes), **attributes)

    def _second_output(self, name: str) -> Expression:
        """Give the newest node another output, of int64."""
        output_name = self._graph.new_name(name)
        self._graph.nodes[-1].outputs.append(output_name)
        return Expression(self, output_name, dtype="int64")

    def _constant(self, name: str, formula: str, dtype: str) -> Expression:
        constant_name = self._graph.constant(name, f'np.array({formula}, "{dtype}")')
        return Expression(self, constant_name, dtype=dtype)

    def _int64_list(self, name: str, numbers: Sequence[Operand]) -> Expression:
        """Return numbers and sizes as one vector."""
        if all(isinstance(number, int) for number in numbers):
            return self._constant(name, str(list(numbers)), "int64")
        parts = [self._integer_tensor(number, "int64") for number in numbers]
        return self.named(name, self._node("Concat", *parts, axis=0))

    def _integer_tensor(self, value: Operand, dtype: str) -> Expression:
        if isinstance(value, int):
            return self._constant(str(value), f"[{value}]", dtype)
        if is_constant(value):
            return self._constant("cells", value.text, dtype)
        return self._cast(value, dtype)

    def _in_one_dtype(self, left: Operand, right: Operand) -> tuple[Expression, Expression]:
        """Return two integers as tensors of the `counting_dtype`, or of int64 if either has that already."""
        dtype = self.counting_dtype
        for operand in (left, right):
            if isinstance(operand, Expression) and operand.dtype == "int64":
                dtype = "int64"
        return self._integer_tensor(left, dtype), self._integer_tensor(right, dtype)


def _starts_then_ends(pads: Pads) -> list[Operand]:
    """Return pads as ONNX takes them: [(1, 2), (3, 4)] gives [1, 3, 2, 4]."""
    starts = [before for before, _ in pads]
    ends = [after for _, after in pads]
    return starts + ends
