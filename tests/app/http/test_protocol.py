import contextlib
import http.client
import io
import itertools
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.app.wire import LONG_JOB, halved, in_chunks, problem, read_reply, request
from tests.support.messages import from_npy, head, tensor, to_npy
from tests.support.server import running, wait_until

INPUTS = [tensor(1, planes, 32, 32, seed=n) for n, planes in enumerate([1, 5, 1, 30, 3, 200, 1])]


def test_pipelined_requests_are_answered_in_order(server):
    with server.connect() as connection:
        connection.sendall(b"".join(map(request, INPUTS[:-1])) + request(INPUTS[-1], connection="close"))
        with connection.makefile("rb") as file:
            replies = io.BytesIO(file.read())
    for x in INPUTS:
        assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
        length = int(http.client.parse_headers(replies)["content-length"])
        assert_array_equal(from_npy(replies.read(length)), halved(x))


def test_a_connection_serves_on_after_a_refusal(server):
    with server.connect() as connection:
        for x in INPUTS:
            connection.sendall(request(x, "/v1/pool/torch.nn.MaxPool2d?kernel_size=0"))
            problem(read_reply(connection), 422)
            connection.sendall(request(x))
            assert_array_equal(from_npy(read_reply(connection).content), halved(x))


def test_expect_100_continue(tight):
    body = to_npy(INPUTS[-2])
    with tight.connect() as connection:
        connection.sendall(head(content_length=len(body), expect="100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_reply(connection).status_code == 200
        connection.sendall(head(content_length=1 << 30, expect="100-continue"))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_offer_of_http2_is_declined_and_the_body_kept(server):
    with server.connect() as connection:
        for x in INPUTS:
            connection.sendall(request(x, connection="Upgrade, HTTP2-Settings", upgrade="h2c", http2_settings=""))
            assert_array_equal(from_npy(read_reply(connection).content), halved(x))


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"hello\r\n\r\n" + bytes(10**6), 400),
        (head(content_length=-1), 400),
        (head(content_length=5, transfer_encoding="chunked"), 400),
        (head(transfer_encoding="chunked") + b"zz\r\n", 400),
        (head(padding="x" * 10**7), 431),
        (head()[:-2] + b"a: b\r\n" * 10**6, 431),
        (head(transfer_encoding="chunked") + b"0\r\n" + b"a: b\r\n" * 10**6, 431),
    ],
    ids=["not HTTP", "length", "two lengths", "chunk", "long header", "endless headers", "endless trailers"],
)
def test_bad_http_gets_a_problem_document(server, sent, status):
    with server.connect() as connection:
        connection.sendall(sent)
        problem(read_reply(connection), status)


def test_a_connection_that_says_nothing_is_closed(tight):
    with tight.connect() as connection:
        assert connection.recv(1) == b""


H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": ""}


def chunked(x, size=50_000, **headers):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in [*in_chunks(to_npy(x), size), b""])
    return head(transfer_encoding="chunked", **headers) + chunks


def replies_until_closed(connection):
    with connection.makefile("rb") as file:
        while status := file.readline():
            assert status == b"HTTP/1.1 200 OK\r\n"
            yield from_npy(file.read(int(http.client.parse_headers(file)["content-length"])))


def test_an_offer_of_http2_keeps_a_chunked_body_too(server):
    with server.connect() as connection:
        for x in INPUTS:
            connection.sendall(chunked(x, **H2C))
            assert_array_equal(from_npy(read_reply(connection).content), halved(x))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(INPUTS), st.booleans(), st.booleans()), min_size=1, max_size=6), st.data())
def test_requests_of_any_kind_cut_anywhere_and_then_a_half_close(server, kinds, data):
    sent = b"".join((chunked if is_chunked else request)(x, **H2C if offer else {}) for x, is_chunked, offer in kinds)
    cuts = sorted(data.draw(st.lists(st.integers(0, 200) | st.integers(0, len(sent)), max_size=4)))

    def send():
        for start, end in itertools.pairwise([0, *cuts, len(sent)]):
            connection.sendall(sent[start:end])
            time.sleep(0.002)
        connection.shutdown(socket.SHUT_WR)

    with server.connect() as connection, ThreadPoolExecutor(1) as thread:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread.submit(send)
        for output, (x, _, _) in zip(replies_until_closed(connection), kinds, strict=True):
            assert_array_equal(output, halved(x))


def test_thousands_of_pipelined_requests_are_all_answered(server):
    x = tensor(1, 2, 2)
    with server.connect() as connection, ThreadPoolExecutor(1) as thread:
        thread.submit(connection.sendall, (request(x) + chunked(x, 7)) * 1000 + request(x, connection="close"))
        assert [y.item() for y in replies_until_closed(connection)] == [x.max()] * 2001


def test_after_a_half_close_a_brief_job_is_answered_and_a_long_one_dropped(server):
    x = tensor(8, 64, 112, 112)
    with server.connect() as brief, server.connect() as long:
        brief.sendall(request(x))
        long.sendall(request(tensor(1, 1, 1000, dtype="float16"), LONG_JOB, x_request_id="half-closed"))
        for connection in brief, long:
            connection.shutdown(socket.SHUT_WR)
        assert_array_equal(next(replies_until_closed(brief)), halved(x))
        assert long.recv(1) == b""
    [event] = wait_until(lambda: [event for event in server.events("request") if event["id"] == "half-closed"])
    assert event["status"] == 499


def test_whatever_follows_a_reply_the_connection_has_a_timer():
    short_keep_alive = "from poolserve.app import cli, server; server._KEEP_ALIVE_SECONDS = 1; cli.run(['serve'])"
    with running(command=("-c", short_keep_alive), until="live", stall_seconds=0.5) as server:
        for headers, drip in ({}, b"\r\n"), ({"content_length": 10**6}, b"x"), ({"transfer_encoding": "chunked"}, b"0"):
            with server.connect() as connection:
                connection.sendall(head("/health/live", "GET", **headers))
                assert read_reply(connection).status_code == 200
                for _ in range(100):
                    connection.sendall(drip)
                    if select.select([connection], [], [], 0.1)[0]:
                        break
                else:
                    pytest.fail(f"{drip} kept the connection open")


def test_a_client_cannot_take_every_connection():
    with running(until="live", max_connections=20) as server, contextlib.ExitStack() as stack:
        elsewhere = socket.create_connection(("127.0.0.1", server.port), 30, source_address=("127.0.0.2", 0))
        hogs = [stack.enter_context(each) for each in (elsewhere, *(server.connect() for _ in range(60)))][1:]
        for connection in stack.enter_context(server.connect()), elsewhere:
            connection.sendall(head("/health/live", "GET"))
            assert read_reply(connection).status_code == 200
        assert len(select.select(hogs, [], [], 0)[0]) >= 41
