"""Inputs whose sizes may vary, and real shapes to stand in for them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from poolserve.kernels.plan import Shape
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.operator.geometry import Sliding, Windows
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review

USUAL = 64
LARGEST = 2**16  # three such axes still fit in a tensor


def review_of(
    model: type[Operator], params: Mapping[str, Any], x: TensorSpec | None, strict: bool, as_source: bool = False
) -> Review:
    """With sizes that vary replaced by ones that suit the call, if any do."""
    if x is None:
        return Review(model, params, advice=True, strict=strict)
    options = {"advice": True, "strict": strict, "as_source": as_source}
    found = (Review(model, params, shape, x.dtype, **options) for shape in _stand_ins(params, x))
    first = next(found)
    return next((review for review in found if not review.violations), first) if first.violations else first


def output_shape(review: Review, x: TensorSpec) -> list[int | str | None]:
    """An axis that is left alone keeps its name. One that is pooled is null, if its output depends on its size."""
    dims, shape = review.x.dims, [None if size == -1 else size for size in x.shape]
    pooled = [
        None if varies(shape[dim]) and getattr(window, "out", None) is None else axis.out
        for dim, window, axis in zip(dims, review.x.windows, review.x.axes, strict=True)
    ]
    return [*shape[: dims.start], *pooled * review.operator.keeps_pooled_axes(), *shape[dims.stop :]]


def least_size(window: Windows) -> int:
    """The smallest that has a window."""
    return window.extent - window.room(0) if isinstance(window, Sliding) and window.lower(1).out < 1 else 1


def _stand_ins(params: Mapping[str, Any], x: TensorSpec) -> Iterator[Shape]:
    """The first axis is 1, if it can be. Other sizes are multiples of the parameters, as some operators need."""
    if not any(map(varies, x.shape)):
        return iter([tuple(int(size or 0) for size in x.shape)])
    numbers = [each for value in params.values() for each in (value if isinstance(value, list | tuple) else [value])]
    common = math.lcm(*(each for each in numbers[:USUAL] if type(each) is int and 0 < each <= LARGEST))
    candidates = [min(common * math.ceil(USUAL / common), LARGEST), LARGEST, min(common, USUAL), 1]
    pairs = [(first, other) for first in (1, candidates[0]) for other in candidates]
    shapes = ([other if axis else first for axis in range(len(x.shape))] for first, other in pairs)
    filled = (
        tuple(new if varies(old) else int(old or 0) for old, new in zip(x.shape, each, strict=True)) for each in shapes
    )
    return iter(dict.fromkeys(filled))


def dims_text(dims: Sequence[int | str | None] | None) -> str:
    return "of any shape" if dims is None else "x".join("?" if size in (None, -1) else str(size) for size in dims)
