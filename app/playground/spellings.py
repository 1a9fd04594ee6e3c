"""Ways to write a layer in another operator's parameters, from the same windows down to merely similar ones.

Translation gives only what computes the same values, in as many steps as that takes. A form holds one call, and going
from a maximum to an average should keep its windows too.
"""

from collections.abc import Iterator, Sequence

from poolserve.kernels.plan import Axis, Divisor, Reduction
from poolserve.porting.translation.calls import spelled
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review

_USUAL_POWER = 2


def reduction_of(review: Review) -> Reduction:
    reduction: Reduction = review.operator.options(review.x).get("reduction", review.operator.reductions[0])
    return reduction


def spellings(source: Review, axes: Sequence[Axis], target: type[Operator], channels_last: bool) -> Iterator[Json]:
    """`axes` are the source's, made as many as the target pools."""
    options, own = source.operator.options(source.x), reduction_of(source)
    reduction = own if own in target.reductions else target.reductions[0]
    power = options["norm"].power if "norm" in options else _USUAL_POWER
    indexing = options.get("indexing") if own is Reduction.MAX else None
    divisors = dict.fromkeys([options.get("divisor", Divisor.PADDED), Divisor.REAL, Divisor.PADDED])
    rounding = getattr(source.x.windows[0], "rounding", None)
    roundings = list(target.roundings)
    if any(axis.out != 1 for axis in axes):  # where an operator can slide too, its way without a kernel is global
        roundings = [each for each in roundings if each is not None] or roundings
    for each in sorted(roundings, key=lambda each: each is not rounding):
        for windows in _windows(axes, each):
            for divisor in divisors:
                yield spelled(target, WindowSpec(reduction, windows, channels_last, divisor, power, indexing))


def _windows(axes: Sequence[Axis], rounding: Rounding | None) -> Iterator[Sequence[Sliding | Adaptive]]:
    if rounding is None:
        yield [Adaptive(axis.out) for axis in axes]
        return
    given = [_sliding(axis)._replace(rounding=rounding) for axis in axes]
    for windows in (given, [window._replace(dilation=1) for window in given]):
        if rounding not in SAME:
            yield windows
            yield [_padded_to_reach(window, axis) for window, axis in zip(windows, axes, strict=True)]
        yield [window._replace(before=0, after=0) for window in windows]


def _sliding(axis: Axis) -> Sliding:
    if not axis.adaptive:
        return Sliding(axis.kernel, axis.stride, axis.dilation, axis.pad_before, axis.pad_after)
    out = min(max(axis.out, 1), axis.size)
    stride = axis.size // out
    return Sliding(axis.size - (out - 1) * stride, stride)


def _padded_to_reach(window: Sliding, axis: Axis) -> Sliding:
    """With padding in place of a last window's overhang."""
    return window._replace(after=max((axis.out - 1) * window.stride + window.extent - window.before - axis.size, 0))
