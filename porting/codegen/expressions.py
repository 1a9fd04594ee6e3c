"""The values in a port's code. Arithmetic on them writes that code."""

from dataclasses import dataclass
from typing import Protocol

ATOM = 9  # the precedence of a name or a call
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "**": 3}
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1}

Sizes = tuple[int | None, ...]  # None where a size is known only at run time


class Calculator(Protocol):
    def arithmetic(self, left: "Operand", sign: str, right: "Operand") -> "Expression":
        """Write arithmetic on sizes and indices. `//` and `%` are given no negative number."""


@dataclass(frozen=True)
class Expression:
    """A tensor or a size. One without a writer is a constant: its text is a formula that NumPy works out once."""

    writer: Calculator | None
    text: str
    precedence: int = ATOM
    shape: Sizes = ()  # kept only for the tensor that goes from step to step
    dtype: str | None = None  # kept only for the integers of an ONNX graph

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Operand") -> "Expression":
        if isinstance(other, int) and other < 0:
            return self - -other
        return _calculate(self, "+", other)

    def __sub__(self, other: "Operand") -> "Expression":
        return _calculate(self, "-", other)

    def __rsub__(self, other: int) -> "Expression":
        return _calculate(other, "-", self)

    def __mul__(self, other: "Operand") -> "Expression":
        return _calculate(self, "*", other)

    def __floordiv__(self, other: "Operand") -> "Expression":
        return _calculate(self, "//", other)

    def __mod__(self, other: "Operand") -> "Expression":
        return _calculate(self, "%", other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Expression | int


def is_constant(value: Operand) -> bool:
    """Return whether a value is known before the port runs."""
    return isinstance(value, int) or value.writer is None


def bracketed(operand: Operand, level: int) -> str:
    """Return an operand's text, in brackets if it binds less tightly than `level`."""
    if isinstance(operand, Expression) and operand.precedence < level:
        return f"({operand})"
    return str(operand)


def infix(writer: Calculator | None, left: Operand, sign: str, right: Operand) -> Expression:
    """Join two operands with one of Python's operators."""
    level = PRECEDENCE[sign]
    return Expression(writer, f"{bracketed(left, level)} {sign} {bracketed(right, level + 1)}", level)


def _calculate(left: Operand, sign: str, right: Operand) -> Expression:
    if isinstance(left, Expression) and isinstance(right, int) and right == _NEUTRAL.get(sign):
        return left
    for operand in (left, right):
        if isinstance(operand, Expression) and operand.writer:
            return operand.writer.arithmetic(left, sign, right)
    return infix(None, left, sign, right)
