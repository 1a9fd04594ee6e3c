import http.client
import io

import pytest
from numpy.testing import assert_array_equal

from tests.app.wire import halved, head, problem, read_reply, request, tensor
from tests.service import from_npy, to_npy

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
