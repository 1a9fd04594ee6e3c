import email.utils
import socket
import threading
import time

import httpx
import numpy as np
import pytest

from poolserve.client import ServiceError, TooLarge, Unavailable, retries
from poolserve.client.wire import IncomingReply, Request
from tests.app.wire import halved
from tests.support.messages import tensor, to_npy
from tests.support.server import free_port

MAX = "torch.nn.MaxPool2d"
X = tensor()
BODY = to_npy(halved(X))


def pauses_and_error(most_retries, status, headers=None, body=b""):
    """Return how long a call waits between attempts that all get this reply, and what it raises in the end."""
    request = Request("/")
    answer = IncomingReply(request, httpx.Response(status, headers=headers))
    answer.feed(body)
    pauses = []
    call = retries.send(request, most_retries)
    try:
        while next(call) is request:
            pauses.append(call.send(answer).seconds)
    except ServiceError as error:
        return pauses, error


def test_pauses_grow_up_to_a_bound():
    pauses, error = pauses_and_error(9, 503)
    assert type(error) is Unavailable
    assert error.status == 503
    for pause, longest in zip(pauses, [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 10], strict=True):
        assert longest / 2 <= pause <= longest


def test_retry_after_is_honoured():
    def pauses(retry_after):
        return pauses_and_error(1, 503, {"retry-after": retry_after})[0]

    assert 7 < pauses("7")[0] < 8
    assert 25 < pauses(email.utils.formatdate(time.time() + 30, usegmt=True))[0] < 31
    assert pauses("soon")[0] < 1
    assert pauses("3600") == []


@pytest.mark.parametrize("status", [301, 400, 401, 404, 413, 422, 500])
def test_other_refusals_are_not_retried(status):
    pauses, error = pauses_and_error(5, status)
    assert pauses == []
    assert error.status == status


def test_a_refusal_says_what_share_would_be_taken():
    _, error = pauses_and_error(0, 413, body=b'{"detail": "too much", "allowed": 1, "needed": 4}')
    assert type(error) is TooLarge
    assert error.share == 0.25


@pytest.fixture
def scripted(monkeypatch):
    """A server that reads one request from each connection, sends the next of some bytes, and hangs up."""
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)

    def answer(replies):
        for reply in replies:
            with listener.accept()[0] as connection, connection.makefile("rb") as file:
                headers = b"".join(iter(file.readline, b"\r\n"))
                file.read(int(headers.lower().split(b"content-length: ")[1].split()[0]))
                connection.sendall(reply)

    def start(*replies):
        threading.Thread(target=answer, args=(replies,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start


def reply(status, body=b""):
    return b"HTTP/1.1 %d X\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def test_drops_and_busy_replies_are_retried(connect, scripted):
    url = scripted(b"", reply(503), reply(200, BODY)[:-9], reply(502, b"<html>"), reply(200, BODY))
    np.testing.assert_array_equal(connect(url).pool(MAX, X, kernel_size=2), halved(X))


def test_a_proxy_with_a_lower_limit_gets_smaller_pieces(connect, scripted):
    url = scripted(reply(413, b"<html>"), *(reply(200, to_npy(halved(X)[:, [plane]])) for plane in (0, 1)))
    np.testing.assert_array_equal(connect(url, concurrency=1).pool(MAX, X, kernel_size=2), halved(X))


@pytest.mark.parametrize("body", [b"", b"<html>", b"<html>" * 5000, BODY[:-4], to_npy(X)], ids=len)
def test_a_reply_that_is_not_the_result_is_refused(connect, scripted, body):
    client = connect(scripted(reply(200, body), reply(200, body)))
    with pytest.raises(ServiceError, match="the reply"):
        client.pool(MAX, X, kernel_size=2)
    with pytest.raises(ServiceError, match="the reply"):
        client.validate(MAX, kernel_size=2)


def test_silence_is_not_retried(connect, scripted):
    with pytest.raises(ServiceError, match=r"no answer from 127\.0\.0\.1"):
        connect(scripted(), timeout=0.2).validate(MAX)


def test_an_absent_service_is_named(connect):
    port = free_port()
    with pytest.raises(Unavailable, match=rf"cannot reach 127\.0\.0\.1:{port}: .* \(tried 2 times\)"):
        connect(f"http://127.0.0.1:{port}", retries=1).pool(MAX, X, kernel_size=2)
