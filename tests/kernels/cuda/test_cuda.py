"""Numba chooses between the simulator and the compiler on import, so each gets a process of its own."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.support.server import ROOT

pytestmark = pytest.mark.slow

needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="numba-cuda is not installed")


def run_pytest(path, simulated):
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(simulated))}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@needs_numba_cuda
def test_kernels_match_the_oracle_on_the_simulator():
    run_pytest("tests/kernels/cuda/on_device.py", simulated=True)


@needs_numba_cuda
def test_every_variant_compiles_for_sm_90():
    run_pytest("tests/kernels/cuda/compiled.py", simulated=False)
