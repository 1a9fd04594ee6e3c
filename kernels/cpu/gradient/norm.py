"""A p-norm's gradient, by the chain rule around an average's or a maximum's."""

import math
from dataclasses import replace

import numpy as np

from poolserve.kernels.cpu.gradient.average import average_gradient
from poolserve.kernels.cpu.gradient.maximum import MaximumGradient
from poolserve.kernels.cpu.gradient.method import NUMPY_SECONDS, Method
from poolserve.kernels.cpu.program import Program
from poolserve.kernels.dtypes import ignoring_float_errors, round_into
from poolserve.kernels.plan import Array, Plan, Reduction

POWER_PASSES = 20  # a general power takes as long as this many of NumPy's plain passes


def norm_gradient(plan: Plan) -> Method:
    assert plan.norm
    return (MagnitudeGradient if math.isinf(plan.norm.power) else PowerGradient)(plan)


def _sign(x: Array) -> Array:
    """Return -1, 0 or 1 for each cell. As in torch, the sign of NaN is 0."""
    return (x > 0).view(np.int8) - (x < 0).view(np.int8)


class PowerGradient(Method):
    """`x ** (p - 1)` times the sum of `gradient * y ** (1 - p)`, in float64. As in torch, a norm of 0 gives 0."""

    def __init__(self, plan: Plan) -> None:
        assert plan.norm
        self._plan = replace(plan, dtype=np.dtype(np.float64))
        self._norm = plan.norm
        self._forward = Program(self._plan)
        self._sums = average_gradient(self._plan)
        self.routines = [*self._forward.routines, *self._sums.routines]
        passes = 4
        if plan.norm.power not in (1, 2):
            passes += POWER_PASSES
        self.seconds = self._forward.seconds + self._sums.seconds
        self.seconds += passes * NUMPY_SECONDS * (plan.input_size + plan.output_size)
        tensors = 48 * plan.input_size + 10 * plan.output_size
        self.scratch_bytes = tensors + max(self._forward.scratch_bytes, self._sums.scratch_bytes)

    @ignoring_float_errors()
    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        power = self._norm.power
        x = x[: result.size].astype(np.float64)
        y = np.empty(self._plan.output_size)
        sums = np.empty(x.size)
        self._forward.fill(x, y, None, 0, 1)
        is_zero = y == 0
        y **= 1 - power
        y *= gradient[: y.size]
        y[is_zero] = 0
        self._sums.fill(y, x, sums)
        if self._norm.absolute:
            sums *= _sign(x)
            np.abs(x, out=x)
        if power not in (1, 2):
            x **= power - 1
        if power != 1:
            sums *= x
        round_into(result, sums)


class MagnitudeGradient(Method):
    """The gradient of a norm with an infinite power, which is the largest or the smallest `abs(x)`."""

    def __init__(self, plan: Plan) -> None:
        assert plan.norm
        self._is_smallest = plan.norm.power < 0
        self._maximum = maximum = MaximumGradient(replace(plan, reduction=Reduction.MAX, norm=None))
        self.routines = maximum.routines
        self.seconds = maximum.seconds + 4 * NUMPY_SECONDS * plan.input_size
        self.scratch_bytes = maximum.scratch_bytes + plan.input_size * (plan.dtype.itemsize + 3)

    @ignoring_float_errors()
    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        sizes = abs(x := x[: result.size])
        self._maximum.fill(gradient, np.negative(sizes, out=sizes) if self._is_smallest else sizes, result)
        result *= _sign(x)
