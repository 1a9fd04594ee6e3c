"""The ways in which another implementation may have counted the indices of a maximum."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolserve.kernels import cpu
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Indexing, Plan, Shape
from poolserve.porting.comparison.closeness import CHUNK
from poolserve.porting.comparison.variants import MOST_PADDED_AT_ONCE, LayerVariant, as_seen, padded, padded_plane_cells

Digits = Sequence[tuple[Array | int, int]]  # each a position and the size of its axis, the slowest first
_TIE = "another of equal cells wins a tie"


class Maxima(NamedTuple):
    """Where a variant's maxima lie, for some of the planes."""

    variant: LayerVariant
    x: Array  # as (planes, *sizes), and as the variant sees it
    planes: Array  # their numbers, shaped to broadcast
    values: Array
    positions: tuple[Array, ...]  # on each axis; a fill that wins lies outside the input
    has_cell: Array

    @classmethod
    def of(cls, variant: LayerVariant, x: Array, planes: slice, plans: dict[Shape, Plan]) -> "Maxima":
        """`variant` has its channels first. `plans` keeps its prepared kernels from one call to the next."""
        sizes = x.shape[variant.start :]
        count = math.prod(x.shape[: variant.start])
        part = as_seen(variant, x.reshape(count, *sizes)[planes])
        flat = variant.changed(input_shape=part.shape, start=1)
        cells, axes = padded(flat, part, flat.axes) if flat.fill else (part, flat.axes)
        if cells.shape not in plans:
            plans[cells.shape] = flat.plan(cells, axes, Indexing())
        values, indices = cpu.run(plans[cells.shape], cells)
        assert indices is not None
        has_cell = indices >= 0
        positions = np.unravel_index(np.maximum(indices, 0, out=indices), cells.shape[1:])
        if flat.fill:
            positions = tuple(at - axis.pad_before for at, axis in zip(positions, flat.axes, strict=True))
        numbers = np.arange(*planes.indices(count)).reshape(-1, *[1] * len(sizes))
        return cls(variant, part, numbers, values, positions, has_cell)

    def _along(self, at: int, values: Array) -> Array:
        return values.reshape(-1, *[1] * (len(self.variant.axes) - 1 - at))

    def _starts(self) -> list[Array]:
        return [
            self._along(at, axis.windows()[0] if axis.adaptive else np.arange(axis.out) * axis.stride - axis.pad_before)
            for at, axis in enumerate(self.variant.axes)
        ]

    def numberings(self) -> Iterator[tuple[str, Indexing | None, Digits]]:
        """Each with its words, and the convention that it is if an operator has it."""
        axes, outer = self.variant.axes, self.variant.input_shape[: self.variant.start]
        sizes, channels = [axis.size for axis in axes], outer[-1] if outer else 1
        cell = list(zip(self.positions, sizes, strict=True))
        batch, channel = (self.planes // channels, 1), (self.planes % channels, channels)
        yield "within each plane", Indexing(), cell
        yield "over the whole tensor", Indexing(whole_tensor=True), [batch, channel, *cell]
        yield "column by column within each plane", Indexing(column_major=True), cell[::-1]
        yield (
            "column by column, over the whole tensor",
            Indexing(Indexing().dtype, True, True),
            [batch, channel, *cell[::-1]],
        )
        yield "over the channels of each batch item", None, [channel, *cell]
        yield "within each batch item, with the channels last", None, [*cell, channel]
        yield "over the whole tensor, with the channels last", None, [batch, *cell, channel]
        yield "within each padded plane", None, self._in_padded_plane()
        yield "within each window", None, self._in_window()

    def _in_padded_plane(self) -> Digits:
        return [
            (at + axis.pad_before, axis.size + axis.pad_before + axis.pad_after)
            for at, axis in zip(self.positions, self.variant.axes, strict=True)
        ]

    def _in_window(self) -> Digits:
        return [
            ((at - start) // axis.dilation, axis.kernel)
            for at, start, axis in zip(self.positions, self._starts(), self.variant.axes, strict=True)
        ]

    def wrong(self, digits: Digits, observed: Array) -> Array:
        """A window with no cell has no index to get right."""
        flat: Array | int = 0
        for position, size in digits:
            flat = flat * size + position
        return (flat != observed) & self.has_cell

    def are_ties(self, observed: Array, indexing: Indexing) -> bool:
        """Whether each index names a cell of its own window that holds the maximum."""
        axes, sizes = self.variant.axes, self.x.shape[1:]
        within = observed.astype(np.int64) - self.planes * math.prod(sizes) * indexing.whole_tensor
        if within.min() < 0 or within.max() >= math.prod(sizes):
            return False
        cell = np.unravel_index(within, sizes, "F" if indexing.column_major else "C")
        for at, (position, axis) in enumerate(zip(cell, axes, strict=True)):
            first, count = (self._along(at, each) for each in axis.windows())
            tap, rest = np.divmod(position - first, axis.dilation)
            if rest.any() or (tap < 0).any() or (tap >= count).any():
                return False
        picked = self.x[(np.arange(len(self.x)).reshape(self.planes.shape), *cell)]
        return np.array_equal(picked, self.values, equal_nan=is_float(self.x.dtype))


def _is_own(convention: Indexing | None, own: Indexing) -> bool:
    return convention is not None and (convention.whole_tensor, convention.column_major) == (
        own.whole_tensor,
        own.column_major,
    )


def channels_first(variant: LayerVariant, x: Array, observed: Array) -> tuple[LayerVariant, Array, Array]:
    """Arrange a variant, its input and its observed indices as the other functions here take them."""
    x = x.reshape(variant.input_shape)
    if variant.channels_last:
        x = np.ascontiguousarray(np.moveaxis(x, -1, variant.start))
        observed = np.moveaxis(observed, -1, variant.start)
        variant = variant.changed(input_shape=x.shape, start=variant.start + 1)
    return variant, x, np.ascontiguousarray(observed)


def _in_groups(variant: LayerVariant, x: Array, observed: Array) -> Iterator[tuple[Maxima, Array]]:
    """Yield the maxima and the observed indices of a few planes at a time, which keeps their positions small."""
    observed = observed.reshape(-1, *observed.shape[variant.start :])
    group = CHUNK // observed[0].size
    if variant.fill:
        group = min(group, MOST_PADDED_AT_ONCE // padded_plane_cells(variant, x.shape, variant.axes, True))
    group = max(group, 1)
    plans: dict[Shape, Plan] = {}
    for start in range(0, len(observed), group):
        planes = slice(start, start + group)
        yield Maxima.of(variant, x, planes, plans), observed[planes]


def wrong_indices(variant: LayerVariant, x: Array, observed: Array, own: Indexing) -> Array:
    """Mark the observed indices that are not the variant's, counted as the layer counts."""
    marks = []
    for maxima, given in _in_groups(variant, x, observed):
        digits = next(digits for _, convention, digits in maxima.numberings() if _is_own(convention, own))
        marks.append(maxima.wrong(digits, given))
    return np.concatenate(marks).reshape(observed.shape)


def explanations(variant: LayerVariant, x: Array, observed: Array, own: Indexing) -> list[str]:
    """Return what reproduces all of some indices that are wrong: other countings, or else another rule for ties."""
    refuted: set[str] = set()
    refuted_with_ties: set[str] = set()
    countings: list[str] = []
    with_ties: dict[str, Indexing] = {}
    for maxima, given in _in_groups(variant, x, observed):
        countings = []
        with_ties = {}
        for words, convention, digits in maxima.numberings():
            is_exact = words not in refuted and not maxima.wrong(digits, given).any()
            if is_exact:
                countings.append(words)
            else:
                refuted.add(words)
            if convention and words not in refuted_with_ties and (is_exact or maxima.are_ties(given, convention)):
                with_ties[words] = convention
            else:
                refuted_with_ties.add(words)
        if not countings and not with_ties:
            return []
    if countings:
        return [f"the indices count {words}" for words in countings]
    if any(_is_own(convention, own) for convention in with_ties.values()):
        return [_TIE]
    return [f"the indices count {next(iter(with_ties))}, and {_TIE}"]
