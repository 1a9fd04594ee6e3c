"""The tests whose code leans most on NumPy's casts, files and keywords, once more on NumPy 1.26."""

import importlib.metadata
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.real.runner import HOME
from tests.support.server import ROOT

OLDEST = HOME / "for-mindspore"
TESTS = [
    "tests/app/api/v1/test_onnx_nodes.py",
    "tests/app/cli/test_formats.py",
    "tests/app/cli/test_pool.py::test_indices_go_to_an_npz_file_that_unpooling_reads",
    "tests/porting/comparison",
    "tests/core/test_functions.py",
    "tests/app/test_bfloat16.py",
    "tests/app/test_gradients.py",
    "tests/kernels/test_dtypes.py",
    "tests/schemas/frameworks",
    "tests/core/tensors",
]


@pytest.mark.slow
def test_they_pass_on_numpy_1_26():
    if not (HOME / "ready").exists() and "CI" not in os.environ:
        pytest.skip("NumPy 1.26 is not installed; `make test-all` installs it")
    variables = os.environ | {"PYTHONPATH": f"{OLDEST}{os.pathsep}{ROOT}/.dev"}
    script = "import sys, numpy, pytest; assert numpy.__version__.startswith('1.26.'); sys.exit(pytest.main())"
    command = [sys.executable, "-c", script, "-q", "-m", "not slow", "-p", "no:cacheprovider", *TESTS]
    subprocess.run(command, cwd=ROOT, env=variables, check=True)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1.26 ends at Python 3.12")
def test_no_dependency_makes_pip_replace_numpy_1_26():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [Requirement(line) for line in project["dependencies"] + project["optional-dependencies"]["onnx"]]
    declared = [each for each in declared if not each.marker or each.marker.evaluate()]
    # pip takes the newest ml_dtypes that is allowed, and from 0.6 on that needs NumPy 2.
    assert not all("0.6.0" in each.specifier for each in declared if each.name == "ml-dtypes")
    indirect = [Requirement(line) for each in declared for line in importlib.metadata.requires(each.name) or ()]
    for each in declared + indirect:
        if each.name == "numpy" and (not each.marker or each.marker.evaluate({"extra": ""})):
            assert "1.26.4" in each.specifier
