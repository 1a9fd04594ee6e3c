import gzip
import http.client
import time

import numpy as np
import pytest

from tests.app import crowds
from tests.app.load import LEAKY, MB, overload, resident, soak
from tests.app.wire import problem
from tests.support.messages import HALVE, tensor, to_npy
from tests.support.server import running

pytestmark = pytest.mark.slow


def test_overload_gives_right_answers_or_503_within_the_budget():
    with running(max_inflight_bytes="16MiB", room_wait_seconds=0.02) as server:
        before = resident(server)
        outcomes, peak, _ = overload(server, 32, (2, 64, 112, 112), seconds=1.5)
    assert outcomes.keys() == {"right", "shed"}
    assert peak - before < 64 * MB


def test_a_soak_leaves_memory_flat(server):
    assert soak(server, 2000, warm_up=500) < 8 * MB


def test_the_soak_notices_a_planted_leak():
    with running(command=("-c", LEAKY)) as server:
        assert soak(server, 2000, warm_up=500) > 8 * MB


@pytest.fixture(scope="module")
def crowded():
    with running(log_level="warning") as server:
        yield server


@pytest.mark.parametrize("name", crowds.CROWDS)
def test_no_crowd_exhausts_a_default_server_or_shuts_another_client_out(crowded, name):
    server = crowded
    idle = resident(crowded)
    outcome = crowds.run(server, name, seconds=3)
    assert outcome.statuses.keys() == {200}, outcome
    assert outcome.peak - idle < crowds.CROWDS[name].most_mib << 20, outcome
    assert "Traceback" not in server.log()


def test_a_slow_reader_of_a_huge_reply_keeps_it_while_others_are_served(crowded):
    server = crowded
    with server.connect() as slow:
        slow.sendall(crowds.padded(500_000_000))
        with http.client.HTTPResponse(slow) as reply:
            reply.begin()
            for _ in range(12):
                reply.read(1 << 18)
                time.sleep(0.25)
                assert server.http.post(HALVE, content=to_npy(tensor(8, 512, 512))).status_code == 200
            assert sum(iter(lambda: len(reply.read(1 << 22)), 0)) == 500_000_129 - (12 << 18)


def test_a_request_that_would_pass_the_sizing_is_refused(crowded):
    body = gzip.compress(to_npy(np.zeros((1, 10_000, 10_000), np.uint8)), 1)
    reply = crowded.http.post(f"{HALVE}&cast=float64", content=body, headers={"content-encoding": "gzip"})
    assert "the memory that the request needs" in problem(reply, 413)
