"""Hold the CPU kernels' estimates against real times, on geometries far from any real layer.

The service admits, orders and splits jobs by their estimates, so one that is much too low lets a request overstay.
Each job is run in the service's parts, on one thread. It fails if a job takes over MOST_RATIO times its estimate.
"""

import argparse
import random
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poolserve.core.answers.validation import plan_for
from poolserve.core.devices.cpu import count_parts
from poolserve.kernels import cpu
from poolserve.kernels.plan import Plan
from tests.support.extremes import NAMED, random_plan

MOST_RATIO = 8
NOISE_SECONDS = 0.01


class Timing(NamedTuple):
    estimate: float
    seconds: float
    longest_part: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.estimate


def measure(plan: Plan) -> Timing:
    cpu.compile_for(replace(plan))  # a copy, so that making the plan's tables is timed
    x = np.ones(plan.input_shape, plan.dtype)
    output = np.ones(plan.output_shape, plan.dtype)
    indices = None if plan.index_dtype is None else np.ones(plan.output_shape, plan.index_dtype)
    parts = count_parts(plan, threads=1)
    times = []
    for part in range(parts):
        began = time.perf_counter()
        cpu.fill(plan, x, output, indices, part, parts)
        times.append(time.perf_counter() - began)
    return Timing(cpu.estimate_seconds(plan), sum(times), max(times))


def _row(name: str, plan: Plan, timing: Timing) -> str:
    figures = f"{timing.estimate:8.3f}{timing.seconds:8.3f}{timing.longest_part:8.3f}"
    return f"{figures}{cpu.scratch_bytes(plan) / 2**20:8.1f}  {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random", type=int, default=500, help="how many random plans")
    parser.add_argument("--cells", type=int, default=4_000_000, help="the most in a random plan's input or output")
    parser.add_argument("--no-named", action="store_true", help="skip the large, fixed cases")
    args = parser.parse_args()
    print("estimate    real longest scratch  (seconds, seconds for one part, MiB)")
    rng = random.Random(args.seed)
    timings = []
    per_cell = []
    for operator, params, shape, dtype in [] if args.no_named else NAMED:
        timings.append(measure(plan := plan_for(operator, params, shape, np.dtype(dtype))))
        print(_row(f"{operator} {params} on {plan.dtype} {shape}", plan, timings[-1]), flush=True)
    for _ in range(args.random):
        timings.append(timing := measure(plan := random_plan(rng, args.cells)))
        per_cell.append(timing.seconds / max(plan.input_size + plan.output_size, args.cells / 4))
        if timing.seconds > NOISE_SECONDS and timing.ratio > MOST_RATIO:
            print(_row(str(plan), plan, timing), flush=True)
    ratios = [timing.ratio for timing in timings if timing.seconds > NOISE_SECONDS] or [1.0]
    print(f"{len(timings)} plans; real over estimated time: median {np.median(ratios):.1f}, worst {max(ratios):.1f}")
    print(f"most time for a cell of input or output: {max(per_cell, default=0) * 1e9:.0f} ns")
    print(f"longest part: {max(timing.longest_part for timing in timings):.3f} s")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
