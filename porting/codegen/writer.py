"""What the steps may ask of a writer, and what each writer must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from poolserve.porting.codegen.expressions import Expression, Operand, bracketed, constant, is_constant
from poolserve.porting.codegen.operations import Operation, Sign
from poolserve.porting.codegen.shapes import known_sizes
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep

# The names of a port's input, its output, and the indices that it takes or returns.
INPUT = "x"
OUTPUT = "y"
INDICES = "indices"

Function = Callable[[Expression], Expression]
Pad = tuple[Operand, Operand]  # the cells to add before and after an axis
Pads = Sequence[Pad]  # one for each axis
NO_PAD = (0, 0)
Value = TypeVar("Value", Expression, Operand)


class Ends(NamedTuple):
    """A port's input and output. A size that may vary is a name, or None."""

    dtype: str
    input: Sequence[int | str]
    output: Sequence[int | str | None]
    takes_indices: bool = False
    index_dtype: str | None = None  # of the indices that it returns
    axis_names: Mapping[int, str] = {}  # of the pooled axes, such as {2: "h", 3: "w"}


class CallResult(NamedTuple):
    output: Expression
    indices: Expression | None = None


class Writer(ABC):
    """Collects one port's code. Whatever depends only on fixed sizes is folded into numbers and NumPy constants."""

    counting_dtype = "int64"  # of sizes and positions at run time
    has_gradient = False  # whether the code may be trained
    pads_by_size = True  # whether a pad's counts may be worked out at run time

    def __init__(self, ends: Ends) -> None:
        self.ends = ends
        self.input = Expression(self, INPUT, shape=known_sizes(ends.input))
        self.dtype = ends.dtype  # of the tensor at the current step
        self._definitions: list[str] = []  # source text for the top of the file
        self._global_names: dict[str, str] = {}  # by what they stand for

    # What each writer provides.

    @abstractmethod
    def supports(self, operation: Operation) -> bool:
        """Return whether `apply` takes this operation."""

    @abstractmethod
    def apply(self, operation: Operation, x: Expression, **arguments: object) -> Expression:
        """Write an operation on `x`. `Operation` lists the arguments of each."""

    @abstractmethod
    def arithmetic(self, left: Operand, sign: Sign, right: Operand) -> Expression:
        """Write arithmetic on sizes and indices. `//` and `%` are given no negative number."""

    @abstractmethod
    def combine(self, x: Expression, sign: Sign, other: Expression | str) -> Expression:
        """Write arithmetic on the tensor's own values. Text is a number as Python writes it, such as "1 / 9"."""

    @abstractmethod
    def index_table(self, name: str, formula: str) -> Expression:
        """Return a constant tensor of positions, which a NumPy formula gives."""

    @abstractmethod
    def value_table(self, name: str, formula: str) -> Expression:
        """Return a constant tensor in the current `dtype`, which a NumPy formula gives."""

    @abstractmethod
    def call(self, step: OperatorStep, operands: Sequence[Expression]) -> CallResult:
        """Write a call of a pooling operator."""

    @abstractmethod
    def function(self, name: str, body: Function) -> Function:
        """Return `body` in a form that can be applied to several tensors."""

    @abstractmethod
    def can_pad_edges(self, pads: Pads) -> bool:
        """Return whether `Operation.PAD_EDGES` can add these cells."""

    @abstractmethod
    def source(self, outputs: Sequence[Expression]) -> str:
        """Return the whole file, for a port that returns `outputs`."""

    @abstractmethod
    def _assign(self, name: str, value: Expression) -> Expression:
        """Keep a value that is worked out at run time under a name."""

    # What a writer may override.

    def can_skip_cells(self, is_last_axis: bool) -> bool:
        """Return whether `Operation.SLICE` takes a skip over 1 on an axis."""
        return True

    def widened(self, index: Expression) -> Expression:
        """Convert indices within a plane from the `counting_dtype` to int64."""
        return index

    def caveats(self) -> list[Caveat]:
        """Return the caveats that the code so far has earned."""
        return []

    # Operations that write no code for run time if their operands are constants.

    def size(self, x: Expression, axis: int) -> Operand:
        """Return the size of an axis, as an int if it is fixed."""
        size = x.shape[axis]
        if size is None:
            return self.apply(Operation.SIZE, x, axis=axis)
        return size

    def arange(self, count: Operand) -> Expression:
        """Return the vector 0, 1, ..., count - 1."""
        if isinstance(count, int):
            return constant(f"np.arange({count})")
        return self.apply(Operation.ARANGE, count)

    def clip(self, x: Expression, low: Operand, high: Operand) -> Expression:
        """Bound integers from below, and then from above."""
        if is_constant(x) and is_constant(low) and is_constant(high):
            return constant(f"np.clip({x}, {low}, {high})")
        return self.apply(Operation.CLIP, x, low=low, high=high)

    def along(self, vector: Expression, axis: int) -> Expression:
        """Reshape a vector so that it broadcasts along one of the input's axes: to (-1, 1) for the H of NCHW."""
        later_axes = len(self.ends.input) - 1 - axis
        if later_axes == 0:
            return vector
        if is_constant(vector):
            new_axes = ", None" * later_axes
            return constant(f"{bracketed(vector)}[:{new_axes}]")
        return self.apply(Operation.RESHAPE, vector, shape=[-1] + [1] * later_axes)

    # Operations that make a tensor of a constant.

    def take(self, x: Expression, cells: Expression, axis: int) -> Expression:
        """Gather the cells at these positions of an axis."""
        return self.apply(Operation.TAKE, self._as_tensor(x), cells=self._as_tensor(cells), axis=axis)

    def as_values(self, name: str, integers: Expression) -> Expression:
        """Convert integers to the current `dtype`, and name them."""
        if is_constant(integers):
            return self.value_table(name, integers.text)
        return self.named(name, self.apply(Operation.CAST, integers, dtype=self.dtype))

    def _as_tensor(self, value: Value) -> Value:
        """Turn a NumPy constant of integers into a tensor of the target. Leave any other value as it is."""
        if isinstance(value, Expression) and is_constant(value):
            return self.index_table("cells", value.text)
        return value

    # Names and definitions.

    def named(self, name: str, value: Value) -> Value:
        """Keep a value under a name. A name that is used again may replace its earlier value."""
        if isinstance(value, int):
            return value
        if is_constant(value):
            return constant(self._define_formula(name, value.text))
        return self._assign(name, value)

    def named_for_axis(self, name: str, axis: int, value: Value) -> Value:
        """Keep a value under a name that ends in that of a pooled axis, such as `pad_h`."""
        return self.named(f"{name}_{self.ends.axis_names[axis]}", value)

    def define_helper(self, text: str) -> None:
        """Put a function at the very top of the file, above the constants that may call it."""
        if text in self._definitions:
            self._definitions.remove(text)
        self._definitions.insert(0, text)

    def _define(self, text: str) -> None:
        """Add a definition below the earlier ones, unless it is among them."""
        if text not in self._definitions:
            self._definitions.append(text)

    def _define_global(self, name: str, meaning: str, definition: Callable[[str], str]) -> str:
        """Return the global name for `meaning`. If it is new, add `definition(name)` to the top of the file.

        Different meanings that ask for one name are numbered: `layer`, then `layer_2`.
        """
        if meaning not in self._global_names:
            namesakes = [taken for taken in self._global_names.values() if taken.startswith(name)]
            if namesakes:
                name = f"{name}_{len(namesakes) + 1}"
            self._global_names[meaning] = name
            self._define(definition(name))
        return self._global_names[meaning]

    def _define_formula(self, name: str, formula: str) -> str:
        """Return a global name for a NumPy formula."""
        if formula.isidentifier():
            return formula
        return self._define_global(name, formula, lambda free_name: f"{free_name} = {formula}")
