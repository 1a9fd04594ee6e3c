"""How the CPU kernels' time grows with the window, the tensor and the threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.cases import Case
from benchmarks.timing import best_times
from poolserve.kernels import cpu


def _forward(case: Case) -> Callable[[], object]:
    return partial(cpu.run, case.plan, case.make_input())


def _backward(case: Case) -> Callable[[], object]:
    x = case.make_input()
    given = np.ones(case.plan.output_shape, case.dtype)
    return partial(cpu.fill, replace(case.plan, backward=True), given, np.empty_like(x), x)


def _per_cell(label: str, cases: dict[str, Case], job: Callable[[Case], Callable[[], object]] = _forward) -> None:
    times = best_times({name: job(case) for name, case in cases.items()}, 15)
    figures = (f"{name}: {seconds * 1e9 / cases[name].plan.input_size:.2f}" for name, seconds in times.items())
    print(f"{label}, ns per cell:", ", ".join(figures))


def _threads(case: Case) -> None:
    plan = case.plan
    x = case.make_input()
    output = np.empty(case.plan.output_shape, case.dtype)
    with ThreadPoolExecutor(2) as threads:

        def run(parts: int) -> None:
            list(threads.map(lambda part: cpu.fill(plan, x, output, None, part, parts), range(parts)))

        times = best_times({parts: partial(run, parts) for parts in (1, 2)}, 20)
    print(f"{case.name}: two threads are {times[1] / times[2]:.2f}x as fast as one")


def report() -> None:
    for reduction in "max", "avg":
        base = Case(f"{reduction} 63 on one 4096x4096 plane", reduction, (1, 1, 4096, 4096), 63, 1, 31)
        windows = {
            str(k): replace(base, shape=(1, 1, 1024, 1024), kernel=k, padding=k // 2) for k in (7, 15, 31, 63, 127, 255)
        }
        _per_cell(f"{reduction} on 1024x1024 by window", windows)
        _per_cell("and its gradient", windows, _backward)
        stems = {str(batch): Case("stem", reduction, (batch, 64, 112, 112), 3, 2, 1) for batch in (1, 10, 100)}
        _per_cell(f"{reduction} stem by batch", stems)
        _threads(base)
    _threads(Case("1.5-norm on one 2048x2048 plane", "lp", (1, 1, 2048, 2048), 3, 2, power=1.5))
