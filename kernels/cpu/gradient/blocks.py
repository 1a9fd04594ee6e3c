"""Cuts a gradient into blocks: groups of whole planes or, where planes are large, bands along their first axis."""

from dataclasses import replace
from typing import NamedTuple

from poolserve.kernels.plan import Axis, Plan

BAND_CELLS = 1 << 17  # of the input and the output
WINDOWS_PER_BAND = 6  # at least, side by side, as neighbouring bands both compute the windows at their seam


class GradientBlock(NamedTuple):
    """Its positions are in the flat tensors."""

    kind: tuple[int, Axis]  # its planes and its first axis
    read: slice  # the input cells under its windows
    first_window: int
    owned: slice  # the input cells whose gradient is complete in this block


class Blocking:
    def __init__(self, plan: Plan, block_cells: int) -> None:
        self._axis = axis = plan.axes[0]
        self._planes, self._cells = plan.outer, plan.input_size // plan.outer
        self._outputs = plan.output_size // plan.outer
        plane = self._cells + self._outputs
        overlapping = -(-max(axis.extent, axis.pad_before + 1) // axis.stride)
        self._band = max(axis.out * min(BAND_CELLS, block_cells) // plane, WINDOWS_PER_BAND * overlapping)
        can_cut = plane > block_cells and not axis.adaptive
        self._bands = max(axis.reaching.stop // self._band, 1) if can_cut else 1
        self._groups = min(-(-plan.outer * plane // block_cells), plan.outer)
        self.count = self._groups * self._bands

    def kinds(self) -> set[tuple[int, Axis]]:
        """Groups have at most two sizes, and only the bands at the ends differ from the rest."""
        if self._bands == 1:
            return {(planes, self._axis) for planes in (self._planes // self._groups, -(-self._planes // self._groups))}
        return {self.block(number).kind for number in (0, 1, self._bands - 2, self._bands - 1)}

    @property
    def overlap_cells(self) -> int:
        """The room for a band's result, if that holds cells of its neighbours."""
        rows = max(axis.size for _, axis in self.kinds()) * (self._bands > 1)
        return rows * self._cells // self._axis.size

    def block(self, number: int) -> GradientBlock:
        if self._bands > 1:
            return self._cut(*divmod(number, self._bands))
        first, end = self._planes * number // self._groups, self._planes * (number + 1) // self._groups
        cells = slice(first * self._cells, end * self._cells)
        return GradientBlock((end - first, self._axis), cells, first * self._outputs, cells)

    def _cut(self, plane: int, band: int) -> GradientBlock:
        """A band owns the cells from its first window's start to the next band's."""
        axis, is_last = self._axis, band == self._bands - 1

        def start(window: int) -> int:
            return max(window * axis.stride - axis.pad_before, 0)

        def flat(*rows: int) -> slice:
            return slice(*((plane * axis.size + row) * (self._cells // axis.size) for row in rows))

        own, end = band * self._band, axis.out if is_last else (band + 1) * self._band
        first, owned_end = max(own - (axis.extent - 1) // axis.stride, 0), axis.size if is_last else start(end)
        top, bottom = start(first), min(max(start(end - 1) + axis.extent, owned_end), axis.size)
        before, after = top + axis.pad_before - first * axis.stride, axis.pad_after * (bottom == axis.size)
        return GradientBlock(
            (1, replace(axis, size=bottom - top, out=end - first, pad_before=before, pad_after=after)),
            flat(top, bottom),
            plane * self._outputs + first * (self._outputs // axis.out),
            flat(start(own), owned_end),
        )
