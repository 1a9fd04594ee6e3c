"""Time the CPU kernels beside torch, ONNX Runtime and OpenVINO, all on one thread, and draw the README's chart."""

import argparse
import contextlib
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import chart, growth
from benchmarks.cases import TABLE, Case, random_cases
from benchmarks.peers import PEERS, with_torch
from benchmarks.timing import best_times
from poolserve.kernels import cpu
from poolserve.kernels.plan import Array

CLOSE = 1.3  # a peer within this ratio is timed for longer, and so are we: noise would otherwise decide


@dataclass(frozen=True)
class Row:
    case: Case
    ours: float
    peer: str
    theirs: float

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours


def _check(case: Case, result: Array, expected: Array) -> None:
    tolerance = 0 if case.reduction == "max" else 2e-3 if case.dtype == "float16" else 1e-5
    assert result.shape == expected.shape
    assert np.isclose(result, expected, tolerance, 0, equal_nan=True).all(), f"{case.name} is wrong"


def measure(case: Case) -> Row | None:
    """None where no peer can run the case. A peer that gives a wrong result sits it out."""
    x, positions = case.make_input(), case.make_positions()
    extra = [] if positions is None else [positions]
    expected = with_torch(case)(x.astype(np.float64), *extra).astype(case.dtype)
    runners = {"ours": partial(cpu.run, case.plan, x, *extra)}
    _check(case, runners["ours"]()[0], expected)
    for name, build in PEERS.items():
        with contextlib.suppress(Exception):
            run = partial(build(case), x, *extra)
            _check(case, run(), expected)
            runners[name] = run
    times = best_times(dict(runners))
    close = {name: runners[name] for name, seconds in times.items() if seconds < CLOSE * times["ours"]}
    if len(close) > 1:
        times |= {name: min(seconds, times[name]) for name, seconds in best_times(close, 100).items()}
    ours = times.pop("ours")
    return Row(case, ours, *min(times.items(), key=lambda entry: entry[1])) if times else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the groups or cases whose name contains this")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--random", type=int, default=40, help="how many random shapes")
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
    args = parser.parse_args()
    speedups: dict[str, list[float]] = {}
    for group, cases in (TABLE | {"random shapes": random_cases(args.seed, args.random)}).items():
        for case in (case for case in cases if args.only in group or args.only in case.name):
            print(f"{case.name:50}{case.shape!s:24}", end="")
            if row := measure(case):
                print(f"{row.peer:>16}{row.theirs * 1e6:10.1f} us, ours{row.ours * 1e6:8.1f} us{row.speedup:7.1f}x")
                speedups.setdefault(group, []).append(row.speedup)
            else:
                print(f"{'no peer':>16}")
    for group, ratios in speedups.items():
        print(
            f"{group:32}{len(ratios):3} cases, mean{statistics.geometric_mean(ratios):6.1f}x, worst{min(ratios):6.1f}x"
        )
    if args.only in "growth":
        growth.report()
    if args.chart:
        chart.draw(speedups, args.chart)
    return any(min(ratios) < 1 for ratios in speedups.values())


if __name__ == "__main__":
    sys.exit(main())
