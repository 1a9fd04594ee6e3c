"""The CPU kernels' tests again, compiled for other CPUs and with every access checked against its array's bounds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from poolserve.kernels.cpu.simd import target

pytestmark = pytest.mark.slow

AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"
SKYLAKE = f"{AVX2},+avx512f,+avx512cd,+avx512bw,+avx512dq,+avx512vl"
# Signed and unsigned integers of one width share all but one instruction.
ONE_OF_EACH_WIDTH = "not (uint16 or uint32 or uint64 or max-int8)"
TARGETS = {
    "bounds checked": ({"NUMBA_BOUNDSCHECK": "1"}, "not (int16 or int32 or int64 or max-int8 or float64)", True),
    "generic": ({"NUMBA_CPU_NAME": "generic"}, ONE_OF_EACH_WIDTH, True),
    "AVX2": ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2}, ONE_OF_EACH_WIDTH, target.AVX512),
    "AVX-512 without byte permutes": (
        {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": SKYLAKE},
        "uint8",
        target.AVX512,
    ),
}


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_when_compiled_for(name):
    variables, selection, can_run = TARGETS[name]
    if not can_run:
        pytest.skip("this CPU is no better than that target")
    tests = [Path(__file__).with_name(f"test_{part}.py") for part in ("loops", "gradients")]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests, "-k", selection]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]


def test_bounds_checking_stops_a_vector_that_overruns():
    script = """
import numpy as np
from poolserve.kernels.cpu.program import Program
from tests.support.strategies import make_plan, Axis
plan = make_plan("max", "uint8", [Axis.whole(500)])
x = np.zeros(500, np.uint8)
for cells in 500, 400:
    Program(plan).fill(x[:cells], x[:1].copy(), None, 0, 1)
    print(cells, flush=True)
"""
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    result = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, cwd=Path(__file__).parents[3]
    )
    assert (result.stdout.split(), result.returncode < 0) == ([b"500"], True)
