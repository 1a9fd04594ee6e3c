import threading

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import poolserve
from poolserve.client import Client, TooLarge
from poolserve.client.pieces import Pieces
from poolserve.core.answers.validation import plan_for
from poolserve.core.call import Call
from poolserve.kernels import cpu
from tests.app.wire import halved
from tests.support.memory import traced
from tests.support.messages import tensor
from tests.support.server import running

MAX = "torch.nn.MaxPool2d"
ONNX = {"kernel_shape": (2, 2), "strides": (2, 2)}
EMPTY_WINDOWS = {"kernel_shape": (2, 2), "pads": (2, 0, 0, 0), "storage_order": 1}
CALLS = {
    "batch": (MAX, (23, 2, 32, 32), {"kernel_size": 3, "return_indices": True}),
    "channels": (MAX, (2, 37, 32, 32), {"kernel_size": 3, "return_indices": True}),
    "no batch": (MAX, (37, 32, 32), {"kernel_size": 2}),
    "channels last": ("tf.nn.max_pool", (2, 32, 32, 37), {"ksize": 3, "strides": 2, "padding": "SAME"}),
    "3d": ("torch.nn.MaxPool3d", (2, 19, 8, 16, 16), {"kernel_size": 2}),
    "global": ("onnx.GlobalMaxPool", (3, 19, 4, 4, 8, 8), {}),
    "onnx indices": ("onnx.MaxPool", (3, 37, 32, 32), ONNX | {"return_indices": True}),
    "onnx empty windows": ("onnx.MaxPool", (3, 9, 32, 32), EMPTY_WINDOWS | {"return_indices": True}),
    "output limit": ("torch.nn.AdaptiveMaxPool2d", (3, 5, 4, 4), {"output_size": 100}),
    "known limits": (MAX, (9, 33, 32, 32), {"kernel_size": 2}),
}
LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[::-1, ..., ::2],
    "big-endian": lambda x: x.astype(">f4"),
}


def check_in_pieces(client, call, layout):
    operator, shape, params = CALLS[call]
    x = LAYOUTS[layout](tensor(*shape))
    fractions_done = []
    result = client.pool(operator, x, progress=fractions_done.append, **params)
    np.testing.assert_equal(result, poolserve.pool(operator, x, **params))
    assert len(fractions_done) > 1
    assert fractions_done[-1] == 1


@pytest.mark.parametrize("call", CALLS)
def test_pieces_give_the_whole_result(connect, small, call):
    check_in_pieces(connect(small.url, api_key="sesame"), call, "C")


@pytest.mark.parametrize("layout", ["Fortran", "strided", "big-endian"])
@pytest.mark.parametrize("call", CALLS)
def test_pieces_are_cut_from_any_layout(small, call, layout):
    with Client(small.url, api_key="sesame") as client:
        check_in_pieces(client, call, layout)


@pytest.mark.parametrize("layout", ["C", "Fortran"])
@pytest.mark.parametrize(
    ("pool", "unpool", "params", "size"),
    [
        (MAX, "torch.nn.MaxUnpool2d", {"kernel_size": 2}, "output_size"),
        ("onnx.MaxPool", "onnx.MaxUnpool", ONNX, "output_shape"),
    ],
)
def test_unpooling_in_pieces(connect, small, pool, unpool, params, size, layout):
    x = tensor(3, 41, 33, 33)
    output, indices = map(LAYOUTS[layout], poolserve.pool(pool, x, return_indices=True, **params))
    params = params | {size: x.shape}
    before = indices.copy()
    result = connect(small.url, api_key="sesame").pool(unpool, output, indices, **params)
    assert_array_equal(result, poolserve.pool(unpool, output, indices, **params), strict=True)
    assert_array_equal(indices, before)


def test_what_cannot_be_split_says_why(connect, small):
    client = connect(small.url, api_key="sesame")
    for side in (200, 1000):  # learnt from a refusal, and from the limits
        with pytest.raises(TooLarge, match=r"one plane alone .* 65536 \(max_body_bytes\)"):
            client.pool(MAX, tensor(1, 2, side, side), kernel_size=2)
    x = tensor(3, 41, 16, 16)
    with pytest.raises(TooLarge, match="outside their own plane"):
        client.pool("onnx.MaxUnpool", x, np.zeros(x.shape, int), **ONNX)


def test_work_over_the_limit_is_split():
    x = tensor(4, 16, 64, 64)
    seconds = cpu.estimate_seconds(plan_for(MAX, {"kernel_size": 2}, x.shape, x.dtype))
    with running(max_work_seconds=seconds / 3) as server, Client(server.url) as client:
        assert_array_equal(client.pool(MAX, x, kernel_size=2), halved(x))
        assert [event["status"] for event in server.events("request")].count(413) >= 1


def test_pieces_are_sent_together_but_only_so_many(small):
    class Counting(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.method == "POST" and threading.current_thread() not in senders:
                senders.add(threading.current_thread())
                meeting.wait()
            return super().handle_request(request)

    x = tensor(9, 33, 32, 32)
    senders = set()
    meeting = threading.Barrier(3, timeout=30)
    with Client(small.url, api_key="sesame", concurrency=3, transport=Counting()) as client:
        assert_array_equal(client.pool(MAX, x, kernel_size=2), halved(x))
    assert len(senders) == 3


@pytest.mark.parametrize(("connect", "fortran"), [("blocking", True), ("async", False)], indirect=["connect"])
def test_a_mapped_tensor_is_never_loaded_whole(connect, server, tmp_path, fortran):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (1, 20, 2048, 1024), fortran)
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", np.float32, (1, 20, 1024, 512))
    x[0, :, 5, 7] = np.arange(20)
    client = connect(server.url, concurrency=2)
    with traced() as used:
        assert client.pool(MAX, x, kernel_size=2, out=out) is out
    assert used.peak < x.nbytes / 2
    assert out[0, :, 2, 3].tolist() == list(range(20))
    assert out.sum() == 190


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 90), st.sampled_from("CF"))
def test_boxes_cover_each_plane_once(batch, channels, most, order):
    x = np.zeros((batch, channels, 2, 2), order=order)
    pieces = Pieces(Call.from_python(MAX, {"kernel_size": 2}, x, None, True), "auto")
    for box in pieces.boxes(most):
        assert 0 < pieces.planes_in(box) <= max(most, 1)
        x[box] += 1
    assert (x == 1).all()


@pytest.mark.parametrize(("order", "piece_shape"), [("C", (1, 4, 2, 2)), ("F", (4, 1, 2, 2))])
def test_the_axis_with_the_longest_stride_is_cut_first(order, piece_shape):
    x = np.zeros((4, 4, 2, 2), order=order)
    pieces = Pieces(Call.from_python(MAX, {"kernel_size": 2}, x, None, True), "auto")
    assert [x[box].shape for box in pieces.boxes(4)] == [piece_shape] * 4
