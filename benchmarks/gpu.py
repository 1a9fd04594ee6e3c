"""Check the CUDA kernels against torch, and time both with the data on the GPU: python -m benchmarks.gpu

Needs only numba-cuda, NumPy and torch. Under NUMBA_ENABLE_CUDASIM=1 it checks the tiny cases and times nothing.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).parent.parent / ".dev"))  # for a checkout that is not installed

from benchmarks.cases import CASES, TABLE, Case, random_cases, with_torch
from poolserve.kernels.cuda import runtime
from poolserve.kernels.plan import Array

MEAN_GOAL = 2.0
BANDWIDTH_GOAL = 0.7
TOLERANCE = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-12}
DEVICE = "cpu" if runtime.SIMULATED else "cuda"
# The table's tensors are over in microseconds, so bandwidth is judged on larger batches.
STREAMING = [
    replace(case, name=f"{case.name}, batch 256", shape=(256, *case.shape[1:]))
    for case in TABLE["float32 CNN layers"] + TABLE["NHWC"]
    if case.kernel in (2, 3)
]


def median_seconds(run: Callable[[], object], repeats: int = 15) -> float:
    """Reading a gigabyte before each run empties the cache, and lets the host queue the run's launches meanwhile."""
    ballast = torch.ones(1 << 28, device=DEVICE)
    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in spans:
        ballast.sum()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in spans) / 1e3


def copy_bandwidth() -> float:
    source = torch.rand(1 << 28, device=DEVICE)
    target = torch.empty(1 << 28, device=DEVICE)
    return 2 * source.nbytes / median_seconds(lambda: target.copy_(source))


def check(case: Case, worker: runtime.Worker, x: Array, positions: Array | None) -> None:
    """Against torch in float64. It leaves the input in the worker's buffer."""
    plan = case.plan
    schedule = runtime.schedule_for(plan, plan.outer)
    output = np.full(plan.output_shape, 111, plan.dtype)
    indices = np.empty(plan.output_shape, np.int64) if case.indices else positions
    worker.reserve(schedule.nbytes)
    worker.upload(output, schedule.output)  # no case gives 111, so a cell that is never written shows
    worker.fill(plan, x, output, indices)
    expected = with_torch(case)(*on_device(x.astype(np.float64), positions)).cpu().numpy()
    np.testing.assert_allclose(output, expected, TOLERANCE[case.dtype] if case.reduction in ("avg", "lp") else 0)
    if case.indices:
        pointed_at = np.take_along_axis(x.reshape(plan.outer, -1), indices.reshape(plan.outer, -1), 1)
        np.testing.assert_array_equal(pointed_at.ravel(), output.ravel())


def on_device(*arrays: Array | None) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(DEVICE) for array in arrays if array is not None]


def time_both(case: Case, worker: runtime.Worker, x: Array, positions: Array | None) -> tuple[float, float | None]:
    """Ours and torch's, both on the default stream. torch has no integer pooling on a GPU."""
    schedule = runtime.schedule_for(case.plan, case.plan.outer)
    ours = median_seconds(lambda: runtime.enqueue(schedule, worker.buffer, 0))
    if x.dtype.kind != "f":
        return ours, None
    pool = with_torch(case)
    tensors = on_device(x, positions)
    return ours, median_seconds(lambda: pool(*tensors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--seed", type=int, help="run 40 random cases in place of the table")
    args = parser.parse_args()
    cases = CASES + STREAMING if args.seed is None else random_cases(args.seed, 40)
    cases = [case for case in cases if args.only in case.name and (DEVICE == "cuda" or case.plan.input_size < 1000)]
    worker = runtime.Worker(budget=sys.maxsize)
    speedups = []
    slow = []
    wrong = []
    if not runtime.SIMULATED:
        bandwidth = copy_bandwidth()
        print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:.0f} GB/s. Times are microseconds.")
        print(f"{'case':48}{'ours':>9}{'torch':>9}{'speed-up':>10}{'bandwidth':>11}")
    for case in cases:
        tensors = case.make_input(), case.make_positions()
        try:
            check(case, worker, *tensors)
        except AssertionError as error:
            wrong.append(case.name)
            print(f"{case.name}: WRONG{error}")
        if runtime.SIMULATED:
            continue
        ours, theirs = time_both(case, worker, *tensors)
        share = runtime.schedule_for(case.plan, case.plan.outer).copied_bytes / ours / bandwidth
        compared = f"{theirs * 1e6:9.1f}{theirs / ours:9.2f}x" if theirs else ""
        print(f"{case.name:48}{ours * 1e6:9.1f}{compared:19}{share:11.0%}", flush=True)
        if case in STREAMING:
            if share < BANDWIDTH_GOAL:
                slow.append(case.name)
        elif theirs:
            speedups.append(theirs / ours)
    print(f"{len(cases) - len(wrong)} right; wrong: {wrong or 'none'}")
    mean = statistics.geometric_mean(speedups) if speedups else MEAN_GOAL
    if speedups:
        print(f"{mean:.2f}x torch (geometric mean, goal {MEAN_GOAL}x)")
    if not runtime.SIMULATED:
        print(f"batches of 256 under {BANDWIDTH_GOAL:.0%} of the bandwidth: {slow or 'none'}")
    return 1 if wrong or slow or not cases or mean < MEAN_GOAL else 0


if __name__ == "__main__":
    sys.exit(main())
