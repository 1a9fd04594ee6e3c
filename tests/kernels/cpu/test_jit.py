"""Which variants are compiled when, and a cache that is stale, damaged or cannot be written."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from poolserve.kernels import cpu
from poolserve.kernels.cpu import warmup
from poolserve.kernels.cpu.jit import routines
from poolserve.kernels.cpu.loops.cellwise import CELLWISE
from poolserve.kernels.cpu.simd import target
from tests.support import memory
from tests.support.strategies import DTYPES, FLOATS, fixed_axis, make_input, make_plan, plans

SCRIPT = """
import sys
import numpy as np
from poolserve.kernels import cpu
from poolserve.kernels.cpu.jit.routines import Builder
from poolserve.kernels.plan import Axis, Plan, Reduction
Builder.current = Builder(lambda step, *arguments: print(step.__name__) or step(*arguments))
plan = Plan(Reduction.MAX, np.dtype(sys.argv[1]), (900,), (1,), (Axis.whole(900),))
print(cpu.run(plan, np.arange(900, dtype=plan.dtype))[0][0])
"""
AHEAD = {routine.name for routine in warmup.all_routines()}
BOTH_STEPS = ["_loop_code", "_machine_code"]


def start(cache, dtype="int32", **variables):
    """The steps of compiling that were needed, and the result."""
    variables = os.environ | {"POOLSERVE_CACHE_DIR": str(cache)} | variables
    return subprocess.check_output([sys.executable, "-c", SCRIPT, dtype], env=variables, text=True).split()


@pytest.fixture(scope="module")
def first_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert start(folder) == [*BOTH_STEPS, "899"]
    return folder


@pytest.fixture
def cache(first_cache, tmp_path):
    """A cache of the test's own, as one start has left it."""
    return shutil.copytree(first_cache, tmp_path / "cache")


def test_a_damaged_cache_is_mended(cache):
    for stored in cache.glob("*/*"):
        stored.write_bytes(stored.read_bytes()[:-100] + bytes(100))
    assert start(cache) == [*BOTH_STEPS, "899"]
    assert start(cache) == ["899"]


def test_an_edit_to_a_file_other_than_the_loops_own_makes_the_cache_stale(cache, tmp_path):
    edited = shutil.copytree(Path(cpu.__file__).parents[1], tmp_path / "poolserve" / "kernels") / "cpu/lanes/maxima.py"
    (tmp_path / "poolserve" / "__init__.py").touch()
    edited.write_text(edited.read_text().replace("self._reorder(cells.to(self.raw))", "cells.to(self.raw) + 1"))
    assert start(cache, PYTHONPATH=str(tmp_path)) == [*BOTH_STEPS, "900"]


def test_another_dtype_or_another_cpu_of_the_same_level_shares_the_work(cache):
    assert start(cache, "uint16") == ["_machine_code", "899"]
    assert start(cache, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=f"{target.LEVEL.features},-sha") == ["899"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "cache") == [*BOTH_STEPS, "899"]


def test_warming_up_covers_every_float16_and_float32_plan_but_the_most_extreme(monkeypatch):
    monkeypatch.setattr(routines, "_loaded", {})
    long_sum = make_plan("avg", "float32", [fixed_axis(9000, 8000), fixed_axis(20, 2)])
    assert not cpu.is_compiled(long_sum)
    cpu.warm_up()
    assert cpu.is_compiled(long_sum)
    kinds = st.sampled_from([("max", False), ("max", True), ("avg", False), ("lp", False), ("unpool", False)])

    @given(st.data(), kinds, st.sampled_from(["float16", "float32"]))
    def is_compiled(data, kind, dtype):
        plan = data.draw(plans(kind[0], dtype, kind[1], largest=(10**7, 20_000, 300)))
        assert cpu.is_compiled(plan) or (plan.memo["cpu"].kernel is CELLWISE and plan.input_size > 10**5)

    is_compiled()


@given(st.data(), st.sampled_from(DTYPES))
def test_every_plan_needs_only_routines_that_are_compiled_ahead(data, dtype):
    reduction = data.draw(st.sampled_from(["max", "unpool", "avg", "lp"] if dtype in FLOATS else ["max", "unpool"]))
    indices = reduction == "max" and data.draw(st.booleans())
    plan = data.draw(plans(reduction, dtype, indices, largest=(10**7, 5000, 200)))
    if dtype in FLOATS and not indices and data.draw(st.booleans()):
        plan = replace(plan, backward=True)
    assume(plan.output_size and plan.input_size < 2**31)
    assert {routine.name for routine in cpu._program(plan).routines} <= AHEAD


@pytest.mark.parametrize(
    "axes",
    [
        [fixed_axis(2000, 3, 2, 1)] * 2,
        [fixed_axis(2000, 31, 1, 15)] * 2,
        [fixed_axis(4_000_000, 255, 1, 127)],
        [fixed_axis(8, 7, 1, 3), fixed_axis(500_000, 41)],
        [fixed_axis(1_000_000, 41), fixed_axis(4, 3, 1, 1)],
        [fixed_axis(160, 7, 1, 3)] * 3,
    ],
)
def test_scratch_space_is_a_small_part_of_the_tensor(axes):
    plan = make_plan("avg", "float32", axes)
    x, output = make_input(plan), np.empty(plan.output_shape, plan.dtype)
    cpu.compile_for(plan)
    plan.memo.clear()
    with memory.traced() as used:
        cpu.fill(plan, x, output)
    assert used.peak < x.nbytes / 10
