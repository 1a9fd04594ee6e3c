import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.cases.record import decode, encode
from tests.support.server import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not importlib.util.find_spec("torch") and "CI" not in os.environ, reason="torch is not installed")
def test_the_recorder_notices_and_stores_what_the_framework_gives(tmp_path):
    case = {"id": "new", "op": "torch.nn.MaxPool1d", "input": encode(np.array([[1.0, 3, 2, 0]])), "source": "torch"}
    file = tmp_path / "cases.jsonl"
    file.write_text("".join(json.dumps(case | {"params": {"kernel_size": size}}) + "\n" for size in (2, 0)))
    command = [sys.executable, "-m", "tests.cases.record", file]
    assert [subprocess.run(command + flags, cwd=ROOT).returncode for flags in ([], ["--write"], [])] == [1, 0, 0]
    pooled, refused = map(json.loads, file.read_text().splitlines())
    assert (decode(pooled["output"]).tolist(), refused["error"]) == ([[3, 2]], "RuntimeError")
