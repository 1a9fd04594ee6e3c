"""Which cells of an observed output differ from a variant's by more than rounding can explain."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from poolserve.app.core.comparison.variants import NARROW, LayerVariant, evaluate, rounded
from poolserve.kernels.dtypes import DType, float_limits, is_float
from poolserve.kernels.plan import Array, Axis, Reduction
from poolserve.schemas.comparison import Observation


@np.errstate(all="ignore")
def differing(
    variant: LayerVariant,
    got: Array,
    wanted: Array,
    observation: Observation,
    dtype: DType,
    magnitude: Callable[[], Array],
) -> Array:
    """`dtype` is the layer's. `magnitude` pools the absolute values, which bounds a sum's rounding."""
    wrong: Array = got != wanted
    if not wrong.any():
        return wrong
    wrong &= (got == got) | (wanted == wanted)
    is_given = observation.rtol is not None or observation.atol is not None
    is_narrow = variant.narrow is not None and variant.narrow[1] != "input"
    if not (is_given or variant.sums or is_narrow):
        return wrong
    common = np.result_type(np.promote_types(got.dtype, np.float32), np.promote_types(wanted.dtype, np.float32))
    error, size = abs(got.astype(common, copy=False) - wanted), abs(wanted.astype(common, copy=False))
    # NaN and infinities must be equal, so no tolerance may be made of them.
    size[~np.isfinite(size)] = 0
    if is_given:
        wrong &= ~(error <= (observation.atol or 0) + (observation.rtol or 0) * size)
    allowed, order = size * 0, _order_error(variant, dtype) * (not is_given or is_narrow)
    if variant.narrow and is_narrow:
        allowed = _last_place(size, NARROW[variant.narrow[0]]) * (1 if variant.narrow[1] == "sum" else 0.5)
        is_held = rounded(got, variant.narrow[0]) == got
        wrong &= got != rounded(wanted, variant.narrow[0])  # which may overflow
    elif variant.sums and is_float(dtype) and not is_given:
        allowed = _last_place(size, dtype)
    within = error <= allowed + order * size
    if order and (wrong & ~within).any():
        within = error <= allowed + order * np.fmax(size, abs(magnitude()))
    return wrong & ~(within & is_held if is_narrow else within)  # type: ignore[no-any-return]


def _last_place(size: Array, dtype: DType) -> Array:
    """The step between neighbouring values of the dtype, at each size."""
    limits = float_limits(dtype)
    steps = np.ldexp(size.dtype.type(limits.eps), np.frexp(size)[1] - 1)
    return np.maximum(steps * (size > 0), size.dtype.type(limits.smallest_subnormal))  # type: ignore[no-any-return]


def _order_error(variant: LayerVariant, dtype: DType) -> float:
    """How far the order of a sum can move it, as a share of its terms. Nobody sums in less than float32 by right."""
    if not variant.sums:
        return 0
    return (4 + 2 * math.sqrt(_taps(variant))) * float(np.finfo(np.float64 if dtype == np.float64 else np.float32).eps)


def magnitude_of(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Callable[[], Array]:
    return lambda: np.nan_to_num(evaluate(replace(variant, narrow=None), abs(x), axes), posinf=0)


def largest_magnitude(variant: LayerVariant, x: Array) -> Callable[[], Array]:
    """A bound on that for all windows, which costs less for a few cells."""
    is_mean = variant.reduction is Reduction.AVG and not isinstance(variant.divisor, int)
    return lambda: np.max(abs(x), initial=0, where=np.isfinite(x)) * np.float64(1 if is_mean else _taps(variant))


def _taps(variant: LayerVariant) -> int:
    return math.prod(axis.most_taps for axis in variant.axes)
