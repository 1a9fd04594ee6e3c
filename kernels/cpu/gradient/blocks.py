"""Cuts a gradient into blocks: groups of whole planes or, where planes are large, bands along their first axis."""

from dataclasses import replace
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Plan

BAND_CELLS = 1 << 17  # of the input and the output
WINDOWS_PER_BAND = 6  # at least, side by side, as neighbouring bands both compute the windows at their seam


class GradientBlock(NamedTuple):
    """A part of a gradient that one thread computes. Its positions are offsets in the flat tensors."""

    kind: tuple[int, Axis]  # its planes and its first axis
    read: slice  # the input cells under its windows
    first_window: int
    owned: slice  # the input cells whose gradient is complete in this block


class Blocking:
    def __init__(self, plan: Plan, block_cells: int) -> None:
        self._axis = axis = plan.axes[0]
        self._planes = plan.outer
        self._cells = plan.input_size // plan.outer
        self._outputs = plan.output_size // plan.outer
        plane = self._cells + self._outputs
        overlapping = -(-max(axis.extent, axis.pad_before + 1) // axis.stride)
        self._band = max(axis.out * min(BAND_CELLS, block_cells) // plane, WINDOWS_PER_BAND * overlapping)
        can_cut = plane > block_cells and not axis.adaptive
        self._bands = max(axis.reaching.stop // self._band, 1) if can_cut else 1
        self._groups = min(-(-plan.outer * plane // block_cells), plan.outer)
        self.count = self._groups * self._bands

    def kinds(self) -> set[tuple[int, Axis]]:
        """Return the distinct shapes of the blocks, each as its number of planes and its first axis.

        There are few: groups of planes have at most two sizes, and only the bands at the ends differ from the rest.
        """
        if self._bands == 1:
            return {(planes, self._axis) for planes in (self._planes // self._groups, -(-self._planes // self._groups))}
        return {self.block(number).kind for number in (0, 1, self._bands - 2, self._bands - 1)}

    @property
    def overlap_cells(self) -> int:
        """The scratch cells for a band's result, which also covers rows of its neighbours. 0 without bands."""
        if self._bands == 1:
            return 0
        rows = max(axis.size for _, axis in self.kinds())
        return rows * self._cells // self._axis.size

    def block(self, number: int) -> GradientBlock:
        if self._bands > 1:
            return self._cut(*divmod(number, self._bands))
        first = self._planes * number // self._groups
        end = self._planes * (number + 1) // self._groups
        cells = slice(first * self._cells, end * self._cells)
        return GradientBlock((end - first, self._axis), cells, first * self._outputs, cells)

    def _cut(self, plane: int, band: int) -> GradientBlock:
        """Return one band of a plane. It owns the cells from its first window's start to the next band's."""
        axis = self._axis
        is_last = band == self._bands - 1

        def start(window: int) -> int:
            return max(window * axis.stride - axis.pad_before, 0)

        def flat(*rows: int) -> slice:
            return slice(*((plane * axis.size + row) * (self._cells // axis.size) for row in rows))

        own = band * self._band
        end = axis.out if is_last else (band + 1) * self._band
        first = max(own - (axis.extent - 1) // axis.stride, 0)
        owned_end = axis.size if is_last else start(end)
        top = start(first)
        bottom = min(max(start(end - 1) + axis.extent, owned_end), axis.size)
        before = top + axis.pad_before - first * axis.stride
        after = axis.pad_after if bottom == axis.size else 0
        return GradientBlock(
            (1, replace(axis, size=bottom - top, out=end - first, pad_before=before, pad_after=after)),
            flat(top, bottom),
            plane * self._outputs + first * (self._outputs // axis.out),
            flat(start(own), owned_end),
        )
