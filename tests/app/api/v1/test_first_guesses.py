"""Requests as a new user writes them."""

import numpy as np
import pytest

from tests.app.wire import halved, problem

MAX = "torch.nn.MaxPool2d"
SQUARE = [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("operator", "body", "dtype", "data"),
    [
        (MAX, {"input": SQUARE, "kernel_size": 2}, "float32", [[[4]]]),
        ("F.max_pool2d", {"input": {"data": SQUARE}, "params": {"kernel_size": 2}}, "float32", [[[4]]]),
        (MAX, {"input": SQUARE, "dtype": "torch.long", "kernel_size": 2}, "int64", [[[4]]]),
        (MAX, {"input": [1, 2, 3, 4], "shape": [1, 2, 2], "kernel_size": 2}, "float32", [[[4]]]),
        (MAX, {"input": [[[2**53 + 1]]], "kernel_size": 1, "cast": "INT64"}, "int64", [[[2**53 + 1]]]),
        ("ascend.Pooling", {"input": [SQUARE], "kernel_size": 2}, "float16", [[[[4]]]]),
        ("mindspore.ops.AvgPool", {"input": [SQUARE], "kernel_size": 2}, "float32", [[[[2.5]]]]),
        ("torch.nn.MaxUnpool1d", {"input": [[5]], "indices": [[1]], "kernel_size": 2}, "float32", [[0, 5]]),
    ],
)
def test_pooling(server, operator, body, dtype, data):
    output = server.http.post(f"/v1/pool/{operator}", json=body).json()["output"]
    assert output["dtype"] == dtype
    assert output["data"] == data


@pytest.mark.parametrize("side", [2, 200])
def test_a_bare_list_of_any_length_is_exact_or_refused(server, side):
    x = np.arange(side * side).reshape(1, side, side)
    output = server.http.post(f"/v1/pool/{MAX}", json={"input": x.tolist(), "kernel_size": 2}).json()["output"]
    assert output["data"] == halved(x).tolist()
    x[0, -1, -1] = 2**24 + 1
    reply = server.http.post(f"/v1/pool/{MAX}", json={"input": x.tolist(), "kernel_size": 2})
    assert "16777217, which the default float32 would round" in problem(reply, 400)


@pytest.mark.parametrize(
    ("method", "query", "body", "shape"),
    [
        ("GET", "kernel_size=2&shape=1,3,8,8&dtype=fp16", None, [1, 3, 4, 4]),
        ("POST", "kernel_size=2&shape=Nx3x8x?&dtype=half", None, ["N", 3, 4, None]),
        ("POST", "shape=-1,3,8,8", {"kernel_size": 2, "dtype": "FP16"}, [None, 3, 4, 4]),
        ("POST", "", {"kernel_size": 2, "input": {"shape": [None, 3, "H", 8], "dtype": "half"}}, [None, 3, None, 4]),
        ("POST", "dtype=float16", {"kernel_size": 2, "input": SQUARE}, [1, 1, 1]),
    ],
)
def test_validation(server, method, query, body, shape):
    verdict = server.http.request(method, f"/v1/validate/{MAX}?{query}", json=body).json()
    assert verdict["output"] == {"shape": shape, "dtype": "float16"}


def test_a_call_as_the_source_of_a_translation(server):
    body = {"source": "F.max_pool2d(x, 3, 2)", "target": "onnx", "shape": ["N", 3, 8, 8], "ceil_mode": True}
    (step,) = server.http.post("/v1/translate", json=body).json()["steps"]
    assert step["params"] == {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    body |= {"source": "nn.MaxPool2d(3)", "ceil_mode": False}
    assert "ambiguous" in problem(server.http.post("/v1/translate", json=body), 422)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (f"pool/{MAX}", {"x": SQUARE}, 400, '{"input": [[[1, 2], [3, 4]]], "kernel_size": 2}'),
        (f"pool/{MAX}", {"input": SQUARE, "kernel_size": 2, "params": {"kernel_size": 1}}, 422, "given twice"),
        (f"pool/{MAX}", {"input": SQUARE, "kernal_size": 2}, 422, "the closest is kernel_size"),
        ("pool/nn.MaxPool2d", {"input": SQUARE}, 404, "could be torch.nn.MaxPool2d, mindspore.nn.MaxPool2d"),
        (f"validate/{MAX}?shape=big", {}, 422, "not a shape"),
        (f"validate/{MAX}?shape=1,8,8", {"shape": [1, 9, 9]}, 422, "given twice"),
        ("translate", {"source": 3}, 422, "must be text"),
    ],
)
def test_a_wrong_guess_gets_its_cause(server, path, body, status, words):
    assert words in problem(server.http.post(f"/v1/{path}", json=body), status)
