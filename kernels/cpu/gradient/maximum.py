"""A maximum's gradient: a kernel that finds the winners' offsets, and then a scatter that adds."""

import math
from dataclasses import replace

import numpy as np

from poolserve.kernels.cpu.geometry import may_be_empty
from poolserve.kernels.cpu.gradient.finding import QuickFinder
from poolserve.kernels.cpu.gradient.method import Method
from poolserve.kernels.cpu.gradient.tables import MOST_CHAIN, planes_at_once
from poolserve.kernels.cpu.jit import cache
from poolserve.kernels.cpu.lanes.indices import Winner
from poolserve.kernels.cpu.lanes.sums import Total
from poolserve.kernels.cpu.loops import entry, scatter
from poolserve.kernels.cpu.program import Program
from poolserve.kernels.plan import Array, Axis, Plan, Slot

FAR_APART = 250
FINDER_ESTIMATE = 0.7  # the share of a `Program`'s estimate that is not for waiting on memory
SECONDS_PER_WINDOW, SECONDS_PER_CELL = 0.45e-9, 0.03e-9


def _lead(axis: Axis) -> int:
    """How far the end of a window `o` can lie past cell `o * size / out`."""
    if axis.adaptive:
        return axis.most_taps + 1
    drift = (axis.out - 1) * axis.stride - (axis.out - 1) * axis.size // axis.out
    return min(max(axis.extent - axis.pad_before + max(drift, 0), 1), axis.size)


class MaximumGradient(Method):
    def __init__(self, plan: Plan) -> None:
        winner = Winner.of(plan)
        self._finder = Program(replace(plan, indexing=None, empty_maximum=None), lanes=winner)
        self._offsets = Slot((plan.output_size,), np.dtype(f"u{winner.half_bytes}"))
        self._has_empty_windows = any(map(may_be_empty, plan.axes))

        is_long = math.prod(axis.most_windows for axis in plan.axes) > MOST_CHAIN
        self._lanes = lanes = Total(plan.dtype, 8 if is_long and plan.dtype == np.float32 else 4)
        reads, writes = plan.output_size // plan.outer, plan.input_size // plan.outer
        at_once = planes_at_once(plan) if lanes.is_widened else plan.outer
        apart = max(min(at_once * reads // scatter.RUN, FAR_APART), 1) if is_long else 1
        lead = _lead(plan.axes[0]) * (writes // plan.axes[0].size) + -(-scatter.RUN * apart * writes // reads)
        self._job = scatter.Scattering(plan.outer, at_once, reads, writes, apart, lead)
        self._sum_bytes = (at_once * writes + lanes.count) * lanes.cell_bytes * lanes.is_widened
        self._name = f"scatter-{self._offsets.dtype.name}-{lanes.name}"

        quick = QuickFinder(plan)
        self._quick = quick if quick.seconds < FINDER_ESTIMATE * self._finder.seconds else None
        self.variants = [*self._finder.variants, self._name, *[quick.name] * bool(self._quick)]
        self.seconds = (
            (self._quick or self._finder).seconds
            + SECONDS_PER_WINDOW * plan.output_size
            + SECONDS_PER_CELL * plan.input_size
        )
        adding = self._sum_bytes + 32 * plan.output_size * self._has_empty_windows
        self.scratch_bytes = self._offsets.nbytes + max(self._finder.scratch_bytes, adding)

    def prepare(self) -> cache.Entry:
        self._finder.prepare()
        if self._quick:
            self._quick.prepare()
        offsets = np.empty(0, self._offsets.dtype)
        return entry.compiled(self._name, scatter.loop, self._lanes, self._job, offsets, entry.NOTHING)

    def fill(self, gradient: Array, x: Array, result: Array) -> None:
        offsets = np.empty(*self._offsets)
        if not (self._quick and self._quick.find(x, offsets)):
            self._finder.fill(x, offsets, None, 0, 1)
        if self._has_empty_windows:  # each adds a 0 to the first cell of its plane
            empty, gradient = np.flatnonzero(offsets >= result.size), gradient[: offsets.size].copy()
            offsets[empty], gradient[empty] = empty // self._job.reads * self._job.writes, 0
        sums = entry.aligned_zeros(self._sum_bytes) if self._sum_bytes else result.view(np.uint8)
        self.prepare()(None, gradient, result, entry.NOTHING, entry.NOTHING, self._job, (offsets, sums))
