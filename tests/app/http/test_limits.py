import asyncio
import contextlib
import gzip
import select
import time

import httpx
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from poolserve.app.factory import create_app
from poolserve.app.settings import Settings
from tests.app.api.v1.test_forms import FORMS, GZIP, as_json, output_of
from tests.app.wire import halved, in_chunks, problem, read_reply, request
from tests.support.messages import HALVE, POOL, from_npy, head, tensor, to_npy
from tests.support.server import running, wait_until
from tests.support.tensor_files import claiming, saved

OVER = np.zeros((1, 9, 512, 512), np.float32)
GROW = "/v1/pool/torch.nn.AdaptiveMaxPool2d?output_size="


@pytest.mark.parametrize("form", ["npy", "chunked", "gzip", "compressed npz", "chunked multipart", "b64 gzip"])
def test_body_size(tight, form):
    assert "max_body_bytes" in problem(tight.http.post(HALVE, **FORMS[form](OVER)), 413)
    assert_array_equal(output_of(tight.http.post(HALVE, **FORMS[form](OVER[:, :5]))), halved(OVER[:, :5]))


@pytest.mark.parametrize(
    ("url", "body", "limit"),
    [
        (f"{GROW}5000", to_npy(tensor()), "max_output_bytes"),
        (f"{GROW}500", as_json("data", input=tensor()), "max_json_bytes"),
        (HALVE, as_json("data", input=OVER[:, :2]), "max_json_bytes"),
        (HALVE, b'{"input":' + b"[" * 100_000, "max_json_depth"),
    ],
    ids=["output", "reply in numbers", "JSON", "depth"],
)
def test_other_sizes(tight, url, body, limit):
    reply = tight.http.post(url, content=body)
    assert limit in problem(reply, 413)
    assert reply.json()["limit"] == limit
    assert reply.json()["needed"] > reply.json()["allowed"] == tight.http.get("/v1/limits").json()[limit]


RANK_32 = {"data": [1], "shape": [1] * 32}
UNPOOLED = {"input": RANK_32, "indices": RANK_32 | {"data": [0]}, "kernel_shape": [50_000] + [1] * 29}


@pytest.mark.parametrize(
    ("path", "fields", "items"),
    [
        ("pool/torch.nn.AdaptiveMaxPool3d", {"input": [[[[1]]]], "output_size": [200_000, 1, 1]}, 600_002),
        ("pool/torch.nn.AdaptiveAvgPool3d", {"input": [[[[1]]]], "output_size": [10**6, 1, 0]}, 2_000_002),
        ("pool/onnx.MaxUnpool", UNPOOLED, 30 * 50_000 + 3),
        (
            "backward/torch.nn.AdaptiveAvgPool3d",
            {
                "input": {"data": [1] * 100_000, "shape": [1, 100_000, 1, 1]},
                "grad_output": [[[[1]]]],
                "output_size": 1,
            },
            300_002,
        ),
    ],
    ids=["thin", "empty", "rank 32", "gradient"],
)
def test_a_replys_lists_count_like_its_numbers(tight, path, fields, items):
    reply = tight.http.post(f"/v1/{path}", json=fields)
    assert "max_json_bytes" in problem(reply, 413)
    assert reply.json()["needed"] == 4 * items
    assert "x-device" not in reply.headers  # nothing was computed
    assert tight.http.post(f"/v1/{path}", json=fields, headers={"accept": "application/x-npy"}).status_code == 200


def test_writing_a_reply_in_numbers_counts_as_memory():
    app = create_app(Settings(max_body_bytes="1MiB", max_output_bytes="4MiB", max_inflight_bytes="8MiB"))

    async def scenario():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as client:
            request = {"input": [[[1]]]}
            assert "max_inflight_bytes" in problem(await client.post(f"{GROW}500", json=request), 413)
            as_npy = await client.post(f"{GROW}500", json=request, headers={"accept": "application/x-npy"})
            assert as_npy.status_code == 200

    with contextlib.closing(app.state.service.devices["cpu"]):
        asyncio.run(scenario())


def test_a_forms_fields_are_limited_together(tight):
    fields = {f"name{number}": "1," * 1000 for number in range(9)}
    reply = tight.http.post(HALVE, files={"input": to_npy(tensor())}, data=fields)
    assert "the form's parameters" in problem(reply, 413)


@pytest.mark.parametrize("connection_header", ["keep-alive", "close"])
@pytest.mark.parametrize(
    ("target", "key", "planes", "status"),
    [
        (HALVE, "sesame", 40, 413),
        (HALVE, "wrong", 40, 401),
        ("/v1/pool/no", "sesame", 40, 404),
        (POOL, "sesame", 7, 422),
    ],
)
def test_a_refusal_reaches_a_client_that_sends_on(tight, connection_header, target, key, planes, status):
    x = np.zeros((planes, 512, 512), np.float32)
    sent = request(x, target, authorization=f"Bearer {key}", connection=connection_header)
    with tight.connect() as connection:
        connection.sendall(sent[:20_000])
        assert select.select([connection], [], [], 10)[0], "the refusal should not wait for the body"
        connection.sendall(sent[20_000:])
        problem(read_reply(connection), status)


@pytest.mark.parametrize(
    "start",
    [
        request(tensor())[:-9],
        request(OVER[:, :4])[:100_000],
        head(transfer_encoding="chunked") + b"fff\r\n{",
        head()[:-2],
    ],
    ids=["small body", "large body", "chunked body", "headers"],
)
def test_a_stalled_or_dripping_request_gets_408(tight, start):
    with tight.connect() as silent, tight.connect() as dripping:
        silent.sendall(start)
        dripping.sendall(start)
        for _ in range(8):
            if not select.select([dripping], [], [], 0.2)[0]:
                dripping.sendall(b"x")
        assert "stall_seconds" in problem(read_reply(silent), 408)
        assert "stall_seconds" in problem(read_reply(dripping), 408)


def test_a_slow_but_steady_upload_is_no_stall(tight):
    x = tensor(1, 1, 100, 100)
    with tight.connect() as connection:
        for chunk in in_chunks(request(x), 5000):
            connection.sendall(chunk)
            time.sleep(0.1)
        assert_array_equal(from_npy(read_reply(connection).content), halved(x))


def test_a_slow_but_steady_reader_gets_its_whole_reply(tight):
    with tight.connect() as connection:
        connection.sendall(request(tensor(), f"{GROW}2000", connection="close"))
        received = 0
        while chunk := connection.recv(1 << 20):
            received += len(chunk)
            time.sleep(len(chunk) / 30e6)
    assert received > 2 * 2000 * 2000 * 4


def test_a_reply_that_nobody_reads_is_given_up(tight):
    with tight.connect() as connection:
        connection.sendall(request(tensor(), f"{GROW}2000", x_request_id="unread"))
        [event] = wait_until(lambda: [event for event in tight.events("request") if event["id"] == "unread"])
        assert event["status"] == 408
        with pytest.raises(Exception, match=r"IncompleteRead|reset"):
            read_reply(connection)


@pytest.fixture(scope="module")
def patient():
    """Short of memory, and its stall timeout never comes to the rescue."""
    with running(max_inflight_bytes="48MiB", stall_seconds=600, room_wait_seconds=20, max_work_seconds=0.02) as server:
        yield server


def test_work(patient):
    reply = patient.http.post(
        "/v1/pool/torch.nn.LPPool2d?norm_type=2.5&kernel_size=9&stride=1", content=to_npy(OVER.repeat(8, 0))
    )
    assert "max_work_seconds" in problem(reply, 413)


@pytest.mark.parametrize(
    ("hog", "count"),
    [
        (request(OVER.repeat(4, 0))[:100], 40),
        (request(OVER.repeat(4, 0))[:100_000], 8),
        (request(OVER.repeat(5, 0))[:-1], 1),
        (request(OVER, f"{POOL}?kernel_size=1&return_indices=true"), 1),
    ],
    ids=["sends its header", "sends a little", "sends all but a byte", "never reads"],
)
def test_nobody_starves_the_others(patient, hog, count):
    x = tensor(1, 24, 512, 512)
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(patient.connect()).sendall(hog)
        time.sleep(0.2)
        assert_array_equal(output_of(patient.http.post(HALVE, content=to_npy(x))), halved(x))


def test_declared_sizes_allocate_nothing(server):
    process = psutil.Process(server.process.pid)
    before = psutil.Process(server.process.pid).memory_info().rss
    lie = claiming((1, 200, 512, 512))
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            sent = head(content_length=len(lie) + (200 << 20)) + lie + bytes(20_000)
            stack.enter_context(server.connect()).sendall(sent)
        problem(server.http.post(HALVE, content=gzip.compress(lie), headers=GZIP), 400)
        problem(server.http.post(HALVE, content=saved(x=OVER[0, 0]).replace(b"(512, 512)", b"(9**9,512)")), 400)
        assert process.memory_info().rss - before < 64 << 20
