"""Say where two outputs of one shape differ, in words and as a picture."""

from typing import NamedTuple

import numpy as np

from poolserve.kernels.plan import Array
from poolserve.schemas.operator.rules import listed

_MOST_NAMED = 3  # cells, channels or batch items
_PICTURE_BINS = 32  # along each side
_LINE_NOUNS = ("level", "row", "column")  # for the last three axes


class _Border(NamedTuple):
    """How many cells in a row are wrong at each end of an axis."""

    first: int
    last: int

    def words(self) -> str:
        """Write (2, 1) as `first 2 and last`."""
        ends = []
        for end, depth in (("first", self.first), ("last", self.last)):
            if depth == 1:
                ends.append(end)
            elif depth > 1:
                ends.append(f"{end} {depth}")
        return " and ".join(ends)


def describe(wrong: Array, pooled_dims: range) -> tuple[str, list[list[float]]]:
    """Return words for the marked cells, such as `only the last row, in channel 2`, and the picture of them."""
    plane_dims = tuple(dim for dim in range(wrong.ndim) if dim not in pooled_dims)
    plane_count = np.prod([wrong.shape[dim] for dim in plane_dims])
    shares = np.add.reduce(wrong, plane_dims, np.int32) / plane_count  # of the planes, for each position in one
    return _words(wrong, shares, plane_dims), _picture(shares)


def _words(wrong: Array, shares: Array, plane_dims: tuple[int, ...]) -> str:
    count = np.count_nonzero(wrong)
    if count <= _MOST_NAMED:
        return f"only the {_counted('cell', count)} at {listed(np.argwhere(wrong).tolist(), 'and')}"
    places = []
    if edges := _edges(shares > 0):
        places.append(edges)
    for dim, noun in zip(reversed(plane_dims), ("channel", "batch item"), strict=False):
        if planes := _some_planes(wrong, dim, noun):
            places.append(planes)
    if places:
        return f"only {', in '.join(places)}"
    return f"{100 * count / wrong.size:.3g}% of the cells, all over"


def _edges(plane: Array) -> str | None:
    """Return words such as `the first and last row and column`, if a plane has no marks inside those edges."""
    borders = [_border(plane, dim) for dim in range(plane.ndim)]
    within_borders = [
        slice(border.first, size - border.last) for border, size in zip(borders, plane.shape, strict=True)
    ]
    inside = plane[tuple(within_borders)]
    if not inside.size or inside.any():
        return None
    nouns_by_border: dict[_Border, list[str]] = {}
    for border, noun in zip(borders, _LINE_NOUNS[-plane.ndim :], strict=True):
        if depth := max(border):
            nouns_by_border.setdefault(border, []).append(_counted(noun, depth))
    edges = [f"the {border.words()} {listed(nouns, 'and')}" for border, nouns in nouns_by_border.items()]
    return listed(edges, "and")


def _border(plane: Array, dim: int) -> _Border:
    """Measure the border along a line through the plane's middle. The marks [1, 1, 0, 0, 1] give (2, 1)."""
    middle = [size // 2 for size in plane.shape]
    line = plane[(*middle[:dim], slice(None), *middle[dim + 1 :])]
    if line.all():
        return _Border(len(line), 0)
    return _Border(int(np.argmin(line)), int(np.argmin(line[::-1])))


def _some_planes(wrong: Array, dim: int, noun: str) -> str | None:
    """Return words such as `channels 0 and 3` or `channels 8 to 15`, if only those have marks."""
    other_dims = tuple(other for other in range(wrong.ndim) if other != dim)
    numbers = np.flatnonzero(wrong.any(other_dims))
    if len(numbers) == wrong.shape[dim]:
        return None
    if len(numbers) <= _MOST_NAMED:
        return f"{_counted(noun, len(numbers))} {listed(numbers, 'and')}"
    if numbers[-1] - numbers[0] + 1 == len(numbers):
        return f"{noun}s {numbers[0]} to {numbers[-1]}"
    return None


def _counted(noun: str, count: int | np.integer) -> str:
    return noun if count == 1 else f"{noun}s"


def _picture(shares: Array) -> list[list[float]]:
    """Average the shares into bins over their last two axes, and round them to two digits."""
    shares = np.atleast_2d(shares)
    picture = shares.reshape(-1, *shares.shape[-2:]).mean(0)
    for dim, size in enumerate(picture.shape):
        bin_starts = np.unique(np.arange(_PICTURE_BINS) * size // _PICTURE_BINS)
        bin_sizes = np.diff(bin_starts, append=size)
        picture = np.add.reduceat(picture, bin_starts, dim) / np.expand_dims(bin_sizes, 1 - dim)
    rows = []
    for row in picture.tolist():
        rows.append([float(f"{share:.2g}") for share in row])
    return rows
