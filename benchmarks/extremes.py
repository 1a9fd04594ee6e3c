"""Hold the CPU kernels' estimates against real times, on geometries far from any real layer.

The service admits, orders and splits jobs by their estimates, so one that is much too low lets a request overstay.
Each job is run in the service's parts, on one thread. It fails if a job takes over MOST_RATIO times its estimate.
"""

import argparse
import math
import random
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poolserve.app.core.devices.cpu import count_parts
from poolserve.kernels import cpu
from poolserve.kernels.plan import MAX_PARAMETER, Axis, Divisor, Indexing, Norm, Plan, Reduction
from poolserve.schemas.validation import plan_for

MOST_RATIO, NOISE_SECONDS = 8, 0.01
# Operator, parameters, shape and dtype.
NAMED = [
    ("onnx.AveragePool", {"kernel_shape": [10**8], "pads": [10**8 - 1] * 2}, (1, 1, 1000), "float16"),
    ("onnx.MaxPool", {"kernel_shape": [10**8], "pads": [10**8 - 1] * 2}, (1, 1, 1000), "float16"),
    ("onnx.MaxPool", {"kernel_shape": [1], "pads": [0, 5 * 10**8]}, (1, 1, 1), "int8"),
    ("torch.nn.AvgPool1d", {"kernel_size": 32 * 10**6 + 1, "stride": 1, "padding": 16 * 10**6}, (1, 32 * 10**6), "f4"),
    ("torch.nn.AvgPool2d", {"kernel_size": 4095, "stride": 1, "padding": 2047}, (1, 4096, 4096), "float32"),
    ("torch.nn.MaxPool3d", {"kernel_size": 255, "stride": 1, "padding": 127}, (1, 256, 256, 256), "float32"),
    ("torch.nn.AdaptiveMaxPool2d", {"output_size": [10**6, 1]}, (1, 1, 10**6), "float32"),
]


class Timing(NamedTuple):
    estimate: float
    seconds: float
    longest_part: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.estimate


def _up_to(rng: random.Random, largest: float) -> int:
    """Evenly spread over the orders of magnitude, with both ends favoured."""
    return max(int(largest ** min(max(rng.uniform(-0.2, 1.2), 0), 1)), 1)


def _factors(rng: random.Random, total: int, count: int) -> list[int]:
    factors: list[int] = []
    for left in reversed(range(count)):
        room = total / math.prod(factors)
        factors.append(_up_to(rng, room) if left or rng.random() < 0.3 else max(int(room), 1))
    return rng.sample(factors, count)


def _random_axis(rng: random.Random, size: int, out: int, may_adapt: bool) -> Axis:
    """Padding makes up whatever the windows need."""
    if may_adapt and rng.random() < 0.15:
        return Axis.spread(size, out)
    stride = rng.choice([1, 1, max(size // out, 1), _up_to(rng, MAX_PARAMETER // 2 // out)])
    travel = (out - 1) * stride
    extent = rng.choice([_up_to(rng, size), size, travel + 1, abs(size - travel) + 1, _up_to(rng, MAX_PARAMETER // 2)])
    dilation = rng.choice([1, 1, _up_to(rng, extent)])
    kernel = (extent - 1) // dilation + 1
    padding = max(travel + (kernel - 1) * dilation + 1 - size, 0)
    before = rng.choice([0, padding // 2, padding // 2, padding])
    return Axis(size, out, kernel, stride, dilation, before, padding - before)


def random_plan(rng: random.Random, cells: int, dtypes: tuple[str, ...] = ("f2", "f4", "f8", "u1", "i8")) -> Plan:
    """A plan with up to `cells` cells in its input and as many in its output."""
    dtype, rank = np.dtype(rng.choice(dtypes)), rng.randint(1, 3)
    reduction = Reduction(rng.choice(["max", "max", "avg", "avg", "lp"]) if dtype.kind == "f" else "max")
    indexing = Indexing() if reduction is Reduction.MAX and rng.random() < 0.3 else None
    planes, channels = (_up_to(rng, cells) if rng.random() < 0.2 else 1, not indexing and rng.random() < 0.5)
    sizes, outs = (_factors(rng, cells // planes, rank) for _ in range(2))
    axes = tuple(_random_axis(rng, *pair, reduction is not Reduction.LP) for pair in zip(sizes, outs, strict=True))
    shapes = [(1, *sides, planes) if channels else (planes, *sides) for sides in (sizes, outs)]
    norm = Norm(rng.choice([2.0, 1.5]), True, False) if reduction is Reduction.LP else None
    return Plan(reduction, dtype, shapes[0], shapes[1], axes, channels, rng.choice(list(Divisor)), indexing, norm)


def measure(plan: Plan) -> Timing:
    cpu.compile_for(replace(plan))  # a copy, so that making the plan's tables is timed
    x, output = np.ones(plan.input_shape, plan.dtype), np.ones(plan.output_shape, plan.dtype)
    indices = None if plan.index_dtype is None else np.ones(plan.output_shape, plan.index_dtype)
    parts, times = count_parts(plan, threads=1), []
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
    rng, timings, per_cell = random.Random(args.seed), [], []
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
