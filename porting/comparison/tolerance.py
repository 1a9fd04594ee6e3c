"""How far rounding can move a right output, in the framework whose layer was meant."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from poolserve.kernels.dtypes import DType, float_limits, ignoring_float_errors, is_float
from poolserve.kernels.plan import Array

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
USUAL_TAPS = 4096  # up to so many cells, a float32 output that is 0.1% off must fail

_MOST_USUAL_SHARE = 0.0009
_MOST_SHARE = 0.1  # whatever the window, an output that is further off is not right
_LONGEST_OWN_SUM = 256  # additions in a row that poolserve makes in float32
_MOST_NARROW_EPSILONS = 12  # what a 16-bit sum of 8x8 cells loses; longer ones soon go plainly wrong
_MOST_CANCELLING_EPSILONS = 4

# The operators whose CPU builds compute in less than the others do, by how their names start.
_SUM_IN_16_BITS = (
    "tf.nn.avg_pool",
    "keras.layers.Average",
    "keras.layers.AdaptiveAverage",
    "torch.nn.AdaptiveAvgPool3d",
)
_SUM_IN_FLOAT32 = ("mindspore.nn.AvgPool", "mindspore.nn.LPPool")
_ROUND_EACH_STEP = ("torch.nn.LPPool", "mindspore.nn.LPPool")


class Tolerance(NamedTuple):
    """The caller's own `rtol` and `atol` or, if both are None, the dtypes from which a default follows."""

    dtype: DType  # of the layer
    sum_dtype: DType
    step_dtype: DType  # to which a norm's powers, their mean and its root are rounded
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, operator: str, dtype: DType, rtol: float | None, atol: float | None) -> "Tolerance":
        sum_dtype = FLOAT32
        if dtype == FLOAT64 and not operator.startswith(_SUM_IN_FLOAT32):
            sum_dtype = FLOAT64
        step_dtype = sum_dtype
        if is_float(dtype) and dtype.itemsize == 2:
            if operator.startswith(_SUM_IN_16_BITS):
                sum_dtype = dtype
            if operator.startswith(_ROUND_EACH_STEP):
                step_dtype = dtype
        return cls(dtype, sum_dtype, step_dtype, rtol, atol)

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None


class NormError(NamedTuple):
    """What rounding can do to a p-norm."""

    of_sum: float  # a share of the sum of the absolute powers
    of_root: float  # a share of the norm, if no powers cancel
    drift: float  # a further share for each unit of the norm's logarithm, as the exponents are rounded too
    underflow: float  # the norm whose sum of powers can be lost below the dtype's range
    near_underflow: float  # the norm from which on that loss is more than the rounding


@lru_cache(1024)
def sum_error(taps: int, dtype: DType) -> float:
    """Return the most that any order of adding can move a sum, as a share of its absolute terms.

    Each addition may lose half an epsilon. On a flat image those losses all go one way, so they do not cancel.
    """
    if dtype.itemsize == 2:
        return min(taps / 2, _MOST_NARROW_EPSILONS) * _epsilon(dtype) + sum_error(taps, FLOAT32)
    additions = taps + min(taps, _LONGEST_OWN_SUM)
    return min((4 + additions / 2) * _epsilon(dtype), _MOST_SHARE)


def cancelling_error(taps: int, dtype: DType) -> float:
    """Return `sum_error` for terms of both signs. In 16 bits it must be less, or it would pass zeros for noise."""
    if dtype.itemsize == 2:
        return min(taps / 2, _MOST_CANCELLING_EPSILONS) * _epsilon(dtype) + sum_error(taps, FLOAT32)
    return sum_error(taps, dtype)


@lru_cache(1024)
@ignoring_float_errors()
def norm_error(taps: int, power: float, sum_dtype: DType, step_dtype: DType) -> NormError:
    """Bound the error of a norm with a finite power."""
    step = _epsilon(step_dtype)
    of_sum = sum_error(taps, sum_dtype) + 2 * step
    of_root = min(of_sum / abs(power), _MOST_SHARE)
    if step_dtype.itemsize > 2:
        of_root = min(of_root, _MOST_USUAL_SHARE * max(taps / USUAL_TAPS, 1))
    drift = step
    if step_dtype.itemsize == 2:
        drift = sum(abs(float(step_dtype.type(exponent)) / exponent - 1) for exponent in (power, 1 / power))
    lost = np.float64(taps * float(float_limits(step_dtype).smallest_subnormal))
    return NormError(
        of_sum=min(of_sum, of_root * abs(power)),
        of_root=of_root + step,
        drift=drift if math.isfinite(drift) else 0,
        underflow=float(lost ** (1 / power)),
        near_underflow=float((lost / step) ** (1 / power)),
    )


def last_place(size: Array, dtype: DType) -> Array:
    """Return the step between neighbouring values of the dtype, at each size."""
    limits = float_limits(dtype)
    steps = np.ldexp(size.dtype.type(limits.eps), np.frexp(size)[1] - 1)
    steps[size == 0] = 0
    return np.maximum(steps, size.dtype.type(limits.smallest_subnormal), out=steps)  # type: ignore[no-any-return]


def _epsilon(dtype: DType) -> float:
    return float(float_limits(dtype).eps)
