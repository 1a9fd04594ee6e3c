"""Each benchmark runs to its end on a small part of its table. No time is judged here."""

import importlib.util
import os
import subprocess
import sys

import pytest

from tests.support.server import ROOT

pytestmark = pytest.mark.slow

PEERS = ["torch", "onnxruntime", "openvino", "matplotlib"]
SMALL_CLIENT = "from benchmarks import client; client.ROWS[1:], client.ROUNDS = [], 2; client.main()"
# The arguments of `python`, a line that the run must print, and the packages that it needs.
RUNS = {
    "kernels": (
        ["-m", "benchmarks.kernels", "--only", "tiny", "--chart", "{folder}/chart.svg"],
        "3 cases, mean",
        PEERS,
    ),
    "growth": (["-m", "benchmarks.kernels", "--only", "growth"], "1.5-norm on one 2048x2048 plane: two", PEERS),
    "gpu": (["-m", "benchmarks.gpu"], "3 right; wrong: none", ["torch", "numba_cuda"]),
    "typical": (["-m", "benchmarks.kernels", "--typical", "--seed", "1", "--only", "head"], "1 cases, mean", PEERS),
    "wrapper": (["-c", "from benchmarks import wrapper as w; w.WORK[1:-1] = []; w.main()"], "| base64 |", PEERS),
    "calls": (["-m", "benchmarks.calls"], "| 8x64x112x112 |", ["torch"]),
    "library": (["-m", "benchmarks.library", "--random", "2", "--seed", "1"], "gradient: ", PEERS),
    "plumbing": (["-c", "from benchmarks import plumbing; plumbing.main(batch=1)"], "| reordering |", []),
    "extremes": (["-m", "benchmarks.extremes", "--no-named", "--random", "3", "--cells", "999"], "3 plans", []),
    "service": (["-m", "benchmarks.service", "OIP"], "| OIP binary | 8x64x112x112 | 1 |", []),
    "translation": (["-m", "benchmarks.translation", "--count", "2"], "hard: median", []),
    "compare": (["-m", "benchmarks.compare", "1x3x16x16"], "| noise |", []),
    "models": (["-m", "benchmarks.models", "3"], "| 3 |", []),
    "client": (["-c", SMALL_CLIENT], "| 3x3 stride 2 | 1x1x8x8 |", []),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_benchmark_runs(name, tmp_path):
    arguments, line, packages = RUNS[name]
    if not all(map(importlib.util.find_spec, packages)) and "CI" not in os.environ:
        pytest.skip("the peers are not installed; `make bench` installs them")
    command = [sys.executable, *(argument.replace("{folder}", str(tmp_path)) for argument in arguments)]
    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": str(int(name == "gpu"))}
    run = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert line in run.stdout, run.stdout + run.stderr
    assert "Traceback" not in run.stderr


def test_no_benchmark_is_left_out():
    commands = {path.stem for path in (ROOT / "benchmarks").glob("*.py") if '"__main__"' in path.read_text()}
    assert commands <= RUNS.keys()
