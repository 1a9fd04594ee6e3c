import concurrent.futures
import contextlib
import re
import socket
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from poolserve.app.http.memory.buffers import Buffers
from tests.app.api.v1.test_forms import FORMS, UNPOOL, output_of
from tests.app.wire import halved, read_reply, request
from tests.support.messages import HALVE, POOL, from_npy, tensor, to_npy
from tests.support.server import running
from tests.support.tensor_files import saved

MIB = 1 << 20


def test_a_buffer_is_reused_only_when_its_last_view_has_gone():
    buffers = Buffers(limit=4 * MIB)
    first = buffers.take(MIB)
    first[:] = 1
    view = np.frombuffer(first.data[100:], np.uint8).data[:5]
    del first
    second = buffers.take(MIB)
    assert not second.any()
    del view
    assert buffers.take(MIB).all()


def test_buffers_past_the_limit_are_not_kept():
    buffers = Buffers(limit=MIB)
    buffers.take(2 * MIB)[:] = 1
    assert not buffers.take(2 * MIB).any()


def test_no_byte_of_one_request_reaches_the_reply_to_another(server):
    secret = np.full((1, 4, 512, 512), 0xA5A5A5A5, np.uint32).view(np.float32)
    x = np.zeros((1, 3, 250, 250), np.float32)
    probes = [
        (f"{HALVE}&return_indices=true&ceil_mode=true&padding=1", to_npy(x)),
        (UNPOOL, saved(input=x, indices=x.astype(np.int64))),
        ("/v1/pool/torch.nn.AvgPool2d?kernel_size=3&stride=1", to_npy(np.asfortranarray(x))),
        (f"{POOL}?kernel_size=1", [to_npy(x)[:-100_000]]),
        (f"{POOL}?kernel_size=1", [to_npy(np.asfortranarray(x.repeat(4, 0)))[:-100_000]]),
    ]
    for url, body in probes:
        server.http.post(f"{POOL}?kernel_size=1&return_indices=true", content=to_npy(secret))
        reply = server.http.post(url, content=body)
        assert reply.status_code == (400 if isinstance(body, list) else 200)
        assert b"\xa5" * 4 not in reply.content


def test_a_reply_stays_whole_while_it_waits_for_its_reader(server):
    x = tensor(1, 8, 512, 512)
    other = tensor(1, 8, 512, 512, seed=1)
    with server.connect() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        slow.sendall(request(x, f"{POOL}?kernel_size=1"))
        for _ in range(4):
            server.http.post(f"{POOL}?kernel_size=1", content=to_npy(other))
        assert_array_equal(from_npy(read_reply(slow).content), x)


def test_concurrent_requests_keep_to_their_own_buffers(server):
    def exchange(seed):
        x = tensor(1, 1 + seed % 7, 256, 256, seed=seed)
        reply = server.http.post(f"{HALVE}&return_indices=true", content=to_npy(x))
        assert_array_equal(from_npy(reply.content)["output"], halved(x))

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(exchange, range(64)))


@pytest.fixture(scope="module")
def forgetful():
    """Keeps no buffer for reuse, so that each request's own peak shows."""
    with running(max_inflight_bytes=1) as server:
        server.http.post(HALVE, content=to_npy(tensor(8, 512, 512)))
        yield server


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("form", "input_factor"),
    [
        *((form, 1) for form in ("npy", "big-endian", "chunked", "gzip", "npz", "multipart")),
        ("Fortran", 1),
        ("b64", 4 / 3),
    ],
)
def test_peak_memory_is_input_plus_output(forgetful, form, input_factor):
    x = np.ones((16, 4, 512, 512), np.float32)
    proc = Path(f"/proc/{forgetful.process.pid}")
    (proc / "clear_refs").write_text("5")
    before = psutil.Process(forgetful.process.pid).memory_info().rss
    assert output_of(forgetful.http.post(HALVE, **FORMS[form](x))).all()
    peak = int(re.search(r"VmHWM:\s*(\d+)", (proc / "status").read_text())[1]) << 10
    assert x.nbytes < peak - before < x.nbytes * (input_factor + 1 / 4) + 12 * MIB


def test_begun_uploads_do_not_pin_the_memory_of_finished_requests(server):
    x = tensor(1, 24, 512, 512)
    process = psutil.Process(server.process.pid)
    body = to_npy(x)
    begun = request(x)[:30_000]
    before = process.memory_info().rss
    with contextlib.ExitStack() as stack:
        for _ in range(30):
            server.http.post(HALVE, content=body).raise_for_status()
            stack.enter_context(server.connect()).sendall(begun)
        assert process.memory_info().rss - before < 150 * MIB
