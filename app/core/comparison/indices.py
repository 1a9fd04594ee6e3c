"""The ways in which another implementation may have counted the indices of a maximum."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolserve.app.core.comparison.variants import LayerVariant
from poolserve.kernels import cpu
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Indexing

Digits = Sequence[tuple[Array | int, int]]  # each a position and the size of its axis, the slowest first


class Maxima(NamedTuple):
    """Where a variant's maxima lie, for some of the planes."""

    variant: LayerVariant
    x: Array  # as (planes, *sizes)
    planes: Array  # their numbers, shaped to broadcast
    values: Array
    within_plane: Array

    @classmethod
    def of(cls, variant: LayerVariant, x: Array, planes: slice) -> "Maxima":
        sizes, count = x.shape[variant.start :], math.prod(x.shape[: variant.start])
        part = x.reshape(count, *sizes)[planes]
        flat = LayerVariant(variant.windows, part.shape, 1, variant.reduction, variant.divisor)
        values, indices = cpu.run(flat.plan(part, variant.axes, Indexing()), part)
        assert indices is not None
        return cls(variant, part, np.arange(count)[planes].reshape(-1, *[1] * len(sizes)), values, indices)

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
        cell = list(zip(np.unravel_index(np.maximum(self.within_plane, 0), sizes), sizes, strict=True))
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
        padded = [
            (at + axis.pad_before, size + axis.pad_before + axis.pad_after)
            for (at, size), axis in zip(cell, axes, strict=True)
        ]
        yield "within each padded plane", None, padded
        taps = [
            ((at - start) // axis.dilation, axis.kernel)
            for (at, _), start, axis in zip(cell, self._starts(), axes, strict=True)
        ]
        yield "within each window", None, taps

    def wrong(self, digits: Digits, observed: Array) -> Array:
        """A window with no cell has no index to get right."""
        flat: Array | int = 0
        for position, size in digits:
            flat = flat * size + position
        return (flat != observed) & (self.within_plane >= 0)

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


def wrong_indices(variant: LayerVariant, x: Array, observed: Array, own: Indexing) -> Array:
    maxima = Maxima.of(variant, x, slice(None))
    digits = next(digits for _, convention, digits in maxima.numberings() if _is_own(convention, own))
    return maxima.wrong(digits, observed.reshape(maxima.values.shape)).reshape(observed.shape)


def explanations(variant: LayerVariant, x: Array, observed: Array, own: Indexing) -> list[str]:
    """What reproduces indices that are wrong. It is sought on the last plane, and confirmed on all."""
    observed = observed.reshape(-1, *observed.shape[variant.start :])
    last = Maxima.of(variant, x, slice(-1, None))
    likely = [words for words, _, digits in last.numberings() if not last.wrong(digits, observed[-1:]).any()]
    every = Maxima.of(variant, x, slice(None))
    found = (
        [
            words
            for words, _, digits in every.numberings()
            if words in likely and not every.wrong(digits, observed).any()
        ]
        if likely
        else []
    )
    if found:
        return [f"the indices count {words}" for words in found]
    for words, convention, _ in last.numberings():
        if convention and last.are_ties(observed[-1:], convention) and every.are_ties(observed, convention):
            return [
                f"the indices count {words}, and " * (not _is_own(convention, own))
                + "another of equal cells wins a tie"
            ]
    return []
