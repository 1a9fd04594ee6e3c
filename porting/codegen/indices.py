"""The steps that find a maximum's indices, and convert them from one numbering to another."""

import math
from collections.abc import Sequence

from poolserve.porting.codegen.cells import CellMover
from poolserve.porting.codegen.expressions import Expression, Operand
from poolserve.porting.codegen.writer import Function, Writer
from poolserve.schemas.messages.steps import IndexNumbering, IndexStep


def locate(writer: Writer, maximum: Function, lengths: dict[int, int], x: Expression) -> tuple[Expression, Expression]:
    """Return the maximum of windows that tile `x`, and the index of each window's first cell that equals it."""
    taps = math.prod(lengths.values())
    windows = writer.named("windows", x) if x.text == "y" else x
    y = writer.named("y", maximum(windows))
    repeated = y
    rank: Operand = 0  # of each cell within its window
    for axis, length in lengths.items():
        cell = writer.named(writer.name_for("cell", axis), writer.arange(writer.size(windows, axis)))
        repeated = writer.named("repeated", writer.take(repeated, cell // length, axis))
        rank = rank * length + writer.along(cell % length, axis)
    assert isinstance(rank, Expression)
    earliness = writer.as_values("earliness", taps - rank)
    hits = writer.apply("cast", writer.apply("is_maximum", windows, other=repeated), dtype=writer.dtype)
    scores = writer.named("scores", writer.combine(hits, "*", earliness))
    tap = writer.named("tap", taps - writer.apply("cast", maximum(scores), dtype=writer.counting_dtype))
    indices: Operand = 0
    for axis, length in lengths.items():
        taps //= length
        starts = writer.along(writer.arange(writer.size(windows, axis) // length), axis) * length
        position = starts + tap // taps % length
        if isinstance(indices, Expression):
            position += indices * writer.size(windows, axis)
        indices = writer.named("indices", position)
    assert isinstance(indices, Expression)
    return y, indices


class Renumbering:
    """Writes an `IndexStep`. `pooled` is the tensor that was pooled, if its cells were padded or taken."""

    def __init__(self, writer: Writer, step: IndexStep, mover: CellMover, pooled: Expression | None) -> None:
        self._writer = writer
        self._step = step
        self._mover = mover
        self._is_moved = pooled is not None
        self._pooled = pooled or writer.input

    def apply(self, index: Expression) -> Expression:
        writer = self._writer
        given = self._step.given
        wanted = self._step.indices
        if given.dtype != "int64":
            index = writer.apply("cast", index, dtype="int64")
        over = given.over
        if over == "tensor" and (wanted.over == "plane" or self._is_moved):
            index %= self._plane_size(self._pooled)
            over = "plane"
        if self._is_moved or given.order != wanted.order:
            index = self._traced(writer.named("indices", index))
        if wanted.dtype != "int64" and over == wanted.over:
            return writer.apply("cast", index, dtype=wanted.dtype)
        index = writer.widened(index)
        if over != wanted.over:
            index = self._planes() * self._plane_size(writer.input) + index
        return index

    def _plane_size(self, x: Expression) -> Operand:
        """Return the number of cells in a plane that the indices point into."""
        axes = self._step.pooled_axes
        cells: Operand = 1
        for axis, (times, plus) in zip(axes, self._step.unpooled or [(1, 0)] * len(axes), strict=True):
            cells *= self._writer.size(x, axis) * times + plus if times else plus
        return cells

    def _planes(self) -> Operand:
        """Return each plane's number, in a tensor that broadcasts over the planes' cells."""
        writer = self._writer
        planes: Operand = 0
        for axis in range(self._step.pooled_axes[0]):
            size = writer.size(writer.input, axis)
            numbers = writer.along(writer.arange(size), axis)
            planes = writer.named("planes", planes * size + numbers) if axis else numbers
        return planes

    def _traced(self, index: Expression) -> Expression:
        """Split an index within the pooled plane into positions, move each back to the input, and join them."""
        writer = self._writer
        axes = self._step.pooled_axes
        positions = {}
        slowest, *faster = _slowest_first(axes, self._step.given)
        for axis in [*reversed(faster), slowest]:
            position = index
            if axis != slowest:
                position = index % writer.size(self._pooled, axis)
            name = ("column", "row", "level")[axes[-1] - axis]
            positions[axis] = writer.named(name, self._mover.in_input(position, axis))
            if axis != slowest:
                index //= writer.size(self._pooled, axis)
        slowest, *faster = _slowest_first(axes, self._step.indices)
        index = positions[slowest]
        for axis in faster:
            index = index * writer.size(writer.input, axis) + positions[axis]
        return index


def _slowest_first(axes: list[int], numbering: IndexNumbering) -> Sequence[int]:
    return axes if numbering.order == "row-major" else axes[::-1]
