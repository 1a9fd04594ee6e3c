"""What code for any target is made of: values with arithmetic, and the operations that a writer must spell."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from poolserve.schemas.translation.steps import OperatorStep

ATOM = 9  # the precedence of a name or a call
LINE_LENGTH = 110
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "**": 1}


class Ends(NamedTuple):
    """A port's input and output. A size that may vary is a name, or None."""

    dtype: str
    input: Sequence[int | str]
    output: Sequence[int | str | None]
    takes_indices: bool = False
    index_dtype: str | None = None  # of the indices that it returns
    axis_names: Mapping[int, str] = {}  # of the pooled axes


@dataclass(frozen=True)
class Expression:
    """A tensor or a size at run time. Arithmetic on it writes code."""

    writer: "Writer"
    text: str
    precedence: int = ATOM

    def __str__(self) -> str:
        return self.text

    def _with(self, sign: str, other: "Operand") -> "Expression":
        return self if other == _NEUTRAL.get(sign) else self.writer.arithmetic(self, sign, other)

    def __add__(self, other: "Operand") -> "Expression":
        return self - -other if isinstance(other, int) and other < 0 else self._with("+", other)

    def __sub__(self, other: "Operand") -> "Expression":
        return self._with("-", other)

    def __rsub__(self, other: int) -> "Expression":
        return self.writer.arithmetic(other, "-", self)

    def __mul__(self, other: "Operand") -> "Expression":
        return self._with("*", other)

    def __floordiv__(self, other: "Operand") -> "Expression":
        return self._with("//", other)

    def __mod__(self, other: "Operand") -> "Expression":
        return self._with("%", other)

    __radd__, __rmul__ = __add__, __mul__


Operand = Expression | int


class Writer(ABC):
    """Collects one port's code. `dtype` is that of the tensor at the current step."""

    def __init__(self, ends: Ends) -> None:
        self.ends, self.dtype = ends, ends.dtype
        self.definitions: dict[str, None] = {}  # source text for the top of the file, in order

    def define(self, text: str) -> None:
        self.definitions[text] = None

    def define_first(self, text: str) -> None:
        self.definitions = {text: None} | self.definitions

    @abstractmethod
    def source(self, outputs: Sequence[Expression]) -> str:
        """The whole file."""

    @abstractmethod
    def named(self, name: str, value: Expression) -> Expression:
        """Keep a value under a name. A name that is used again may replace its earlier value."""

    @abstractmethod
    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        """On integers: sizes and indices. Only `%` is given a negative one."""

    @abstractmethod
    def combine(self, x: Expression, sign: str, other: Expression | str) -> Expression:
        """On the tensor's own values. Text is a number, as Python writes it."""

    @abstractmethod
    def table(self, name: str, formula: str, is_index: bool) -> Expression:
        """A constant tensor that NumPy works out once."""

    @abstractmethod
    def apply(self, operation: str, x: Expression, **arguments: Any) -> Expression:
        """One of the operations in `dialects.Dialect`."""

    @abstractmethod
    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> list[Expression]:
        """The operator's output, and its indices if it returns them."""

    @abstractmethod
    def function(self, name: str, body: Callable[[Expression], Expression]) -> Callable[[Expression], Expression]:
        """Steps that are applied to more than one tensor."""


def literal(value: Any) -> str:
    """As Python source. Lists become tuples, which every framework takes."""
    if isinstance(value, list | tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if value in ("Infinity", "-Infinity"):
        return f'float("{value[:-5].lower()}")'
    # A size's name is a user's text, which must stay within its quotes.
    return f'"{value}"' if isinstance(value, str) and re.fullmatch(r"[\w.]+", value, re.ASCII) else ascii(value)


def call_text(start: str, arguments: Sequence[str], indent: str = "") -> str:
    """`start(arguments)`, with the arguments on a line of their own if it would be long."""
    line = f"{indent}{start}({', '.join(arguments)})"
    return line if len(line) <= LINE_LENGTH else f"{indent}{start}(\n{indent}    {', '.join(arguments)}\n{indent})"


def file_text(imports: Sequence[str], blocks: Sequence[str]) -> str:
    """Functions get two blank lines around them, and NumPy is imported if it is used."""
    text = previous = "\n".join([*["import numpy as np"] * any("np." in block for block in blocks), *imports])
    for number, block in enumerate(blocks):
        is_apart = block.startswith("def ") or previous.startswith("def ")
        text, previous = text + "\n" * (3 if is_apart else 1 if number else 2) + block, block
    return text + "\n"
