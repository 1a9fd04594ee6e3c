"""Which variants are compiled when, and a cache that is stale, damaged or cannot be written."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolserve.kernels import cpu
from poolserve.kernels.cpu import warmup
from poolserve.kernels.cpu.jit import cache
from poolserve.kernels.cpu.loops.cellwise import CELLWISE
from tests.strategies import fixed_axis, make_input, make_plan, plans

SCRIPT = """
import numpy as np
from poolserve.kernels import cpu
from poolserve.kernels.cpu.jit import linking
from poolserve.kernels.plan import Axis, Plan, Reduction
compile_variant = linking.compile_variant
linking.compile_variant = lambda *arguments: print("compiled") or compile_variant(*arguments)
plan = Plan(Reduction.MAX, np.dtype("int32"), (900,), (1,), (Axis.whole(900),))
print(cpu.run(plan, np.arange(900, dtype=np.int32))[0][0])
"""


def start(cache, **variables):
    variables = os.environ | {"POOLSERVE_CACHE_DIR": str(cache)} | variables
    return subprocess.check_output([sys.executable, "-c", SCRIPT], env=variables, text=True).split()


def test_the_cache_is_reused_until_it_is_damaged_or_stale(tmp_path):
    cache = tmp_path / "cache"
    assert (start(cache), start(cache)) == (["compiled", "899"], ["899"])
    (stored,) = cache.glob("*/*")
    stored.write_bytes(stored.read_bytes()[:-100] + bytes(100))
    assert (start(cache), start(cache)) == (["compiled", "899"], ["899"])
    # An edit to a file other than the kernel's own must show in the result.
    edited = shutil.copytree(Path(cpu.__file__).parents[1], tmp_path / "poolserve" / "kernels") / "cpu/lanes/maxima.py"
    (tmp_path / "poolserve" / "__init__.py").touch()
    edited.write_text(edited.read_text().replace("self._reorder(cells.to(self.raw))", "cells.to(self.raw) + 1"))
    assert start(cache, PYTHONPATH=str(tmp_path)) == ["compiled", "900"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "cache") == ["compiled", "899"]


def test_warming_up_covers_every_float16_and_float32_plan_but_the_most_extreme(monkeypatch):
    monkeypatch.setattr(cache, "_entries", {})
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
    tracemalloc.start()
    cpu.fill(plan, x, output)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_a_helper_that_fails_is_reported(monkeypatch, tmp_path, caplog):
    (tmp_path / "numba.py").write_text("raise ImportError('spoilt')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with warmup._helper():
        pass
    assert "ImportError: spoilt" in caplog.text
