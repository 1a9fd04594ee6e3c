"""Inputs whose sizes may vary, and the real shapes that stand in for them while rules are checked."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from poolserve.kernels.plan import Shape
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.operator.geometry import Sliding, Windows
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review

Sizes = Sequence[int | str | None]  # a size that varies is None, -1 or a name

LARGEST = 2**16  # of the sizes that stand in; three such axes still fit in a tensor
_USUAL = 64
_MOST_NUMBERS = 64  # parameters are not checked yet, so they may be lists of any length


def review_of(
    model: type[Operator], params: Mapping[str, Any], x: TensorSpec | None, strict: bool, as_source: bool = False
) -> Review:
    """Check a call against its operator's rules. Sizes that vary are replaced by ones that suit the call, if any do."""
    if x is None:
        return Review(model, params, advice=True, strict=strict)
    failed = []
    for shape in _stand_in_shapes(params, x.shape):
        review = Review(model, params, shape, x.dtype, advice=True, strict=strict, as_source=as_source)
        if not review.violations:
            return review
        failed.append(review)
    return failed[0]


def review_at_any_size(model: type[Operator], params: Mapping[str, Any]) -> Review:
    """Check a call for a batched input of the operator's usual rank and dtype, all of whose sizes vary."""
    ndim = model.rank + 2 if model.rank else len(model.example.shape)
    return review_of(model, params, TensorSpec(shape=[None] * ndim, dtype=model.example.dtype), strict=True)


def _stand_in_shapes(params: Mapping[str, Any], sizes: Sizes) -> list[Shape]:
    """Return the real shapes to try for these sizes, the most ordinary first.

    Some operators need sizes that are multiples of their parameters. For `[None, 3, None]` and a kernel of 5, the
    shapes start with (1, 3, 65), (1, 3, 65536), (1, 3, 5) and (1, 3, 1).
    """
    if not any(map(varies, sizes)):
        return [tuple(int(size or 0) for size in sizes)]
    multiple = _common_multiple(params)
    usual = min(multiple * math.ceil(_USUAL / multiple), LARGEST)
    shapes = []
    for first_size in (1, usual):
        for other_size in (usual, LARGEST, min(multiple, _USUAL), 1):
            shape = _filled(sizes, first_size, other_size)
            if shape not in shapes:
                shapes.append(shape)
    return shapes


def _common_multiple(params: Mapping[str, Any]) -> int:
    """Return the least common multiple of the positive integers among the parameters."""
    values: list[Any] = []
    for value in params.values():
        if isinstance(value, list | tuple):
            values.extend(value)
        else:
            values.append(value)
    integers = [value for value in values[:_MOST_NUMBERS] if type(value) is int and 0 < value <= LARGEST]
    return math.lcm(*integers)


def _filled(sizes: Sizes, first_size: int, other_size: int) -> Shape:
    """Replace the sizes that vary: that of the first axis by one number, and all others by another."""
    shape = []
    for axis, size in enumerate(sizes):
        if not varies(size):
            shape.append(int(size or 0))
        elif axis == 0:
            shape.append(first_size)
        else:
            shape.append(other_size)
    return tuple(shape)


def output_shape(review: Review, x: TensorSpec) -> list[int | str | None]:
    """Return the shape of a valid call's output, with None for a pooled size that depends on one that varies.

    An axis that is not pooled keeps its name: halving `["N", 3, "H", 8]` gives `["N", 3, None, 4]`.
    """
    sizes = [None if size == -1 else size for size in x.shape]
    dims = review.x.dims
    pooled: list[int | None] = []
    if review.operator.keeps_pooled_axes():
        for dim, window, axis in zip(dims, review.x.windows, review.x.axes, strict=True):
            depends_on_input = isinstance(window, Sliding) or window.out is None
            if depends_on_input and varies(sizes[dim]):
                pooled.append(None)
            else:
                pooled.append(axis.out)
    return [*sizes[: dims.start], *pooled, *sizes[dims.stop :]]


def least_size(window: Windows) -> int:
    """Return the smallest size of an axis that has a window. For a kernel of 5 with 1 pad at each end, it is 3."""
    if isinstance(window, Sliding) and window.lower(1).out < 1:
        return window.extent - window.room(0)
    return 1


def dims_text(dims: Sizes | None) -> str:
    """Return a shape for a message, such as `Nx3x?x224`."""
    if dims is None:
        return "of any shape"
    return "x".join("?" if size in (None, -1) else str(size) for size in dims)
