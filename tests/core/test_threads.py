"""A call in this process that is split among threads, and calls from several threads or processes."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolserve
from poolserve.kernels import cpu
from tests.app.wire import halved
from tests.support.messages import tensor

MAX = "torch.nn.MaxPool2d"
UNPOOL = "torch.nn.MaxUnpool2d"
LARGE = (2, 28, 200, 200)  # over 8 MiB, so that a cast has parts too


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_bounds_the_threads_at_work(threads, monkeypatch):
    seen = []
    fill = cpu.fill
    monkeypatch.setattr(cpu, "fill", lambda *arguments: (seen.append(threading.get_ident()), fill(*arguments)))
    monkeypatch.setattr(cpu, "estimate_seconds", lambda plan: 3)
    x = tensor(*LARGE)
    assert_array_equal(poolserve.pool(MAX, x, kernel_size=2, threads=threads), halved(x))
    assert len(set(seen)) <= threads < len(seen)
    with pytest.raises(ValueError, match="at least 1"):
        poolserve.pool(MAX, x, kernel_size=2, threads=0)


def test_an_error_in_any_part_reaches_the_caller():
    x = tensor(*LARGE)
    x[-1, -1, -1, -1] = 1e9
    with pytest.raises(ValueError, match="does not fit float16"):
        poolserve.pool(MAX, x, kernel_size=2, cast="float16")
    with pytest.raises(ValueError, match="indices holds 1000000000"):
        poolserve.pool(UNPOOL, x, x.astype(np.int32) * (x == 1e9), kernel_size=1)
    with pytest.raises(ValueError, match="no device 'tpu'"):
        poolserve.pool(MAX, x, kernel_size=2, device="tpu")


def pools_rightly(seed):
    x = tensor(1, 8, 100, 100, seed=seed)
    return np.array_equal(poolserve.pool(MAX, x, kernel_size=2), halved(x))


def test_threads_and_forked_children_may_call_at_once(monkeypatch):
    monkeypatch.setattr(cpu, "estimate_seconds", lambda plan: 1)  # so that each job is split among the workers
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(pools_rightly, range(24)))
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert all(children.map_async(pools_rightly, range(4)).get(120))
