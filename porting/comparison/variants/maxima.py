"""Find where a variant's maxima lie, so that observed indices can be checked against them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolserve.kernels import cpu
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Indexing, Plan, Shape
from poolserve.porting.comparison.closeness.exact import CHUNK_CELLS
from poolserve.porting.comparison.variants.evaluation import along, plan_of, prepared_input
from poolserve.porting.comparison.variants.filling import MOST_FILLED_AT_ONCE, filled, filled_plane_cells
from poolserve.porting.comparison.variants.variant import Variant


class Maxima(NamedTuple):
    """The maxima of a group of planes, beside the indices that were observed. Each array's first axis is the planes."""

    variant: Variant
    x: Array  # as the kernel saw it
    plane_numbers: Array  # within the whole tensor
    values: Array
    positions: tuple[Array, ...]  # along each pooled axis; a fill that wins lies outside the input
    has_cell: Array  # a window with no cell has no index to get right
    observed: Array

    def are_all_ties(self, indexing: Indexing) -> bool:
        """Return whether each observed index names a cell of its own window that holds the maximum.

        For the window [7, 2, 7], both 0 and 2 do.
        """
        sizes = self.x.shape[1:]
        plane_cells = math.prod(sizes)
        in_plane = self.observed.astype(np.int64)
        if indexing.whole_tensor:
            in_plane -= self.plane_numbers * plane_cells
        if in_plane.min() < 0 or in_plane.max() >= plane_cells:
            return False
        positions = np.unravel_index(in_plane, sizes, "F" if indexing.column_major else "C")
        if not self._lie_in_their_windows(positions):
            return False
        planes = along(np.arange(len(self.x)), 0, self.x.ndim)
        return np.array_equal(self.x[(planes, *positions)], self.values, equal_nan=is_float(self.x.dtype))

    def _lie_in_their_windows(self, positions: tuple[Array, ...]) -> bool:
        rank = len(positions)
        for dim, axis in enumerate(self.variant.axes):
            first_cells, cell_counts = axis.windows()
            tap, between_taps = np.divmod(positions[dim] - along(first_cells, dim, rank), axis.dilation)
            if between_taps.any() or (tap < 0).any() or (tap >= along(cell_counts, dim, rank)).any():
                return False
        return True


def maxima_in_groups(variant: Variant, x: Array, observed: Array) -> Iterator[Maxima]:
    """Yield the maxima of a few planes at a time, which keeps their positions small. The channels must come first."""
    planes = x.reshape(math.prod(x.shape[: variant.first_pooled]), *x.shape[variant.first_pooled :])
    observed = observed.reshape(-1, *observed.shape[variant.first_pooled :])
    group_size = CHUNK_CELLS // observed[0].size
    if variant.fill:
        plane_cells = filled_plane_cells(variant, x.shape, variant.axes, fills_overhang=True)
        group_size = min(group_size, MOST_FILLED_AT_ONCE // plane_cells)
    group_size = max(group_size, 1)

    plans: dict[Shape, Plan] = {}  # each keeps its prepared kernel for the next group
    for start in range(0, len(planes), group_size):
        group = prepared_input(variant, planes[start : start + group_size])
        values, positions, has_cell = _locate(variant, group, plans)
        stop = start + len(group)
        plane_numbers = along(np.arange(start, stop), 0, group.ndim)
        yield Maxima(variant, group, plane_numbers, values, positions, has_cell, observed[start:stop])


def with_channels_first(variant: Variant, x: Array, observed: Array) -> tuple[Variant, Array, Array]:
    """Arrange a variant, its input and its observed indices as `maxima_in_groups` takes them."""
    x = x.reshape(variant.input_shape)
    if variant.channels_last:
        x = np.ascontiguousarray(np.moveaxis(x, -1, variant.first_pooled))
        observed = np.moveaxis(observed, -1, variant.first_pooled)
        variant = variant._replace(input_shape=x.shape, first_pooled=variant.first_pooled + 1)
    return variant, x, np.ascontiguousarray(observed)


def _locate(variant: Variant, planes: Array, plans: dict[Shape, Plan]) -> tuple[Array, tuple[Array, ...], Array]:
    """Pool some planes. Return the maxima, their positions along each axis, and which windows have a cell."""
    on_planes = variant._replace(input_shape=planes.shape, first_pooled=1)
    axes = variant.axes
    if variant.fill:
        planes, axes = filled(on_planes, planes, axes)
    if planes.shape not in plans:
        plans[planes.shape] = plan_of(on_planes, planes, axes, Indexing())
    values, indices = cpu.run(plans[planes.shape], planes)
    assert indices is not None
    has_cell = indices >= 0
    positions = np.unravel_index(np.maximum(indices, 0, out=indices), planes.shape[1:])
    if variant.fill:
        positions = tuple(position - axis.pad_before for position, axis in zip(positions, variant.axes, strict=True))
    return values, positions, has_cell
