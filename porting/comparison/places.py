"""How far and where two outputs of one shape differ."""

import numpy as np

from poolserve.kernels.dtypes import ignoring_float_errors, is_float
from poolserve.kernels.plan import Array
from poolserve.porting.comparison.closeness import chunks, distance
from poolserve.schemas.messages.comparison import Errors
from poolserve.schemas.operator.rules import listed

_MOST_NAMED = 3
_BINS = 32
_NOUNS = ("column", "row", "level")


@ignoring_float_errors()
def errors(got: Array, wanted: Array, wrong: Array, index_cells: int) -> Errors:
    """Measure the differences. `wrong` marks the cells whose values differ; `index_cells` more differ in the index."""
    absolute = relative = product = own = theirs = 0.0
    nan_cells = infinite_cells = 0
    flat_got = got.ravel()
    flat_wanted = wanted.ravel()
    flat_wrong = wrong.ravel()
    for cells in chunks(got.size):
        a = flat_got[cells].astype(np.float64)
        b = flat_wanted[cells].astype(np.float64)
        error = abs(a - b) if is_float(wanted.dtype) else distance(flat_got[cells], flat_wanted[cells])
        if not np.isfinite(error).all():
            differs = flat_wrong[cells]
            has_nan = np.isnan(a) | np.isnan(b)
            nan_cells += int(np.count_nonzero(differs & has_nan))
            infinite_cells += int(np.count_nonzero(differs & ~has_nan & (np.isinf(a) | np.isinf(b))))
            a, b, error = (each[np.isfinite(error)] for each in (a, b, error))
        absolute = max(absolute, error.max(initial=0))
        relative = max(relative, np.max(error / abs(b), initial=0, where=b != 0))
        product, own, theirs = product + float(a @ b), own + float(b @ b), theirs + float(a @ a)
    cosine = product / np.sqrt(own) / np.sqrt(theirs)
    return Errors(
        max_absolute=absolute,
        max_relative=min(relative, float(np.finfo(float).max)),
        cosine=min(max(cosine, -1), 1) if np.isfinite(cosine) else None,
        cells=np.count_nonzero(wrong) + index_cells,
        nan_cells=nan_cells,
        infinite_cells=infinite_cells,
        index_cells=index_cells,
    )


def describe(wrong: Array, pooled: range) -> tuple[str, list[list[float]]]:
    """In words, and as a picture."""
    others = tuple(axis for axis in range(wrong.ndim) if axis not in pooled)
    shares = np.add.reduce(wrong, others, np.int32) / np.prod([wrong.shape[axis] for axis in others])
    count = np.count_nonzero(wrong)
    if count <= _MOST_NAMED:
        words = f"only {'the cell' if count == 1 else 'the cells'} at {listed(np.argwhere(wrong).tolist(), 'and')}"
    else:
        parts = [*filter(None, [_edges(shares > 0)]), *_some_planes(wrong, others)]
        words = f"only {', in '.join(parts)}" if parts else f"{100 * count / wrong.size:.3g}% of the cells, all over"
    return words, _binned(shares)


def _edges(wrong: Array) -> str | None:
    """Such as `the first and last row and column`, if nothing else differs."""
    middle = [size // 2 for size in wrong.shape]
    depths = []
    for axis, size in enumerate(wrong.shape):
        line = wrong[(*middle[:axis], slice(None), *middle[axis + 1 :])]
        depths.append((int(np.argmin(line)), int(np.argmin(line[::-1]))) if not line.all() else (size, 0))
    inside = wrong[tuple(slice(first, size - last) for (first, last), size in zip(depths, wrong.shape, strict=True))]
    if not inside.size or inside.any():
        return None
    nouns: dict[tuple[int, int], list[str]] = {}
    for axis, depth in enumerate(depths):
        if any(depth):
            nouns.setdefault(depth, []).append(_NOUNS[min(wrong.ndim - 1 - axis, 2)] + "s" * (max(depth) > 1))

    def ends(depth: tuple[int, int]) -> str:
        return " and ".join(
            word + f" {cells}" * (cells > 1) for word, cells in zip(("first", "last"), depth, strict=True) if cells
        )

    return listed([f"the {ends(depth)} {listed(names, 'and')}" for depth, names in nouns.items()], "and")


def _some_planes(wrong: Array, others: tuple[int, ...]) -> list[str]:
    found = []
    for axis, noun in zip(reversed(others), ("channel", "batch item"), strict=False):
        hit = np.flatnonzero(wrong.any(tuple(each for each in range(wrong.ndim) if each != axis)))
        if len(hit) < wrong.shape[axis] and len(hit) <= _MOST_NAMED:
            found.append(f"{noun}{'s' * (len(hit) > 1)} {listed(hit, 'and')}")
        elif len(hit) < wrong.shape[axis] and hit[-1] - hit[0] + 1 == len(hit):
            found.append(f"{noun}s {hit[0]} to {hit[-1]}")
    return found


def _binned(shares: Array) -> list[list[float]]:
    plane = np.atleast_2d(shares).reshape(-1, *np.atleast_2d(shares).shape[-2:]).mean(0)
    for axis, size in enumerate(plane.shape):
        starts = np.unique(np.arange(_BINS) * size // _BINS)
        plane = np.add.reduceat(plane, starts, axis) / np.expand_dims(np.diff(starts, append=size), 1 - axis)
    return [[float(f"{share:.2g}") for share in row] for row in plane.tolist()]
