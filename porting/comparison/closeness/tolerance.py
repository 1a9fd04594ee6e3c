"""How far rounding can move a right output, in the framework whose layer was meant."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from poolserve.kernels.dtypes import DType, float_limits, ignoring_float_errors, is_float
from poolserve.kernels.plan import Array
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.targets import low_precision_of

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
USUAL_TERMS = 4096  # in a window of up to so many cells, a float32 output that is 0.1% off must fail

_MOST_USUAL_SHARE = 0.0009  # just under that 0.1%
_MOST_SHARE = 0.1  # whatever the window, an output that is further off is not right
_LONGEST_OWN_SUM = 256  # additions in a row that poolserve makes in float32
_SPARE_EPSILONS = 4  # for the steps beside the additions, such as the division
_MOST_NARROW_EPSILONS = 12  # what a 16-bit sum of 8x8 cells loses; longer ones soon go plainly wrong
_MOST_CANCELLING_EPSILONS = 4


class Tolerance(NamedTuple):
    """The caller's own `rtol` and `atol` or, if both are None, the dtypes from which a default follows."""

    dtype: DType  # of the layer
    sum_dtype: DType
    step_dtype: DType  # to which a norm's powers, their mean and its root are rounded
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, operator: type[Operator], dtype: DType, rtol: float | None, atol: float | None) -> "Tolerance":
        """Return the tolerance for a layer, with more room if its framework computes it in low precision."""
        low_precision = low_precision_of(operator)
        sum_dtype = FLOAT32
        if dtype == FLOAT64 and operator not in low_precision.sum_in_float32:
            sum_dtype = FLOAT64
        step_dtype = sum_dtype
        if is_float(dtype) and dtype.itemsize == 2:
            if operator in low_precision.sum_in_16_bits:
                sum_dtype = dtype
            if operator in low_precision.round_each_step:
                step_dtype = dtype
        return cls(dtype, sum_dtype, step_dtype, rtol, atol)

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def given_allowance(self, size: Array) -> Array:
        """Return the error that the caller allows in values of these sizes."""
        return (self.atol or 0) + (self.rtol or 0) * size


class NormError(NamedTuple):
    """What rounding can do to a p-norm."""

    of_sum: float  # a share of the sum of the absolute powers
    of_root: float  # a share of the norm, if no powers cancel
    drift: float  # a further share for each unit of the norm's logarithm, as the exponents are rounded too
    underflow: float  # the norm whose sum of powers can be lost below the dtype's range
    near_underflow: float  # the norm from which on that loss is more than the rounding


@lru_cache(1024)
def sum_error(term_count: int, dtype: DType) -> float:
    """Return the most that any order of adding can move a sum, as a share of its absolute terms.

    Each addition, theirs or ours, may lose half an epsilon. On a flat image those losses all go one way, so they do not
    cancel. For 3x3 cells in float32, that is 4 + (9 + 9) / 2 = 13 epsilons.
    """
    if dtype.itemsize == 2:
        return _narrow_sum_error(term_count, dtype, _MOST_NARROW_EPSILONS)
    additions = term_count + min(term_count, _LONGEST_OWN_SUM)
    return min((_SPARE_EPSILONS + additions / 2) * _epsilon(dtype), _MOST_SHARE)


def cancelling_error(term_count: int, dtype: DType) -> float:
    """Return `sum_error` for terms of both signs. In 16 bits it must be less, or it would pass zeros for noise."""
    if dtype.itemsize == 2:
        return _narrow_sum_error(term_count, dtype, _MOST_CANCELLING_EPSILONS)
    return sum_error(term_count, dtype)


@lru_cache(1024)
@ignoring_float_errors()
def norm_error(term_count: int, power: float, sum_dtype: DType, step_dtype: DType) -> NormError:
    """Bound the error of a norm with a finite power."""
    epsilon = _epsilon(step_dtype)
    of_sum = sum_error(term_count, sum_dtype) + 2 * epsilon
    of_root = min(of_sum / abs(power), _MOST_SHARE)
    if step_dtype.itemsize == 2:
        drift = _rounding_share(power, step_dtype) + _rounding_share(1 / power, step_dtype)
    else:
        drift = epsilon
        of_root = min(of_root, _MOST_USUAL_SHARE * max(term_count / USUAL_TERMS, 1))
    lost = np.float64(term_count * float(float_limits(step_dtype).smallest_subnormal))
    return NormError(
        of_sum=min(of_sum, of_root * abs(power)),
        of_root=of_root + epsilon,
        drift=drift if math.isfinite(drift) else 0,
        underflow=float(lost ** (1 / power)),
        near_underflow=float((lost / epsilon) ** (1 / power)),
    )


def last_place(size: Array, dtype: DType) -> Array:
    """Return the step between neighbouring values of the dtype, at each size. In float16 it is 2 at 3000."""
    limits = float_limits(dtype)
    _, exponents = np.frexp(size)
    steps: Array = np.ldexp(size.dtype.type(limits.eps), exponents - 1)
    steps[size == 0] = 0
    np.maximum(steps, size.dtype.type(limits.smallest_subnormal), out=steps)
    return steps


def _narrow_sum_error(term_count: int, dtype: DType, most_epsilons: int) -> float:
    return min(term_count / 2, most_epsilons) * _epsilon(dtype) + sum_error(term_count, FLOAT32)


def _rounding_share(value: float, dtype: DType) -> float:
    """Return the share of a value that is lost when it is rounded to a dtype."""
    return abs(float(dtype.type(value)) / value - 1)


def _epsilon(dtype: DType) -> float:
    return float(float_limits(dtype).eps)
