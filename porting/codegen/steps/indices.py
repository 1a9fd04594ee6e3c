"""The steps that find a maximum's indices, and convert them from one numbering to another."""

import math
from collections.abc import Mapping, Sequence

from poolserve.porting.codegen.expressions import Expression, Operand
from poolserve.porting.codegen.operations import Operation, Sign
from poolserve.porting.codegen.steps.cells import CellMover
from poolserve.porting.codegen.writer import INDICES, OUTPUT, CallResult, Function, Writer
from poolserve.schemas.messages.steps import IndexNumbering, IndexStep

_POSITION_NAMES = ("column", "row", "level")  # from the last pooled axis


def locate(writer: Writer, maximum: Function, lengths: Mapping[int, int], x: Expression) -> CallResult:
    """Return the maximum of windows that tile `x`, and the index of each window's first cell that equals it.

    This needs no operator that returns indices, only a second maximum. For two windows of length 3:

        windows     [2, 7, 7,  9, 1, 4]
        repeated    [7, 7, 7,  9, 9, 9]   each window's maximum
        earliness   [3, 2, 1,  3, 2, 1]
        scores      [0, 2, 1,  3, 0, 0]   the earliness of the cells that equal their maximum
        tap         [1,        0]         3 less the window's highest score
        indices     [1,        3]         the window's start, plus the tap
    """
    windows = x
    if x.text == OUTPUT:  # the maximum is about to take that name
        windows = writer.named("windows", x)
    y = writer.named(OUTPUT, maximum(windows))
    tap = _first_tap_of_maximum(writer, maximum, lengths, windows, y)
    return CallResult(y, _index_of_tap(writer, lengths, windows, tap))


def _first_tap_of_maximum(
    writer: Writer, maximum: Function, lengths: Mapping[int, int], windows: Expression, y: Expression
) -> Expression:
    """Return the number, within each window and in C order, of the first cell that equals the window's maximum `y`."""
    repeated = y
    tap_of_cell: Operand = 0
    for axis, length in lengths.items():
        cell = writer.named_for_axis("cell", axis, writer.arange(writer.size(windows, axis)))
        repeated = writer.named("repeated", writer.take(repeated, cell // length, axis))
        tap_of_cell = tap_of_cell * length + writer.along(cell % length, axis)
    assert isinstance(tap_of_cell, Expression)

    tap_count = math.prod(lengths.values())
    earliness = writer.as_values("earliness", tap_count - tap_of_cell)
    is_maximum = writer.apply(Operation.IS_MAXIMUM, windows, maximum=repeated)
    hits = writer.apply(Operation.CAST, is_maximum, dtype=writer.dtype)
    scores = writer.named("scores", writer.combine(hits, Sign.TIMES, earliness))
    best_score = writer.apply(Operation.CAST, maximum(scores), dtype=writer.counting_dtype)
    return writer.named("tap", tap_count - best_score)


def _index_of_tap(writer: Writer, lengths: Mapping[int, int], windows: Expression, tap: Expression) -> Expression:
    """Return where one tap of each window lies in the plane.

    In a plane 4 wide, tap 3 of the 2x2 window that starts at column 2 is at row 1 and column 3, which is index 7.
    """
    taps_per_cell = math.prod(lengths.values())  # how far the tap's number moves for one cell along the axis
    indices: Expression | None = None
    for axis, length in lengths.items():
        taps_per_cell //= length
        window_numbers = writer.arange(writer.size(windows, axis) // length)
        window_starts = writer.along(window_numbers, axis) * length
        position = window_starts + tap // taps_per_cell % length
        if indices is not None:
            position += indices * writer.size(windows, axis)
        indices = writer.named(INDICES, position)
    assert indices is not None
    return indices


class Renumbering:
    """Writes an `IndexStep`. `moved` is the tensor that was pooled, if that is not the input but a pad's or take's."""

    def __init__(self, writer: Writer, step: IndexStep, mover: CellMover, moved: Expression | None) -> None:
        self._writer = writer
        self._step = step
        self._mover = mover
        self._cells_moved = moved is not None
        self._pooled = moved or writer.input

    def apply(self, index: Expression) -> Expression:
        """Convert indices from the step's given numbering to the one that it asks for.

        With planes of 3x4, index 18 over the tensor is 6 in its plane. That is row 1 and column 2, or 7 in column-major
        order.
        """
        writer = self._writer
        old = self._step.given
        new = self._step.indices
        if old.dtype != "int64":
            index = writer.apply(Operation.CAST, index, dtype="int64")

        counts_over = old.over
        if counts_over == "tensor" and (new.over == "plane" or self._cells_moved):
            index %= self._plane_size(self._pooled)
            counts_over = "plane"
        if self._cells_moved or old.order != new.order:
            positions = self._positions_in_input(writer.named(INDICES, index))
            index = self._flat_index(positions)

        needs_plane_starts = counts_over != new.over
        if needs_plane_starts:
            index = writer.widened(index)
            return self._plane_numbers() * self._plane_size(writer.input) + index
        if new.dtype == "int64":
            return writer.widened(index)
        return writer.apply(Operation.CAST, index, dtype=new.dtype)

    def _plane_size(self, x: Expression) -> Operand:
        """Return the number of cells in a plane that the indices point into: one of `x`, or of its unpooled form."""
        axes = self._step.pooled_axes
        growths = self._step.unpooled or [(1, 0)] * len(axes)
        cells: Operand = 1
        for axis, (factor, extra_cells) in zip(axes, growths, strict=True):
            if factor == 0:  # the size was asked for, so the code need not read that of `x`
                cells *= extra_cells
            else:
                cells *= self._writer.size(x, axis) * factor + extra_cells
        return cells

    def _plane_numbers(self) -> Operand:
        """Return each plane's number, in a tensor that broadcasts over its cells: `n * C + c` for NCHW."""
        writer = self._writer
        planes: Operand = 0
        for axis in range(self._step.pooled_axes[0]):
            size = writer.size(writer.input, axis)
            numbers = writer.along(writer.arange(size), axis)
            if axis > 0:
                numbers = writer.named("planes", planes * size + numbers)
            planes = numbers
        return planes

    def _positions_in_input(self, index: Expression) -> dict[int, Expression]:
        """Split an index within the pooled plane into a position on each axis, and trace each back to the input.

        After a pad of 1 on all sides makes a plane 6 wide, index 15 is row 2 and column 3. In the input, they are
        row 1 and column 2.
        """
        writer = self._writer
        slowest, *faster = self._slowest_first(self._step.given)
        positions = {}
        for axis in reversed(faster):
            positions[axis] = self._traced(index % writer.size(self._pooled, axis), axis)
            index //= writer.size(self._pooled, axis)
        positions[slowest] = self._traced(index, slowest)
        return positions

    def _traced(self, position: Expression, axis: int) -> Expression:
        name = _POSITION_NAMES[self._step.pooled_axes[-1] - axis]
        return self._writer.named(name, self._mover.position_in_input(position, axis))

    def _flat_index(self, positions: Mapping[int, Expression]) -> Expression:
        """Join positions in the input's plane into an index, such as `row * width + column`."""
        writer = self._writer
        slowest, *faster = self._slowest_first(self._step.indices)
        index = positions[slowest]
        for axis in faster:
            index = index * writer.size(writer.input, axis) + positions[axis]
        return index

    def _slowest_first(self, numbering: IndexNumbering) -> Sequence[int]:
        """Return the pooled axes, ending with the one along which an index grows by 1."""
        if numbering.order == "row-major":
            return self._step.pooled_axes
        return self._step.pooled_axes[::-1]
