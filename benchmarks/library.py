"""Time `poolserve.pool` and `poolserve.backward` beside the peers, all on the same number of threads.

Only torch has bfloat16 and gradients, and it gets the faster of its two memory layouts. A maximum's gradient starts
from the input on both sides.
"""

import argparse
import os
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import poolserve
from benchmarks import cases, peers
from benchmarks.cases import TYPICAL, Case, random_cases, resized
from benchmarks.timing import best_times

Runners = dict[str, Callable[[], Any]]
SPINNING_SECONDS = 0.2  # for so long after a call, a peer's idle threads may still hold their cores


def _ours(function: Callable[..., Any], case: Case, threads: int, *tensors: object) -> Callable[[], Any]:
    params: dict[str, Any] = dict(zip(("kernel_size", "stride", "padding"), case.window, strict=True))
    params |= {"return_indices": True} if case.indices else {}
    return partial(function, f"torch.nn.{case.reduction.title()}Pool{case.rank}d", *tensors, threads=threads, **params)


def _layouts(x: torch.Tensor) -> Iterator[torch.Tensor]:
    yield x
    if x.ndim > 3:
        yield x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)


def pooling(case: Case, threads: int) -> Runners:
    x = case.make_input()
    expected = peers.expected(case, [x])
    run = _ours(poolserve.pool, case, threads, x)
    peers.check(case, run()[0] if case.indices else run(), expected)
    return {"ours": run, **peers.runners(case, [x], expected, threads)}


def bfloat16(case: Case, threads: int) -> Runners:
    x = torch.randn(case.shape).bfloat16()
    runners: Runners = {f"torch {at}": partial(cases.with_torch(case), each) for at, each in enumerate(_layouts(x))}
    runners["ours"] = _ours(poolserve.pool, case, threads, x)
    torch.testing.assert_close(runners["ours"](), cases.with_torch(case)(x.float()).bfloat16())
    return runners


def gradient(case: Case, threads: int) -> Runners:
    def backward(x: torch.Tensor, given: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(pool(x) if case.reduction == "max" else kept, x, given, retain_graph=True)[0]

    pool = cases.with_torch(case)
    x = torch.randn(case.shape)
    given = torch.randn(case.plan.output_shape)
    runners: Runners = {"ours": _ours(poolserve.backward, case, threads, x.numpy(), given.numpy())}
    for at, (laid_out, its_given) in enumerate(zip(_layouts(x), _layouts(given), strict=True)):
        leaf = laid_out.detach().requires_grad_()
        runners[f"torch {at}"] = partial(backward, leaf, its_given, pool(leaf))
    np.testing.assert_allclose(runners["ours"](), runners["torch 0"](), 1e-4, 1e-4)
    return runners


JOBS = {job.__name__: job for job in (pooling, bfloat16, gradient)}


def _has_both(case: Case) -> bool:
    """torch has no 3-D average in bfloat16, and is thousands of times off the floor under the largest windows."""
    is_small = max(case.window[0]) < 31 and (case.rank, case.reduction) != (3, "avg")
    return is_small and case.dtype == "float32" and not case.indices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="resizes the typical calls")
    parser.add_argument("--random", type=int, help="so many random shapes in place of the typical calls")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    rng = random.Random(args.seed)
    table = TYPICAL if args.seed is None else [resized(case, rng) for case in TYPICAL]
    if args.random:
        table = [replace(case, channels_last=False) for case in random_cases(args.seed or 0, args.random)]
    for job in args.jobs:
        speedups = []
        for case in table if job == "pooling" else filter(_has_both, table):
            times = best_times(JOBS[job](case, args.threads), 3, pause=SPINNING_SECONDS if args.threads > 1 else 0)
            ours = times.pop("ours") * 1e6
            theirs = min(times.values()) * 1e6
            speedups.append(theirs / ours)
            print(f"{job:9}{case.name:50}{case.shape!s:24}{theirs:9.0f} µs, ours{ours:7.0f} µs{theirs / ours:7.1f}x")
        print(
            f"{job}: {len(speedups)} cases, mean {statistics.geometric_mean(speedups):.1f}x, worst {min(speedups):.1f}x"
        )


if __name__ == "__main__":
    main()
