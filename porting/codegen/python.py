"""Writes a port as a Python function, `pool`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, dropwhile
from typing import Any

from poolserve.kernels.dtypes import is_float
from poolserve.porting.codegen.dialects import NUMPY, Dialect
from poolserve.porting.codegen.expressions import ATOM, PRECEDENCE, Expression, Operand, bracketed, infix
from poolserve.porting.codegen.writer import Ends, Function, Pads, Writer, call_text, file_text, literal
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.names import find_operator


class PythonWriter(Writer):
    joins_edges = True

    def __init__(self, ends: Ends, dialect: Dialect) -> None:
        super().__init__(ends)
        self.has_gradient = dialect is not NUMPY
        self.pads_by_size = dialect.pads_by_size
        self._dialect = dialect
        self._statements: list[tuple[str, str]] = []  # each a name and its value
        self._counts_at_run_time = False

    def source(self, outputs: Sequence[Expression]) -> str:
        parameters = "x, indices" if self.ends.takes_indices else "x"
        result = ", ".join(map(str, outputs))
        if self._counts_at_run_time and self._dialect.counting_pool:
            blocks = [self._function_text(f"at_run_time({parameters})", result), self._dialect.counting_pool]
        else:
            blocks = [self._function_text(f"pool({parameters})", result)]
        return file_text([f"import {self._dialect.module}"], [*self.definitions, *blocks])

    def _function_text(self, head: str, result: str) -> str:
        if self._statements and self._statements[-1][0] == result:
            result = self._statements.pop()[1]
        lines = [f"def {head}:", *(f"{name} = {text}" for name, text in self._statements), f"return {result}"]
        return "\n    ".join(lines)

    def pads_edges(self, pads: Pads) -> bool:
        """torch does that for a batch of one to three axes, after the channels."""
        return bool(self._dialect.pad_edges) and 3 <= len(pads) <= 5 and pads[0] == pads[1] == (0, 0)

    def _name(self, name: str, value: Expression) -> Expression:
        if value.text != name:
            self._statements.append((name, value.text))
        return replace(value, text=name, precedence=ATOM)

    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        self._counts_at_run_time = True
        return infix(self, self._tensor(left), sign, self._tensor(right))

    def combine(self, x: Expression, sign: str, other: Expression | str) -> Expression:
        if isinstance(other, str):
            is_plain = re.fullmatch(r"[-\d.e]+", other)
            other = Expression(self, other, ATOM if is_plain else PRECEDENCE["/"])
        return infix(self, x, sign, other)

    def table(self, name: str, formula: str, is_index: bool) -> Expression:
        template = self._dialect.index_table if is_index else self._dialect.table
        return Expression(self, template.format(name=self._formula(name, formula)))

    def apply(self, operation: str, x: Expression, **arguments: Any) -> Expression:
        template: str = getattr(self._dialect, operation)
        if operation == "transpose" and not is_float(self.dtype):
            template += self._dialect.integer_transpose
        if operation == "pad" and arguments["value"] == 0:
            template = self._dialect.pad_zeros or template
        if operation == "size":
            self._counts_at_run_time = True
        fields = {name: _argument(value) for name, value in arguments.items()}
        fields |= _derived_fields(operation, x, arguments)
        fields["x"] = bracketed(x, ATOM) if template.startswith("{x}") else x.text
        return Expression(self, template.format(**fields))

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> list[Expression]:
        keywords = {name: f"{name}={literal(value)}" for name, value in step.params.items()}
        arguments = list(map(str, operands))
        if self._dialect is NUMPY:
            function = "poolserve.pool"
            arguments = [literal(step.operator), *arguments, *keywords.values()]
        elif step.operator.islower():
            function = step.operator
            arguments += keywords.values()
        else:
            call_parameters = find_operator(step.operator).call_parameters
            arguments += [keywords.pop(name) for name in call_parameters if name in keywords]
            function = self._layer(step.operator, list(keywords.values()))
        names = ["y", "indices"] if step.params.get("return_indices") else ["y"]
        self._statements.append((", ".join(names), f"{function}({', '.join(arguments)})"))
        return [Expression(self, name) for name in names]

    def _layer(self, operator: str, settings: list[str]) -> str:
        """Return the name of a layer that is made once, at the top of the file."""
        if self._dialect.layer_dtype:
            settings = [*settings, f'dtype="{self.dtype}"']
        role = "unpool" if find_operator(operator).operands else "layer"
        return self._global(role, f"{operator}{settings}", lambda name: call_text(f"{name} = {operator}", settings))

    def function(self, name: str, body: Function) -> Function:
        outer = self._statements
        self._statements = []
        result = body(Expression(self, "x"))
        self.define(self._function_text(f"{name}(x)", result.text))
        self._statements = outer
        return lambda x: Expression(self, f"{name}({x})", shape=result.shape)


def _derived_fields(operation: str, x: Expression, arguments: dict[str, Any]) -> dict[str, str]:
    """Return the fields of a dialect's template that are not simply an operation's arguments."""
    match operation:
        case "cast":
            return {"dtype": arguments["dtype"]}
        case "pad":
            from_first = list(dropwhile(lambda pair: pair == (0, 0), arguments["pads"]))
            return {"flat_pads": _argument(list(chain(*reversed(from_first))))}
        case "pad_edges":
            return {"flat_pads": _argument(list(chain(*reversed(arguments["pads"][2:]))))}
        case "join_edges":
            return {"parts": _with_edges(x, **arguments)}
        case "take":
            return {"index": ":, " * arguments["axis"] + arguments["cells"].text}
        case "slice":
            cuts = map(_cut, arguments["stops"], arguments["skips"])
            return {"index": re.sub(r"(, :)+$", "", ", ".join(cuts))}
    return {}


def _cut(stop: int | None, skip: int) -> str:
    return f":{stop or ''}:{skip}" if skip > 1 else f":{stop or ''}"


def _with_edges(x: Expression, axis: int, before: int, after: int) -> str:
    """Return a list of a tensor between copies of its edges, such as `[x[:, :1], x, x[:, -1:]]`."""
    leading = ":, " * axis
    counts = {f"{x}[{leading}:1]": before, x.text: 1, f"{x}[{leading}-1:]": after}
    parts = {part: count for part, count in counts.items() if count}
    if max(before, after) == 1:
        return f"[{', '.join(parts)}]"
    return " + ".join(f"[{part}] * {count}" if count > 1 else f"[{part}]" for part, count in parts.items())


def _argument(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_argument, value))}{',' * (len(value) == 1)})"
    return value.text if isinstance(value, Expression) else literal(value)
