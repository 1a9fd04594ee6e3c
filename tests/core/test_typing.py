"""What a type checker makes of a user's calls."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support.server import ROOT

pytestmark = pytest.mark.slow  # mypy reads all of NumPy, Pydantic and torch

# Each `type: ignore` marks a call that must be refused: in strict mode, mypy reports one that is not needed.
SCRIPT = """
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

import poolserve

MAX = "torch.nn.MaxPool2d"
array = np.ones((1, 1, 4, 4), np.float32)
tensor = torch.ones(1, 1, 4, 4)

assert_type(poolserve.pool(MAX, array, kernel_size=2), NDArray[Any])
assert_type(poolserve.pool(MAX, [[[1, 2.5]]], kernel_size=1), NDArray[Any])
assert_type(poolserve.pool(MAX, array, return_indices=True), tuple[NDArray[Any], NDArray[Any]])
assert_type(poolserve.pool(torch.nn.MaxPool2d(2), tensor, cast=torch.half, out=tensor), torch.Tensor)
assert_type(poolserve.pool(MAX, torch.nn.Parameter(tensor), return_indices=True), tuple[torch.Tensor, torch.Tensor])
assert_type(poolserve.backward(MAX, array, array), NDArray[Any])
assert_type(poolserve.backward(MAX, tensor, tensor), torch.Tensor)
assert_type(poolserve.validate(MAX, tensor.shape, torch.float16).valid, bool)
assert_type(poolserve.validate(MAX, ["N", 3, None], np.float16).valid, bool)
assert_type(poolserve.translate(MAX, "onnx", array).code, str | None)
assert_type(poolserve.compare(MAX, tensor, (tensor, tensor)).match, bool)

poolserve.pool(3, array)  # type: ignore[call-overload]
poolserve.pool(MAX, array, threads="2")  # type: ignore[call-overload]
poolserve.validate(MAX, 3.0)  # type: ignore[arg-type]
poolserve.polo  # type: ignore[attr-defined]
"""


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="mypy is not installed")
def test_a_result_has_the_type_of_its_input(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # away from the project's own settings, which hide torch
    monkeypatch.setenv("MYPYPATH", str(ROOT / ".dev"))
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\nfollow_imports = silent\n")
    checked = subprocess.run([sys.executable, "-m", "mypy", "script.py"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
