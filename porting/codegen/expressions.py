"""The values in a port's code. Arithmetic on them writes that code.

If `size` stands for `x.shape[2]`, then `(size + 1) // 2` stands for `(x.shape[2] + 1) // 2` in Python, and adds an Add
and a Div node to an ONNX graph. If `size` is the int 7, the same line gives 4. So a step is written once, for both
fixed and varying sizes.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Protocol

from poolserve.porting.codegen.operations import Sign

Sizes = tuple[int | None, ...]  # None where a size is known only at run time


class Precedence(IntEnum):
    """How tightly a piece of Python binds, from the loosest."""

    SUM = auto()
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()  # a name, a number, a call or a subscript


_PRECEDENCES = {
    Sign.PLUS: Precedence.SUM,
    Sign.MINUS: Precedence.SUM,
    Sign.TIMES: Precedence.PRODUCT,
    Sign.DIVIDE: Precedence.PRODUCT,
    Sign.FLOOR_DIVIDE: Precedence.PRODUCT,
    Sign.REMAINDER: Precedence.PRODUCT,
    Sign.POWER: Precedence.POWER,
}
# The right operands that change nothing, as in `size + 0`.
_NEUTRAL_OPERANDS = {Sign.PLUS: 0, Sign.MINUS: 0, Sign.TIMES: 1, Sign.FLOOR_DIVIDE: 1}


class Calculator(Protocol):
    """The part of a `Writer` that an expression needs."""

    def arithmetic(self, left: "Operand", sign: Sign, right: "Operand") -> "Expression": ...


@dataclass(frozen=True)
class Expression:
    """A tensor or a size. One without a writer is a constant: its text is a formula that NumPy works out once."""

    writer: Calculator | None
    text: str  # Python source, or the name of a value in an ONNX graph
    precedence: Precedence = Precedence.ATOM
    shape: Sizes = ()  # kept only for the tensor that goes from step to step
    dtype: str | None = None  # kept only for the integers of an ONNX graph

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Operand") -> "Expression":
        if isinstance(other, int) and other < 0:
            return self - abs(other)
        return _calculate(self, Sign.PLUS, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return _calculate(self, Sign.MINUS, other)

    def __rsub__(self, other: int) -> "Expression":
        return _calculate(other, Sign.MINUS, self)

    def __mul__(self, other: "Operand") -> "Expression":
        return _calculate(self, Sign.TIMES, other)

    def __floordiv__(self, other: "Operand") -> "Expression":
        return _calculate(self, Sign.FLOOR_DIVIDE, other)

    def __mod__(self, other: "Operand") -> "Expression":
        return _calculate(self, Sign.REMAINDER, other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Expression | int


def constant(formula: str) -> Expression:
    """Return the constant that a NumPy call gives, such as `np.arange(4)`, or that a name stands for."""
    return Expression(None, formula)


def is_constant(value: Operand) -> bool:
    """Return whether a value is known before the port runs."""
    return isinstance(value, int) or value.writer is None


def bracketed(operand: Operand, needed: int = Precedence.ATOM) -> str:
    """Return an operand's text, in brackets if its precedence is below the needed one."""
    if isinstance(operand, Expression) and operand.precedence < needed:
        return f"({operand.text})"
    return str(operand)


def infix(writer: Calculator | None, left: Operand, sign: Sign, right: Operand) -> Expression:
    """Join two operands with one of Python's operators: `a + b` times `c` is `(a + b) * c`."""
    precedence = _PRECEDENCES[sign]
    left_text = bracketed(left, precedence)
    right_text = bracketed(right, precedence + 1)  # `a - (b - c)` needs its brackets
    return Expression(writer, f"{left_text} {sign.value} {right_text}", precedence)


def _calculate(left: Operand, sign: Sign, right: Operand) -> Expression:
    """Write arithmetic on integers. It is a constant if both operands are."""
    if isinstance(left, Expression) and isinstance(right, int) and right == _NEUTRAL_OPERANDS.get(sign):
        return left
    for operand in (left, right):
        if isinstance(operand, Expression) and operand.writer is not None:
            return operand.writer.arithmetic(left, sign, right)
    return infix(None, left, sign, right)
