"""The processes that compile: their order of work, their priority and their end."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from poolserve.kernels.cpu.jit.helpers import Helpers
from tests.support.server import wait_until


def test_a_helper_is_another_process_with_the_priority_asked_for():
    with Helpers(1, niceness=5) as helpers:
        assert helpers.call(os.getpid) != os.getpid()
        assert helpers.call(os.nice, 0) == min(os.nice(0) + 5, 19)


def test_another_threads_call_does_not_wait_for_a_shared_list():
    done = []
    with Helpers(1) as helpers:
        sharing = threading.Thread(
            target=helpers.share, args=(lambda _: done.append(helpers.call(time.sleep, 0.02)), range(100))
        )
        sharing.start()
        wait_until(lambda: done)
        helpers.call(os.getpid)
        done_before = len(done)
        sharing.join()
    assert done_before < len(done) == 100


def test_a_helper_that_cannot_start_is_reported_and_done_without(monkeypatch, tmp_path, caplog):
    (tmp_path / "numba.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Helpers(2) as helpers:
        assert [helpers.call(os.getpid), helpers.call(os.getpid)] == [os.getpid()] * 2
    assert caplog.text.count("helper process failed") == 1


def test_an_error_in_the_work_reaches_the_caller():
    with Helpers(1) as helpers, pytest.raises(ValueError, match="invalid literal"):
        helpers.share(lambda text: helpers.call(int, text), ["1", "x"])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_busy_helper_ends_when_its_parent_is_killed():
    script = """
import os, time
from poolserve.kernels.cpu.jit.helpers import Helpers
helpers = Helpers(1)
print(helpers.call(os.getpid), flush=True)
helpers.call(time.sleep, 60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        memory = Path(f"/proc/{int(parent.stdout.readline())}/maps")
        assert memory.read_text()
        parent.kill()

    def has_ended():
        try:
            return not memory.read_text()
        except OSError:
            return True

    wait_until(has_ended)
