"""Time the CPU kernels beside torch, ONNX Runtime and OpenVINO, all on one thread, and draw the README's chart.

The floor is the time to stream the input through the core and write the output.
"""

import argparse
import random
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numba
import numpy as np

from benchmarks import chart, growth, peers
from benchmarks.cases import TABLE, TYPICAL, Case, random_cases, resized
from benchmarks.timing import best_times
from poolserve.kernels import cpu
from poolserve.kernels.plan import Array

CLOSE = 1.3  # a peer within this ratio is timed for longer, and so are we: noise would otherwise decide


@dataclass(frozen=True)
class Row:
    case: Case
    ours: float
    floor: float
    peer: str
    theirs: float

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours


@numba.njit
def _stream(source: Array, target: Array) -> None:
    seen = np.uint64(0)
    for at in range(source.size):
        seen |= source[at]
    target[:] = seen


def _floor(x: Array, output_bytes: int) -> float:
    source = x.reshape(-1).view(np.uint8)[: x.nbytes // 8 * 8].view(np.uint64)
    return best_times({"floor": partial(_stream, source, np.empty(output_bytes // 8, np.uint64))})["floor"]


def measure(case: Case) -> Row | None:
    """None where no peer can run the case."""
    tensors = [x := case.make_input(), *([] if (positions := case.make_positions()) is None else [positions])]
    expected = peers.expected(case, tensors)
    run = partial(cpu.run, case.plan, *tensors)
    peers.check(case, run()[0], expected)
    runners = {"ours": run, **peers.runners(case, tensors, expected)}
    times = best_times(runners)
    close = {name: runners[name] for name, seconds in times.items() if seconds < CLOSE * times["ours"]}
    if len(close) > 1:
        times |= {name: min(seconds, times[name]) for name, seconds in best_times(close, 100).items()}
    ours = times.pop("ours")
    return (
        Row(case, ours, _floor(x, case.plan.output_bytes), *min(times.items(), key=lambda entry: entry[1]))
        if times
        else None
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the groups or cases whose name contains this")
    parser.add_argument("--typical", action="store_true", help="run the 19 typical calls in place of the wide table")
    parser.add_argument("--seed", type=int, help="of the random shapes; it also resizes the typical calls")
    parser.add_argument("--random", type=int, default=40, help="how many random shapes")
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
    args = parser.parse_args()
    groups = TABLE | {"random shapes": random_cases(args.seed or 0, args.random)}
    rng = random.Random(args.seed)
    if args.typical:
        groups = {"typical calls": TYPICAL if args.seed is None else [resized(case, rng) for case in TYPICAL]}
    speedups: dict[str, list[float]] = {}
    print(f"{'case':50}{'shape':24}{'fastest peer':>26}{'floor':>9}{'ours':>9}{'speed-up':>9}  (microseconds)")
    for group, cases in groups.items():
        for case in (case for case in cases if args.only in group or args.only in case.name):
            print(f"{case.name:50}{case.shape!s:24}", end="")
            if row := measure(case):
                times = "".join(f"{seconds * 1e6:9.1f}" for seconds in (row.theirs, row.floor, row.ours))
                print(f"{row.peer:>17}{times}{row.speedup:8.1f}x")
                speedups.setdefault(group, []).append(row.speedup)
            else:
                print(f"{'no peer':>16}")
    for group, ratios in speedups.items():
        print(
            f"{group:32}{len(ratios):3} cases, mean{statistics.geometric_mean(ratios):6.1f}x, worst{min(ratios):6.1f}x"
        )
    if args.only in "growth" and not args.typical:
        growth.report()
    if args.chart:
        chart.draw(speedups, args.chart)
    return any(min(ratios) < 1 for ratios in speedups.values())


if __name__ == "__main__":
    sys.exit(main())
