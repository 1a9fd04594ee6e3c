"""What a job costs on one GPU, copies included, from timing three small jobs there."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolserve.kernels.cuda.runtime import SIMULATED, schedule_for
from poolserve.kernels.plan import Array, Axis, Plan, Reduction

Fill = Callable[[Plan, Array, Array, None], None]
PROBE_BYTES = 32 << 20
_SIDE = 8 if SIMULATED else 512


def _square(reduction: Reduction, planes: int, axis: Axis) -> Plan:
    shapes = (planes, axis.size, axis.size), (planes, axis.out, axis.out)
    return Plan(reduction, np.dtype(np.float32), *shapes, (axis, axis))


IDLE = _square(Reduction.MAX, 1, Axis(2, 1, 2, 2))
COPYING = _square(Reduction.MAX, 8, Axis(_SIDE, _SIDE // 2, 2, 2))
COMPUTING = _square(Reduction.AVG, 4, Axis(_SIDE, _SIDE, _SIDE - 1, 1, 1, _SIDE // 2 - 1, _SIDE // 2 - 1))


def measure(fill: Fill, plan: Plan) -> float:
    x = np.random.default_rng(0).random(plan.input_shape, np.float32)
    output = np.empty(plan.output_shape, plan.dtype)
    return min(timeit.repeat(lambda: fill(plan, x, output, None), number=1, repeat=5))


@dataclass(frozen=True)
class Costs:
    """What a launch, a byte and a tap cost on one GPU. Each comes from a whole job's time, so sums err high."""

    seconds_per_launch: float
    seconds_per_byte: float
    seconds_per_tap: float

    @classmethod
    def of(cls, fill: Fill) -> "Costs":
        copying, computing = (schedule_for(plan, plan.outer) for plan in (COPYING, COMPUTING))
        per_byte = measure(fill, COPYING) / copying.copied_bytes
        computing_seconds = measure(fill, COMPUTING)
        beyond_copies = max(computing_seconds - per_byte * computing.copied_bytes, computing_seconds / 10)
        return cls(measure(fill, IDLE), per_byte, beyond_copies / computing.cost)

    def seconds(self, plan: Plan) -> float:
        whole = schedule_for(plan, plan.outer)
        fixed = self.seconds_per_launch * len(whole.launches)
        return fixed + self.seconds_per_byte * whole.copied_bytes + self.seconds_per_tap * whole.cost
