"""What a vector holds for each reduction and dtype, and which of those lanes a plan gets."""

import math

import numpy as np

from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.indices import IndexedMaximum
from poolserve.kernels.cpu.lanes.maxima import FloatMaximum, Magnitude, Maximum
from poolserve.kernels.cpu.lanes.sums import LongSum, PowerSum, SmallPowerSum, Sum
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Norm, Plan, Reduction


def lanes_for(plan: Plan) -> Lanes:
    match plan.reduction, plan.norm:
        case Reduction.MAX, None if plan.indexing is None:
            return maximum_for(plan.dtype)
        case Reduction.MAX, None:
            return IndexedMaximum.of(plan)
        case Reduction.AVG, None:
            return PowerSum(plan.dtype) if plan.through_float16 else Sum(plan.dtype)
        case Reduction.LP, Norm(power) if math.isinf(power):
            return Magnitude(plan.dtype)
        case Reduction.LP, Norm(power):
            return SmallPowerSum(plan.dtype) if power in SmallPowerSum.powers else PowerSum(plan.dtype)
    raise ValueError(f"no lanes compute the reduction {plan.reduction!r} with the norm {plan.norm}")


def maximum_for(dtype: DType) -> Lanes:
    is_native = dtype in (np.float32, np.float64) and (target.AVX512 or target.AVX2 or target.NEON)
    return FloatMaximum(dtype) if is_native else Maximum(dtype)


def long_sum_for(dtype: DType) -> Lanes:
    """Return lanes that add in float64. 16-bit floats need them so seldom that they use the slower `PowerSum`."""
    return LongSum(dtype) if dtype == np.float32 else PowerSum(dtype)
