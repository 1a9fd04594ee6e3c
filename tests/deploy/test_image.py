"""Builds the image with buildah, which needs no engine, on a base made from Debian's packages, and serves from it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pytest

from poolserve.kernels.cpu.simd import target
from tests.app.wire import halved
from tests.support.messages import HALVE, from_npy, tensor, to_npy
from tests.support.server import ROOT, free_port, wait_until

CAN_BUILD = shutil.which("buildah") and shutil.which("mmdebstrap") and os.geteuid() == 0
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CAN_BUILD and "CI" not in os.environ, reason="it needs buildah, mmdebstrap and root"),
]
PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates"
BUNDLE_VARIABLES = "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"


class Container(NamedTuple):
    buildah: list[str]
    name: str
    config: dict

    def run(self, *command, **variables):
        """As the image's own user. Chroot isolation shares this machine's network."""
        return [
            *self.buildah,
            "run",
            *(f"--env={name}={value}" for name, value in variables.items()),
            self.name,
            *command,
        ]


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    def call(*arguments):
        result = subprocess.run([*buildah, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result.stdout.strip()

    folder = tmp_path_factory.mktemp("image")
    storage = "--storage-driver=vfs", f"--root={folder}/root", f"--runroot={folder}/run"
    buildah = ["env", "BUILDAH_ISOLATION=chroot", "buildah", *storage]
    try:
        subprocess.run(
            ["mmdebstrap", "--variant=apt", f"--include={PACKAGES}", "bookworm", folder / "base.tar"], check=True
        )
        call("add", base := call("from", "scratch"), folder / "base.tar", "/")
        if bundle := next(filter(None, map(os.environ.get, BUNDLE_VARIABLES)), None):
            call("copy", base, bundle, "/etc/bundle.pem")
            call("config", "--env=PIP_CERT=/etc/bundle.pem", base)
        call("commit", "--rm", base, "base")
        call("bud", "--format=docker", "--pull-never", "--build-arg=BASE=localhost/base", "--tag=poolserve", ROOT)
        config = json.loads(call("inspect", "--type=image", "poolserve"))["Docker"]["config"]
        yield Container(buildah, call("from", "--pull-never", "poolserve"), config)
    finally:
        shutil.rmtree(folder)  # it is several gigabytes


@contextlib.contextmanager
def serving(container, **variables):
    variables |= {"POOLSERVE_HOST": "127.0.0.1", "POOLSERVE_PORT": (port := free_port()), "POOLSERVE_DRAIN_SECONDS": 0}
    serve = container.run(*container.config["Entrypoint"], *container.config["Cmd"], **variables)
    health_check = container.run(*container.config["Healthcheck"]["Test"][1:], **variables)
    with (
        subprocess.Popen(serve, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        ready = next(json.loads(line) for line in process.stderr if b'"ready"' in line)
        try:
            wait_until(lambda: subprocess.run(health_check).returncode == 0)
            yield http, Path(f"/proc/{ready['pid']}")
        finally:
            os.kill(ready["pid"], signal.SIGTERM)


@pytest.mark.parametrize("level", target.LEVELS[target.LEVELS.index(target.LEVEL) :], ids=lambda level: level.name)
def test_the_image_serves_as_its_own_user_and_holds_every_kernel_for(container, level):
    features = {"NUMBA_CPU_NAME": level.cpu, "NUMBA_CPU_FEATURES": level.features or ","}
    script = "from poolserve.kernels.cpu import warmup as w; print(w.cache.folder().name, w.missing_routines())"
    folder, missing = subprocess.check_output(container.run("python", "-c", script, **features), text=True).split(
        " ", 1
    )
    assert (folder.rpartition("-")[0], missing) == (level.name, "[]\n")
    with serving(container, **features) as (http, process):
        assert "Uid:\t10001\t" in (process / "status").read_text()
        for x in tensor(2, 3, 40, 50), tensor(2, 3, 40, 50, dtype="int16"):
            np.testing.assert_array_equal(from_npy(http.post(HALVE, content=to_npy(x)).content), halved(x))
