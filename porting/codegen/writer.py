"""The operations that code for any target is made of, and that each writer must spell."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from poolserve.porting.codegen.expressions import ATOM, Expression, Operand, bracketed, is_constant
from poolserve.porting.codegen.shapes import known_sizes
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep

LINE_LENGTH = 110

Function = Callable[[Expression], Expression]
Pads = Sequence[tuple[Operand, Operand]]  # for each axis, the cells to add before and after
Value = TypeVar("Value", Expression, Operand)


class Ends(NamedTuple):
    """A port's input and output. A size that may vary is a name, or None."""

    dtype: str
    input: Sequence[int | str]
    output: Sequence[int | str | None]
    takes_indices: bool = False
    index_dtype: str | None = None  # of the indices that it returns
    axis_names: Mapping[int, str] = {}  # of the pooled axes


class Writer(ABC):
    """Collects one port's code. Whatever depends only on fixed sizes is folded into numbers and NumPy constants."""

    counting_dtype = "int64"  # of sizes and positions at run time
    has_gradient = False
    pads_by_size = True  # whether a pad's counts may be worked out at run time
    joins_edges = False  # whether it spells `join_edges`

    def __init__(self, ends: Ends) -> None:
        self.ends = ends
        self.input = Expression(self, "x", shape=known_sizes(ends.input))
        self.dtype = ends.dtype  # of the tensor at the current step
        self.definitions: dict[str, None] = {}  # source text for the top of the file, in order
        self._globals: dict[str, str] = {}  # names by what they stand for

    def define(self, text: str) -> None:
        self.definitions[text] = None

    def define_first(self, text: str) -> None:
        self.definitions = {text: None} | self.definitions

    def _global(self, name: str, key: str, definition: Callable[[str], str]) -> str:
        """Define a name at the top of the file. Equal keys share a name, and different ones are numbered."""
        if key not in self._globals:
            earlier = sum(each.startswith(name) for each in self._globals.values())
            self._globals[key] = f"{name}_{earlier + 1}" if earlier else name
            self.define(definition(self._globals[key]))
        return self._globals[key]

    def _formula(self, name: str, formula: str) -> str:
        """Return a global name for a NumPy formula."""
        if formula.isidentifier():
            return formula
        return self._global(name, formula, lambda chosen: f"{chosen} = {formula}")

    def name_for(self, name: str, axis: int) -> str:
        return f"{name}_{self.ends.axis_names[axis]}"

    def named(self, name: str, value: Value) -> Value:
        """Keep a value under a name. A name that is used again may replace its earlier value."""
        if isinstance(value, int):
            return value
        if is_constant(value):
            return Expression(None, self._formula(name, value.text))
        return self._name(name, value)

    def size(self, x: Expression, axis: int) -> Operand:
        size = x.shape[axis]
        return self.apply("size", x, axis=axis) if size is None else size

    def arange(self, count: Operand) -> Expression:
        if isinstance(count, int):
            return Expression(None, f"np.arange({count})")
        return self.apply("arange", count)

    def clip(self, x: Expression, low: Operand, high: Operand) -> Expression:
        """Bound integers from below, and then from above."""
        if all(map(is_constant, (x, low, high))):
            return Expression(None, f"np.clip({x}, {low}, {high})")
        return self.apply("clip", x, low=low, high=high)

    def along(self, vector: Expression, axis: int) -> Expression:
        """Reshape a vector so that it broadcasts along one of the input's axes."""
        trailing = len(self.ends.input) - 1 - axis
        if not trailing:
            return vector
        if is_constant(vector):
            return Expression(None, f"{bracketed(vector, ATOM)}[:{', None' * trailing}]")
        return self.apply("reshape", vector, shape=[-1, *[1] * trailing])

    def take(self, x: Expression, cells: Expression, axis: int) -> Expression:
        return self.apply("take", self._tensor(x), cells=self._tensor(cells), axis=axis)

    def _tensor(self, value: Value) -> Value:
        """Turn a NumPy constant of integers into a tensor of the target."""
        if isinstance(value, Expression) and is_constant(value):
            return self.table("cells", value.text, is_index=True)
        return value

    def as_values(self, name: str, integers: Expression) -> Expression:
        """Convert integers to the dtype of the tensor."""
        if is_constant(integers):
            return self.table(name, integers.text, is_index=False)
        return self.named(name, self.apply("cast", integers, dtype=self.dtype))

    def widened(self, index: Expression) -> Expression:
        """Convert indices within a plane from the `counting_dtype` to int64."""
        return index

    def slices_with_step(self, is_last_axis: bool) -> bool:
        """Return whether `slice` can skip cells on an axis."""
        return True

    def caveats(self) -> list[Caveat]:
        """Return the caveats that the code so far has earned."""
        return []

    @abstractmethod
    def pads_edges(self, pads: Pads) -> bool:
        """Return whether the operation `pad_edges` can add these cells."""

    @abstractmethod
    def source(self, outputs: Sequence[Expression]) -> str:
        """Return the whole file."""

    @abstractmethod
    def _name(self, name: str, value: Expression) -> Expression:
        """Keep a value of run time under a name."""

    @abstractmethod
    def arithmetic(self, left: Operand, sign: str, right: Operand) -> Expression:
        """Write arithmetic on sizes and indices. `//` and `%` are given no negative number."""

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
    def function(self, name: str, body: Function) -> Function:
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
