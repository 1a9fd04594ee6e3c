"""An average's gradient: each input cell gets the sum of `gradient / divisor` over the windows that hold it."""

import math
from dataclasses import replace

import numpy as np

from poolserve.kernels.cpu.gradient.method import NUMPY_SECONDS, Method
from poolserve.kernels.cpu.gradient.spreading import SpreadSums, divisors
from poolserve.kernels.cpu.program import CALL_SECONDS, Program
from poolserve.kernels.dtypes import round_into
from poolserve.kernels.plan import Array, Axis, Divisor, Plan, Reduction


def average_gradient(plan: Plan) -> Method:
    """Return the quickest method for an average's gradient. A p-norm's sum, which has windows too, uses it as well."""
    if (divisor := _common_divisor(plan)) and all(map(_is_its_own_reverse, plan.axes)):
        return ReversedAverage(plan, divisor)
    spread = SpreadSums(plan)
    if spread.seconds < CALL_SECONDS + NUMPY_SECONDS * plan.input_size:
        return spread
    return min(spread, WindowedSums(plan), key=lambda way: way.seconds)


def _reversed(axis: Axis) -> tuple[range, int, Axis]:
    """Turn an axis's gradient into a pooling with stride 1 over the output's gradient.

    Return the windows that touch the input, how far apart to lay their gradients, and the axis that then sums,
    for each input cell, the windows that hold it.
    """
    if axis.adaptive:
        return range(axis.out), 1, Axis.spread(axis.out, axis.size)
    windows = axis.reaching
    size = max(len(windows) - 1, 0) * axis.stride + 1
    before = windows.start * axis.stride - axis.pad_before
    return windows, axis.stride, Axis(size, axis.size, axis.kernel, 1, axis.dilation, before + axis.extent - 1)


def _is_its_own_reverse(axis: Axis) -> bool:
    return axis.stride == 1 and not axis.adaptive and axis.out > 1 and axis.reaching == range(axis.out)


def _common_divisor(plan: Plan) -> int | None:
    """Return the divisor that all windows share, or None if they may have different ones."""
    if plan.norm or isinstance(plan.divisor, int):
        return None if plan.norm else int(plan.divisor)
    for axis in plan.axes:
        before, after = (0, axis.pad_after) if plan.divisor is Divisor.PADDED else (axis.pad_before, 0)
        if before or axis.past_end > after:
            return None
    return math.prod(axis.kernel for axis in plan.axes)


class ReversedAverage(Method):
    """With stride 1 and one divisor, the gradient is just an average with other padding."""

    def __init__(self, plan: Plan, divisor: int) -> None:
        axes = tuple(_reversed(axis)[2] for axis in plan.axes)
        self._program = Program(replace(plan, divisor=divisor, through_float16=False).with_axes(plan.outer, axes))
        self.routines = self._program.routines
        self.seconds = self._program.seconds
        self.scratch_bytes = self._program.scratch_bytes

    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        self._program.fill(gradient, result, None, 0, 1)


class WindowedSums(Method):
    """For any windows: the divided gradient, with zeros between, is pooled with stride 1 by the forward kernels."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._windows, self._steps, axes = zip(*map(_reversed, plan.axes), strict=True)
        dtype = np.promote_types(plan.dtype, np.float32)
        summing = replace(plan, reduction=Reduction.AVG, dtype=dtype, divisor=1, norm=None, through_float16=False)
        self._summing = summing.with_axes(plan.outer, axes)
        self._program = Program(self._summing)
        self.routines = self._program.routines
        self.seconds = self._program.seconds + NUMPY_SECONDS * (plan.output_size + self._summing.input_size / 2)
        tensors = (self._summing.input_size + self._plan.input_size) * self._summing.dtype.itemsize
        counting = 48 * sum(map(len, self._windows)) + 16 * math.prod(map(len, self._windows))  # the divisors
        self.scratch_bytes = tensors + max(counting, self._program.scratch_bytes)

    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        plan = self._plan
        dtype = self._summing.dtype
        spaced = np.zeros(self._summing.input_shape, dtype)
        counting = tuple(slice(windows.start, windows.stop) for windows in self._windows)
        if all(self._windows):
            gradient = gradient[: plan.output_size].reshape(plan.output_shape)[:, *counting]
            places = spaced[:, *(slice(None, None, step) for step in self._steps)]
            with np.errstate(all="ignore"):
                np.divide(gradient, divisors(plan, self._windows, dtype), places, dtype=dtype)
        sums = result if result.dtype == dtype else np.empty(result.size, dtype)
        self._program.fill(spaced.ravel(), sums, None, 0, 1)
        if sums is not result:
            with np.errstate(all="ignore"):
                round_into(result, sums)
