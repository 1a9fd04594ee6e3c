"""The built wheel, away from the checkout, does the main job."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.support.messages import from_npy, to_npy
from tests.support.server import ROOT, running

pytestmark = pytest.mark.slow


def test_the_wheel_serves(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        packed = {name.removeprefix("poolserve/") for name in wheel.namelist()}
    sources = (
        path
        for folder in ("app", "client", "core", "kernels", "package", "porting", "schemas")
        for path in (ROOT / folder).rglob("*.*")
    )
    assert {
        path.relative_to(ROOT).as_posix().removeprefix("package/") for path in sources if path.suffix != ".pyc"
    } <= packed
    script = f"from poolserve.app import cli; assert cli.__file__.startswith({str(tmp_path)!r}); cli.main()"
    x = np.random.default_rng(0).random((8, 64, 112, 112), np.float32)
    with running({"PYTHONPATH": str(tmp_path)}, ("-c", script, "serve")) as server:
        reply = server.http.post("/v1/pool/torch.nn.MaxPool2d?kernel_size=2", content=to_npy(x))
    np.testing.assert_array_equal(from_npy(reply.content), x.reshape(8, 64, 56, 2, 56, 2).max((3, 5)))
