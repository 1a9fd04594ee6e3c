"""Compiles the float16 and float32 variants ahead of the first request."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

import numpy as np

from poolserve.kernels.cpu.jit import cache
from poolserve.kernels.cpu.lanes import long_sum_for, maximum_for
from poolserve.kernels.cpu.lanes.indices import IndexedMaximum
from poolserve.kernels.cpu.lanes.maxima import Magnitude
from poolserve.kernels.cpu.lanes.sums import PowerSum, SmallPowerSum, Sum
from poolserve.kernels.cpu.program import Program, UnpoolProgram, candidates
from poolserve.kernels.plan import Axis, Plan, Reduction


def _programs() -> list[Program | UnpoolProgram]:
    """One for each variant, those of one kernel together."""
    programs: list[Program | UnpoolProgram] = []
    for dtype in map(np.dtype, ("float32", "float16")):
        plan = Plan(Reduction.MAX, dtype, (1,), (1,), (Axis(1, 1),))
        maxima = maximum_for(dtype), Magnitude(dtype), IndexedMaximum(dtype, 4)
        for lanes in *maxima, Sum(dtype), long_sum_for(dtype), SmallPowerSum(dtype), PowerSum(dtype):
            programs += [Program(plan, each) for each in candidates(plan, lanes)]
        programs.append(UnpoolProgram(plan))
    return sorted(programs, key=lambda program: min(program.variants))


def warm_up() -> None:
    """Compile, or load from the cache, the float16 and float32 variants of the usual kernels.

    On a first start a second process fills the cache from the other end of the list, which halves the wait.
    """
    programs = _programs()
    missing = sum(cache.would_store(name) for program in programs for name in program.variants)
    with _helper() if missing > len(programs) / 2 else contextlib.nullcontext():
        for program in programs:
            program.prepare()


@contextlib.contextmanager
def _helper() -> Iterator[None]:
    """The helper stops when its standard input closes, which it does however this process ends."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as warmup; warmup.fill_cache_backwards()"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as helper:
        try:
            yield
        finally:
            _, errors = helper.communicate()
            if helper.returncode:
                message = "the compiler's helper process ended with status %s, so this start was slower: %s"
                logging.getLogger("poolserve").warning(message, helper.returncode, errors)


def fill_cache_backwards() -> None:
    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    for program in reversed(_programs()):
        program.prepare()
