"""A maximum's gradient: a kernel that finds the winners' offsets, and then a scatter that adds."""

import functools
import math
from dataclasses import replace

import numpy as np

from poolserve.kernels.cpu.geometry import may_be_empty
from poolserve.kernels.cpu.gradient.method import Method
from poolserve.kernels.cpu.gradient.tables import MOST_CHAIN, planes_at_once
from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.cpu.lanes.indices import Winner
from poolserve.kernels.cpu.lanes.sums import Total
from poolserve.kernels.cpu.loops import entry, scatter
from poolserve.kernels.cpu.program import Program
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Axis, Plan, Slot

FAR_APART = 250
SECONDS_PER_WINDOW = 0.45e-9
SECONDS_PER_CELL = 0.03e-9


def sums_for(dtype: DType, is_long: bool) -> Total:
    return Total(dtype, 8 if is_long and dtype == np.float32 else 4)


@functools.cache
def scatter_routine(lanes: Total, offset: DType) -> Routine:
    example = scatter.Scattering(1, 1, 1, 1, 1, True, 1), (np.empty(0, offset), entry.NOTHING)
    return entry.routine(f"scatter-{offset}", scatter.loop, lanes, lambda: example)


def _lead(axis: Axis) -> int:
    """Return how far the end of any window `o` can lie past cell `o * size / out`."""
    if axis.adaptive:
        return axis.most_taps + 1
    drift = (axis.out - 1) * axis.stride - (axis.out - 1) * axis.size // axis.out
    return min(max(axis.extent - axis.pad_before + max(drift, 0), 1), axis.size)


class MaximumGradient(Method):
    def __init__(self, plan: Plan) -> None:
        winner = Winner.of(plan)
        self._finder = Program(replace(plan, indexing=None, empty_maximum=None), lanes=winner)
        self._offsets = Slot((plan.output_size,), winner.offset)
        self._has_empty_windows = any(map(may_be_empty, plan.axes))

        sharing = math.prod(axis.most_windows for axis in plan.axes)
        is_long = sharing > MOST_CHAIN
        is_unique = sharing == 1 and not self._has_empty_windows
        self._lanes = lanes = sums_for(plan.dtype, is_long)
        reads = plan.output_size // plan.outer
        writes = plan.input_size // plan.outer
        at_once = planes_at_once(plan) if lanes.is_widened else plan.outer
        apart = max(min(at_once * reads // scatter.RUN, FAR_APART), 1) if is_long else 1
        lead = _lead(plan.axes[0]) * (writes // plan.axes[0].size) + -(-scatter.RUN * apart * writes // reads)
        self._job = scatter.Scattering(plan.outer, at_once, reads, writes, apart, is_unique, lead)
        self._sum_bytes = 0
        if lanes.is_widened:
            self._sum_bytes = (at_once * writes + lanes.count) * lanes.cell_bytes
        self._scatter = scatter_routine(lanes, self._offsets.dtype)

        self.routines = [*self._finder.routines, self._scatter]
        self.seconds = self._finder.seconds + SECONDS_PER_WINDOW * plan.output_size + SECONDS_PER_CELL * plan.input_size
        adding = self._sum_bytes
        if self._has_empty_windows:
            adding += 32 * plan.output_size
        self.scratch_bytes = self._offsets.nbytes + max(self._finder.scratch_bytes, adding)

    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        offsets = np.empty(*self._offsets)
        self._finder.fill(x, offsets, None, 0, 1)
        if self._has_empty_windows:  # each adds a 0 to the first cell of its plane
            empty = np.flatnonzero(offsets >= result.size)
            gradient = gradient[: offsets.size].copy()
            offsets[empty], gradient[empty] = empty // self._job.reads * self._job.writes, 0
        sums = entry.aligned_zeros(self._sum_bytes) if self._sum_bytes else result.view(np.uint8)
        self._scatter.run(gradient, result, result, entry.NOTHING, self._job, (offsets, sums))
