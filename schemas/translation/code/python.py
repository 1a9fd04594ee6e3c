"""Writes a port as a Python function, `pool`."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, dropwhile
from typing import Any

from poolserve.kernels.dtypes import is_float
from poolserve.schemas.layers.names import find_operator
from poolserve.schemas.translation.code.dialects import NUMPY, Dialect
from poolserve.schemas.translation.code.writer import (
    ATOM,
    Ends,
    Expression,
    Operand,
    Writer,
    call_text,
    file_text,
    literal,
)
from poolserve.schemas.translation.steps import OperatorStep

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "**": 3}


class PythonWriter(Writer):
    def __init__(self, ends: Ends, dialect: Dialect) -> None:
        super().__init__(ends)
        self._dialect = dialect
        self._statements: list[tuple[str, str]] = []  # each a name and its value
        self._constants: dict[str, str] = {}  # names by their text

    def source(self, outputs: Sequence[Expression]) -> str:
        pool = self._function_text(f"pool(x{', indices' * self.ends.takes_indices})", ", ".join(map(str, outputs)))
        return file_text([f"import {self._dialect.module}"], [*self.definitions, pool])

    def _function_text(self, head: str, result: str) -> str:
        if self._statements and self._statements[-1][0] == result:
            result = self._statements.pop()[1]
        lines = [f"def {head}:", *(f"{name} = {text}" for name, text in self._statements), f"return {result}"]
        return "\n    ".join(lines)

    def named(self, name: str, value: Expression) -> Expression:
        if value.text != name:
            self._statements.append((name, value.text))
        return Expression(self, name)

    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        level = _PRECEDENCE[sign]
        return Expression(self, f"{_bracketed(left, level)} {sign} {_bracketed(right, level + 1)}", level)

    def combine(self, x: Expression, sign: str, other: Expression | str) -> Expression:
        number = Expression(self, str(other), ATOM if re.fullmatch(r"[-\d.e]+", str(other)) else _PRECEDENCE["/"])
        return self.arithmetic(x, sign, other if isinstance(other, Expression) else number)

    def table(self, name: str, formula: str, is_index: bool) -> Expression:
        template = self._dialect.index_table if is_index else self._dialect.table
        return Expression(self, template.format(name=self._constant(name, formula, lambda name: f"{name} = {formula}")))

    def _constant(self, name: str, key: str, definition: Callable[[str], str]) -> str:
        """Equal constants share a name, and different ones are numbered."""
        if key not in self._constants:
            earlier = sum(each.startswith(name) for each in self._constants.values())
            self._constants[key] = f"{name}_{earlier + 1}" if earlier else name
            self.define(definition(self._constants[key]))
        return self._constants[key]

    def apply(self, operation: str, x: Expression, **arguments: Any) -> Expression:
        template: str = getattr(self._dialect, operation)
        if operation == "transpose" and not is_float(self.dtype):
            template += self._dialect.integer_transpose
        fields = {name: _argument(value) for name, value in arguments.items()}
        if "dtype" in arguments:
            fields["dtype"] = arguments["dtype"]
        if "pads" in arguments:
            from_first = dropwhile(lambda pair: pair == (0, 0), arguments["pads"])
            fields["flat_pads"] = _argument(list(chain(*reversed(list(from_first)))))
        if "cells" in arguments:
            fields["index"] = ":, " * arguments["axis"] + fields["cells"]
        if "skips" in arguments:
            cuts = zip(arguments["stops"], arguments["skips"], strict=True)
            index = ", ".join(f":{stop or ''}{f':{skip}' * (skip > 1)}" for stop, skip in cuts)
            fields["index"] = re.sub(r"(, :)+$", "", index)
        return Expression(self, template.format(x=_bracketed(x, ATOM) if template.startswith("{x}") else x, **fields))

    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> list[Expression]:
        keywords = {name: f"{name}={literal(value)}" for name, value in step.params.items()}
        arguments, function = list(map(str, operands)), step.operator
        if self._dialect is NUMPY:
            function, arguments = "poolserve.pool", [literal(step.operator), *arguments, *keywords.values()]
        elif step.operator.islower():
            arguments += keywords.values()
        else:
            arguments += [keywords.pop(name) for name in find_operator(function).call_parameters if name in keywords]
            typed = [f'dtype="{self.dtype}"'] * (self._dialect.layer_dtype and self.dtype != "float32")
            settings = [*keywords.values(), *typed]
            role = "unpool" if find_operator(function).operands else "layer"
            function = self._constant(
                role, f"{function}{settings}", lambda name: call_text(f"{name} = {step.operator}", settings)
            )
        names = ["y", *["indices"] * bool(step.params.get("return_indices"))]
        self._statements.append((", ".join(names), f"{function}({', '.join(arguments)})"))
        return [Expression(self, name) for name in names]

    def function(self, name: str, body: Callable[[Expression], Expression]) -> Callable[[Expression], Expression]:
        outer, self._statements = self._statements, []
        self.define(self._function_text(f"{name}(x)", body(Expression(self, "x")).text))
        self._statements = outer
        return lambda x: Expression(self, f"{name}({x})")


def _bracketed(operand: Operand, level: int) -> str:
    return f"({operand})" if isinstance(operand, Expression) and operand.precedence < level else str(operand)


def _argument(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_argument, value))}{',' * (len(value) == 1)})"
    return value.text if isinstance(value, Expression) else literal(value)
