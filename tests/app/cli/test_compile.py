"""`poolserve compile`, and what commands and the service do about the compiler."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from poolserve.kernels.cpu import warmup
from poolserve.kernels.cpu.jit import cache
from tests.app.cli.process import command, on_terminal
from tests.support.server import running, wait_until

pytestmark = pytest.mark.slow
HALVE = "pool torch.nn.MaxPool2d x.npy -o y.npy kernel_size=2"
WAITING = "Compiling for this kind of job"


@pytest.fixture
def copied_cache(run, tmp_path, monkeypatch):
    """A full cache that only new processes use."""
    status, out, _ = run("compile")
    assert status == 0
    assert f"{len(warmup.all_routines())} kernels in {cache.folder()}" in out
    monkeypatch.setenv("POOLSERVE_CACHE_DIR", str(tmp_path / "cache"))
    return shutil.copytree(cache.folder(), tmp_path / "cache" / cache.folder().name)


def test_only_a_terminal_is_told_of_the_wait_and_only_when_there_is_one(copied_cache):
    def forget():
        for stored in copied_cache.glob("*float32*"):
            stored.unlink()

    assert WAITING not in on_terminal(command(HALVE))
    forget()
    assert on_terminal(command(HALVE)).count(WAITING) == 1
    forget()
    assert subprocess.run(command(HALVE), capture_output=True, check=True).stderr == b""


def test_a_first_run_compiles_other_loops_too_but_only_its_own_kernel(run, tmp_path):
    other = warmup.all_routines()[-1]  # it stands in for all the others, which take a minute
    before = "from poolserve.kernels.cpu import warmup as w; last = w.all_routines()[-1:]; w.all_routines = last.copy"
    variables = os.environ | {"POOLSERVE_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run(command(HALVE, before), env=variables, check=True)
    stored = list(tmp_path.glob("cache/*/*"))
    loops = {path.stem for path in stored if path.suffix == ".ir"}
    assert other.loop in loops
    assert len(loops) > 1
    assert 1 <= len(stored) - len(loops) <= 2  # a float maximum has a second kernel, for NaN


def test_a_ready_service_compiles_what_its_cache_lacks(copied_cache):
    lost = list(copied_cache.glob("wide-*int16*"))
    assert lost
    for stored in lost:
        stored.unlink()
    with running():
        wait_until(lambda: all(map(Path.exists, lost)), seconds=300)


def test_a_folder_that_cannot_be_written_is_named(run):
    variables = os.environ | {"POOLSERVE_CACHE_DIR": "x.npy/cache"}
    result = subprocess.run(command("compile"), env=variables, capture_output=True, text=True)
    assert result.returncode
    assert "cannot write x.npy/cache" in result.stderr
