"""Requests that the tests share, and HTTP by hand for what no client library would send."""

import http.client

import httpx
import numpy as np

from tests.support.messages import HALVE, post, to_npy

# On 1000 float16 cells, this takes seconds on any number of threads that a test machine has, and gives 500 MB.
LONG_JOB = "/v1/pool/onnx.LpPool?p=5&kernel_shape=250000000&pads=249999999,249999999"


def halved(x):
    """What HALVE gives for an input with even sides."""
    rows = np.maximum(x[..., ::2, :], x[..., 1::2, :])
    return np.maximum(rows[..., ::2], rows[..., 1::2])


def in_chunks(data, size=50_000):
    return (data[at : at + size] for at in range(0, len(data), size))


def request(x, target=HALVE, **headers):
    return post(target, to_npy(x), **headers)


def read_reply(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def problem(reply, status):
    """Check that the reply is a problem document with this status, and return its detail."""
    assert reply.status_code == status, reply.text[:300]
    assert reply.headers["content-type"] == f"application/{'problem+' * ('error' not in reply.json())}json"
    assert reply.json()["status"] == status
    assert reply.json()["title"]
    assert ("retry-after" in reply.headers) == (status == 503)
    return reply.json()["detail"]
