"""Writes a port as a Python function, `pool`, in one of the dialects."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from poolserve.kernels.dtypes import is_float
from poolserve.porting.codegen.dialects import Dialect
from poolserve.porting.codegen.expressions import Expression, Operand, Precedence, bracketed, infix
from poolserve.porting.codegen.operations import Operation, Sign
from poolserve.porting.codegen.text import INDENT, call_text, file_text, literal
from poolserve.porting.codegen.writer import INDICES, INPUT, NO_PAD, OUTPUT, CallResult, Ends, Function, Pads, Writer
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.model import Operator

_LONE_NUMBER = re.compile(r"[-\d.e]+")  # such as 0.5, and unlike 1 / 9


class Assignment(NamedTuple):
    """The statement `name = value`."""

    name: str
    value: str


class PythonWriter(Writer):
    """An operation only nests text, as in `abs(x)`. A statement is added when a value is named."""

    def __init__(self, ends: Ends, dialect: Dialect) -> None:
        super().__init__(ends)
        self.has_gradient = dialect.has_gradient
        self.pads_by_size = dialect.pads_by_size
        self._dialect = dialect
        self._statements: list[Assignment] = []  # of the function that is being written
        self._counts_at_run_time = False  # whether the code works out any size or index

    def supports(self, operation: Operation) -> bool:
        return operation in self._dialect.templates

    def apply(self, operation: Operation, x: Expression, **arguments: object) -> Expression:
        if operation is Operation.SIZE:
            self._counts_at_run_time = True
        template = self._template(operation, arguments)
        fields = {name: literal(value) for name, value in arguments.items()}
        fields.update(_derived_fields(operation, x, arguments))
        if template.startswith("{x}"):
            fields["x"] = bracketed(x)  # as in `(a + b).sum()`
        else:
            fields["x"] = x.text
        return Expression(self, template.format(**fields))

    def _template(self, operation: Operation, arguments: Mapping[str, object]) -> str:
        dialect = self._dialect
        if operation is Operation.TRANSPOSE and dialect.integer_transpose and not is_float(self.dtype):
            return dialect.integer_transpose
        if operation is Operation.PAD and dialect.zero_pad and arguments["value"] == 0:
            return dialect.zero_pad
        return dialect.templates[operation]

    def arithmetic(self, left: Operand, sign: Sign, right: Operand) -> Expression:
        self._counts_at_run_time = True
        return infix(self, self._as_tensor(left), sign, self._as_tensor(right))

    def combine(self, x: Expression, sign: Sign, other: Expression | str) -> Expression:
        if isinstance(other, Expression):
            return infix(self, x, sign, other)
        if _LONE_NUMBER.fullmatch(other):
            return infix(self, x, sign, Expression(self, other))
        return infix(self, x, sign, Expression(self, other, Precedence.PRODUCT))

    def index_table(self, name: str, formula: str) -> Expression:
        array = self._define_formula(name, formula)
        return Expression(self, self._dialect.index_table.format(name=array))

    def value_table(self, name: str, formula: str) -> Expression:
        array = self._define_formula(name, formula)
        return Expression(self, self._dialect.value_table.format(name=array))

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> CallResult:
        call = self._call_text(step, [operand.text for operand in operands])
        if step.params.get("return_indices"):
            self._statements.append(Assignment(f"{OUTPUT}, {INDICES}", call))
            return CallResult(Expression(self, OUTPUT), Expression(self, INDICES))
        self._statements.append(Assignment(OUTPUT, call))
        return CallResult(Expression(self, OUTPUT))

    def _call_text(self, step: OperatorStep, tensors: list[str]) -> str:
        """Return a call such as `poolserve.pool("...", x, stride=2)`, `tf.nn.max_pool(x, ksize=2)` or `layer(x)`."""
        keywords = {name: f"{name}={literal(value)}" for name, value in step.params.items()}
        operator = find_operator(step.operator)
        if self._dialect.pools_with_poolserve:
            function = "poolserve.pool"
            arguments = [literal(step.operator), *tensors, *keywords.values()]
        elif operator.is_function:
            function = step.operator
            arguments = [*tensors, *keywords.values()]
        else:
            # A few parameters, such as an unpooling's `output_size`, go to the layer's call and not to its constructor.
            arguments = list(tensors)
            for name in operator.call_parameters:
                if name in keywords:
                    arguments.append(keywords.pop(name))
            function = self._define_layer(operator, list(keywords.values()))
        return f"{function}({', '.join(arguments)})"

    def _define_layer(self, operator: type[Operator], settings: list[str]) -> str:
        """Return the name of a layer that is made once, at the top of the file."""
        if self._dialect.layers_take_dtype:
            settings = [*settings, f'dtype="{self.dtype}"']

        def definition(name: str) -> str:
            return call_text(f"{name} = {operator.name}", settings)

        takes_indices = bool(operator.operands)
        name = "unpool" if takes_indices else "layer"
        return self._define_global(name, f"{operator.name}{settings}", definition)

    def function(self, name: str, body: Function) -> Function:
        outer_statements = self._statements
        self._statements = []
        result = body(Expression(self, INPUT))
        self._define(self._function_text(f"{name}({INPUT})", result.text))
        self._statements = outer_statements
        return lambda x: Expression(self, f"{name}({x})", shape=result.shape)

    def can_pad_edges(self, pads: Pads) -> bool:
        """Only torch has such a pad. It needs a batch and channels, which it leaves alone, and one to three axes."""
        if not self.supports(Operation.PAD_EDGES):
            return False
        return 3 <= len(pads) <= 5 and pads[0] == pads[1] == NO_PAD

    def source(self, outputs: Sequence[Expression]) -> str:
        parameters = INPUT
        if self.ends.takes_indices:
            parameters += f", {INDICES}"
        result = ", ".join(output.text for output in outputs)
        wrapper = self._dialect.layer_wrapper
        if wrapper and self._counts_at_run_time:
            blocks = [self._function_text(f"at_run_time({parameters})", result), wrapper]
        else:
            blocks = [self._function_text(f"pool({parameters})", result)]
        return file_text(f"import {self._dialect.module}", [*self._definitions, *blocks])

    def _function_text(self, signature: str, result: str) -> str:
        """Return the statements so far as a function. A last `y = f(x)` and `return y` become `return f(x)`."""
        statements = list(self._statements)
        if statements and statements[-1].name == result:
            result = statements.pop().value
        lines = [f"def {signature}:"]
        for statement in statements:
            lines.append(f"{INDENT}{statement.name} = {statement.value}")
        lines.append(f"{INDENT}return {result}")
        return "\n".join(lines)

    def _assign(self, name: str, value: Expression) -> Expression:
        if value.text != name:
            self._statements.append(Assignment(name, value.text))
        return replace(value, text=name, precedence=Precedence.ATOM)


def _derived_fields(operation: Operation, x: Expression, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the fields of a dialect's template that are not simply the operation's arguments as literals."""
    match operation:
        case Operation.CAST:
            return {"dtype": arguments["dtype"]}  # without quotes, for `torch.float32`
        case Operation.PAD:
            from_first_padded = itertools.dropwhile(lambda pad: pad == NO_PAD, arguments["pads"])
            return {"flat_pads": _flat_pads(list(from_first_padded))}
        case Operation.PAD_EDGES:
            return {"flat_pads": _flat_pads(arguments["pads"][2:])}
        case Operation.JOIN_EDGES:
            return {"parts": _parts_with_edges(x, **arguments)}
        case Operation.TAKE:
            return {"index": _subscript_on(arguments["axis"], arguments["cells"].text)}
        case Operation.SLICE:
            return {"index": _slice_subscript(**arguments)}
    return {}


def _flat_pads(pads: Pads) -> str:
    """Return pads as torch takes them, from the last axis: [(1, 2), (3, 4)] gives `(3, 4, 1, 2)`."""
    counts: list[Operand] = []
    for pad in reversed(pads):
        counts.extend(pad)
    return literal(counts)


def _subscript_on(axis: int, index: str) -> str:
    """Return a subscript that applies `index` to one axis: `:, :, index` for axis 2."""
    return ":, " * axis + index


def _slice_subscript(stops: Sequence[int | None], skips: Sequence[int]) -> str:
    """Return a subscript such as `:1, :, ::2`. It leaves out the last axes if they stay whole."""
    cuts = []
    for stop, skip in zip(stops, skips, strict=True):
        cut = ":"
        if stop is not None:
            cut += str(stop)
        if skip > 1:
            cut += f":{skip}"
        cuts.append(cut)
    while len(cuts) > 1 and cuts[-1] == ":":
        cuts.pop()
    return ", ".join(cuts)


def _parts_with_edges(x: Expression, axis: int, before: int, after: int) -> str:
    """Return a list of a tensor between copies of its edges.

    On axis 1, one cell at each end gives `[x[:, :1], x, x[:, -1:]]`, and two before give `[x[:, :1]] * 2 + [x]`.
    """
    copies = {}
    if before:
        copies[f"{x}[{_subscript_on(axis, ':1')}]"] = before
    copies[x.text] = 1
    if after:
        copies[f"{x}[{_subscript_on(axis, '-1:')}]"] = after
    if max(before, after) == 1:
        return f"[{', '.join(copies)}]"
    lists = []
    for part, count in copies.items():
        if count == 1:
            lists.append(f"[{part}]")
        else:
            lists.append(f"[{part}] * {count}")
    return " + ".join(lists)
