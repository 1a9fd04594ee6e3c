"""Forks while another thread imports, compiles or holds a lock."""

import ast
import os
import subprocess
import sys

import psutil
import pytest

from tests.kernels import forks
from tests.support.server import wait_until
from tests.test_layout import SOURCE, TREES

COMMAND = [sys.executable, "-P", "-W", "ignore::DeprecationWarning", forks.__file__]


def run(name, **variables):
    ended = subprocess.run([*COMMAND, name], env=os.environ | variables, capture_output=True, text=True)
    assert ended.stderr == ""
    assert ended.returncode == 0


def test_a_child_that_is_forked_while_a_thread_compiles_can_pool(tmp_path):
    run("compiling", POOLSERVE_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize("name", ["importing", "holding_locks", "building_a_model", "other_code_in_numba"])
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


def test_no_module_uses_the_cached_property_that_holds_a_lock():
    users = []
    for module in SOURCE:
        for node in ast.walk(TREES[module]):
            is_from_functools = isinstance(node, ast.ImportFrom) and node.module == "functools"
            if is_from_functools and "cached_property" in [alias.name for alias in node.names]:
                users.append(module)
    assert set(users) <= {"kernels.forking", "app.playground.draft"}  # for type checkers, and in the service alone
