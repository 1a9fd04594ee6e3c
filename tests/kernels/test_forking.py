"""Forks while another thread imports, compiles or holds a lock."""

import os
import subprocess
import sys

import psutil
import pytest

from benchmarks.server import wait_until
from tests.kernels import forks

COMMAND = [sys.executable, "-P", "-W", "ignore::DeprecationWarning", forks.__file__]


def run(name, **variables):
    ended = subprocess.run([*COMMAND, name], env=os.environ | variables, capture_output=True, text=True)
    assert ended.stderr == ""
    assert ended.returncode == 0


def test_a_child_that_is_forked_while_a_thread_compiles_can_pool(tmp_path):
    run("compiling", POOLSERVE_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize("name", ["importing", "holding_locks", "other_code_in_numba"])
def test_a_child_inherits_no_held_lock(name):
    assert forks.pools()  # so that the cache has its code
    run(name)


def test_a_child_neither_uses_its_parents_helper_nor_keeps_it_alive():
    def has_ended():
        try:
            return psutil.Process(helper).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with subprocess.Popen([*COMMAND, "with_a_helper"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        helper = int(parent.stdout.readline())
        wait_until(has_ended)
