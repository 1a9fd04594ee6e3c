import httpx
import numpy as np
import pytest

from poolserve.client.wire import IncomingReply, Request
from poolserve.core.tensors import npz


@pytest.mark.parametrize("size", [1, 7, 64, 129, 10_000])
def test_a_reply_may_arrive_in_any_chunks(size):
    looks_like_headers = np.frombuffer(b"\x93NUMPY\x01\x00" * 40, np.uint8)
    arrays = {"output": looks_like_headers, "indices": np.arange(320)}
    body = b"".join(npz.write(arrays))
    reply = IncomingReply(Request("/", media_type=npz.MEDIA_TYPE), httpx.Response(200))
    for start in range(0, len(body), size):
        reply.feed(body[start : start + size])
    np.testing.assert_equal(reply.arrays, list(arrays.values()))
