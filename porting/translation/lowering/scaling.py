"""Put a strategy's divisors right: by a constant, by each window's count, or by what the same steps make of ones."""

from fractions import Fraction

from poolserve.core.layers.canonical import CountedPadding
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.steps import is_idle, simplify_steps
from poolserve.porting.translation.lowering import rewrites
from poolserve.porting.translation.lowering.toolkit import Lowering, Strategy, Toolkit
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec
from poolserve.schemas.messages.steps import AdaptiveWindows, ClippedWindows, OnesStep, PowerStep, ScaleStep, Step
from poolserve.schemas.operator.geometry import Sliding

Counts = dict[int, ClippedWindows | AdaptiveWindows]  # by axis, the windows whose counts are to be divided by


def lower_and_scale(strategy: Strategy, toolkit: Toolkit, spec: PoolingSpec, factor: Fraction) -> Lowering | None:
    """Return a strategy's steps, and after them those that make the result the spec's times `factor`."""
    if lowering := strategy(toolkit, spec):
        return _scaled(lowering, spec, factor, counts={})
    uneven = {dim: axis for dim, axis in spec.pooled.items() if not axis.has_constant_weight}
    if not uneven:
        return None
    if any(axis.varies for axis in uneven.values()):
        return _divided_by_ones(strategy, toolkit, spec, factor)
    return _divided_by_counts(strategy, toolkit, spec, factor, uneven)


def _scaled(lowering: Lowering, spec: PoolingSpec, factor: Fraction, counts: Counts) -> Lowering:
    scale = ScaleStep(scale=(lowering.factor * factor).as_integer_ratio(), counts=counts)
    scaling: list[Step]
    if is_idle(scale):
        scaling = []
    elif spec.reduction is Reduction.LP:  # it is the sum under the root that is scaled
        scaling = [PowerStep(power=(spec.power, 1)), scale, PowerStep(power=(1, spec.power))]
    else:
        scaling = [scale]
    return Lowering((*lowering.steps, *scaling), calls=lowering.calls)


def _divided_by_counts(
    strategy: Strategy, toolkit: Toolkit, spec: PoolingSpec, factor: Fraction, uneven: dict[int, PooledAxis]
) -> Lowering | None:
    """Sum, and divide by a table of the windows' counts, which needs fixed sizes.

    On 4 cells, a kernel of 3 with a pad of (1, 1) that does not count has the counts 2, 3, 3 and 2.
    """
    sums = strategy(toolkit, spec.with_axes({dim: axis.without_divisor() for dim, axis in uneven.items()}))
    if not sums:
        return None
    return _scaled(sums, spec, factor, {dim: _counted_windows(axis) for dim, axis in uneven.items()})


def _counted_windows(axis: PooledAxis) -> ClippedWindows | AdaptiveWindows:
    """Return an axis's windows as they lie on the cells that count: the real ones and any counted padding."""
    window = axis.canonical
    if not isinstance(window, Sliding):
        return AdaptiveWindows(size=axis.size, windows=axis.lowered.out)
    counted = axis.weight
    assert isinstance(counted, CountedPadding)
    return ClippedWindows(
        kernel=window.kernel,
        stride=window.stride,
        dilation=window.dilation,
        size=counted.before + axis.size + counted.after,
        windows=axis.lowered.out,
        before=window.before - counted.before,
    )


def _divided_by_ones(strategy: Strategy, toolkit: Toolkit, spec: PoolingSpec, factor: Fraction) -> Lowering | None:
    """Average with any constant weight, and divide by the same average of ones, which holds at any size.

    A window of the cells 4 and 8 and one of padding gives 12 / 3. For ones it gives 2 / 3, and the quotient is 6.
    """
    if spec.reduction is Reduction.LP:
        return None
    padded = rewrites.pad_counted_cells(spec)
    if padded.rest.can_have_empty_window:
        return None  # that would give 0 / 0
    axes = padded.rest.pooled
    # Any constant weight cancels, and this one lets a target use its plainest average.
    plain_axes = {dim: PooledAxis(axis.canonical, axis.sizes, Divisor.PADDED) for dim, axis in axes.items()}
    plain = padded.rest.with_axes(plain_axes)
    if not plain.has_constant_weight:
        return None
    averages = strategy(toolkit, plain)
    if not averages:
        return None
    for axis in axes.values():
        if axis.is_whole and isinstance(axis.weight, int):  # its counted padding was not added
            factor *= Fraction(axis.size, axis.weight)
    steps = simplify_steps(averages.steps)
    divide = OnesStep(divide_by_ones=len(steps), pooled_axes=list(spec.pooled))
    return _scaled(Lowering((padded.pad, *steps, divide), calls=averages.calls), spec, factor, counts={})
