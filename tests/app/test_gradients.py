"""Gradients through each interface that users call."""

import asyncio
import io
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolserve
from poolserve.client import AsyncClient, Client
from poolserve.core.answers.validation import plan_for
from poolserve.schemas import MENU
from tests.app.cli.conftest import run  # noqa: F401
from tests.app.wire import problem
from tests.support import oracle
from tests.support.calls import random_inputs, valid_call
from tests.support.messages import tensor, to_npy
from tests.support.strategies import FLOATS, make_gradient
from tests.support.tensor_files import saved

MAX = "torch.nn.MaxPool2d"
ROUTE = "/v1/backward/torch.nn.MaxPool2d?kernel_size=2"
X = [[[1, 5, 2, 2], [5, 0, 2, 2]]]
GRAD = [[[0.5, 3]]]
RESULT = [[[0, 0.5, 3, 0], [0, 0, 0, 0]]]


@pytest.mark.parametrize("operator", MENU)
def test_every_operator_has_its_plans_gradient(server, operator):
    rng = random.Random(operator)
    params, shape, dtype = next(call for call in iter(lambda: valid_call(rng, operator), None) if call[2] in FLOATS)
    plan = plan_for(operator, params, shape, dtype)
    (x, *indices) = random_inputs(plan, 0)
    grad = make_gradient(plan)
    x = abs(x) if plan.norm else x
    with Client(server.url) as client:
        results = [face.backward(operator, x, grad, *indices, **params) for face in (poolserve, client)]
    assert results[0].tobytes() == results[1].tobytes()
    oracle.expect_gradient(plan, *(indices or [x]), grad)(results[0])


def test_a_window_that_ceil_clips_divides_by_its_own_cells():
    result = poolserve.backward("torch.nn.AvgPool2d((1, 3), ceil_mode=True)", [[[0] * 7]], [[[1, 1, 1]]])
    assert_array_equal(result, np.float32([[[1 / 3] * 6 + [1]]]))


def test_json_a_form_and_an_npz_give_the_same(server):
    x = np.float32(X)
    grad = np.float32(GRAD)
    reply = server.http.post(ROUTE, json={"input": X, "grad_output": GRAD}).json()
    assert reply == {"output": {"dtype": "float32", "shape": [1, 2, 4], "data": RESULT}, "indices": None}
    files = {"input": to_npy(x), "grad_output": to_npy(grad)}
    for reply in (
        server.http.post(ROUTE, files=files),
        server.http.post(ROUTE, content=saved(input=x, grad_output=grad)),
    ):
        assert np.load(io.BytesIO(reply.content)).tolist() == RESULT


def test_a_bare_gradient_takes_the_inputs_dtype_and_a_cast_converts_both(server):
    body = {"input": {"dtype": "float64", "data": X}, "grad_output": [[[0.1, 3]]]}
    assert server.http.post(ROUTE, json=body).json()["output"]["data"][0][0] == [0, 0.1, 3, 0]
    with Client(server.url) as client:
        for face in poolserve, client:
            for x in np.int8(X), np.float16(X):
                result = face.backward(MAX, x, np.float64(GRAD), kernel_size=2, cast="float16")
                assert result.dtype == np.float16
                assert result.tolist() == RESULT


WRONG = {
    "shape": ({"grad_output": X}, "grad_output is float32 [1, 2, 4], but must be float32 in the shape [1, 1, 2]"),
    "dtype": (
        {"grad_output": {"dtype": "float64", "data": GRAD}},
        "grad_output is float64 [1, 1, 2], but must be float32 in the shape [1, 1, 2]",
    ),
    "missing": ({}, "needs the tensor grad_output beside input"),
    "integers": ({"grad_output": [[[1, 2]]], "dtype": "int32"}, "only floats have a gradient"),
    "indices": ({"grad_output": GRAD, "indices": [[[0, 1]]]}, "takes no indices"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_tensor_is_told_what_is_right(server, name):
    fields, message = WRONG[name]
    assert message in problem(server.http.post(ROUTE, json={"input": X} | fields), 422)


def test_a_gradient_sent_to_the_wrong_place_is_refused(server):
    assert "needs input and grad_output" in problem(server.http.post(ROUTE, content=to_npy(np.float32(X))), 400)
    both = saved(input=np.float32(X), grad_output=np.float32(GRAD))
    assert "takes no grad_output" in problem(server.http.post(ROUTE.replace("backward", "pool"), content=both), 422)


def test_without_windows_the_gradient_is_zero(server):
    with Client(server.url) as client:
        for face in poolserve, client:
            x = tensor(2, 3, 4, 4)
            none = np.empty((2, 3, 0, 2), np.float32)
            assert_array_equal(face.backward("torch.nn.AdaptiveAvgPool2d((0, 2))", x, none), x * 0, strict=True)
            assert face.backward(MAX, x[:0], x[:0, :, :2, :2], kernel_size=2).shape == (0, 3, 4, 4)


def test_any_memory_order_threads_and_out_give_the_same_bits():
    x = tensor(4, 32, 150, 150)
    grad = tensor(4, 32, 75, 75) - 0.3
    layer = "torch.nn.MaxPool2d(3, 2, 1)"
    one = poolserve.backward(layer, x, grad, threads=1)
    out = np.empty_like(x)
    assert poolserve.backward(layer, np.asfortranarray(x), grad.astype(">f4"), out=out) is out
    assert out.tobytes() == one.tobytes()
    assert_allclose(one.sum((2, 3)), grad.sum((2, 3)), 1e-4, 1e-2)


SPLIT = {
    "planes": (MAX, (3, 37, 100, 100), {"kernel_size": 3, "stride": 2, "return_indices": True}),
    "channels last": ("tf.nn.avg_pool", (2, 120, 120, 37), {"ksize": 3, "strides": 2, "padding": "SAME"}),
    "without the pooled axes": ("keras.layers.GlobalMaxPooling2D", (3, 100, 100, 37), {}),
    "indices over all planes": ("onnx.MaxUnpool", (3, 37, 50, 50), {"kernel_shape": (2, 2), "strides": (2, 2)}),
}


@pytest.mark.parametrize("name", SPLIT)
def test_the_clients_split_a_gradient_that_passes_the_limits(tight, name):
    operator, shape, params = SPLIT[name]
    plan = plan_for(operator, params, (2 * shape[0], *shape[1:]), "float32")
    x, *indices = random_inputs(plan, 0)
    grad = make_gradient(plan)
    fractions = []

    async def asynchronously():
        async with AsyncClient(tight.url, api_key="sesame") as client:
            return await client.backward(operator, x, grad, *indices, **params)

    with Client(tight.url, api_key="sesame") as client:
        results = (
            client.backward(operator, x, grad, *indices, progress=fractions.append, **params),
            asyncio.run(asynchronously()),
        )
    assert len(fractions) > 1
    whole = poolserve.backward(operator, x, grad, *indices, **params)
    assert_array_equal(results[0], results[1])
    assert_allclose(results[0], whole, 1e-6, 1e-7)


def test_the_limit_on_work_holds(tight):
    x = np.ones((1, 1, 3_000_000), np.float16)
    route = "/v1/backward/torch.nn.LPPool1d?norm_type=1.5&kernel_size=1"
    key = {"authorization": "Bearer sesame"}
    body = saved(input=x[..., :2_000_000], grad_output=x[..., :2_000_000])
    assert tight.http.post(route, content=body, headers=key).status_code == 200
    huge = "/v1/backward/onnx.LpPool?p=5&kernel_shape=30000000&pads=29999999,29999999"
    reply = tight.http.post(huge, json={"input": [[[1]]], "grad_output": [[[1]]]}, headers=key)
    assert "max_work_seconds" in problem(reply, 413)


def test_the_command_takes_files_of_any_format(run, server):  # noqa: F811
    np.save("x.npy", np.float32(X))
    np.save("g.npy", np.float32(GRAD))
    np.float32(GRAD).tofile("g.bin")
    np.savez("both.npz", input=np.float32(X), grad_output=np.float32(GRAD))
    for files in "x.npy g.npy", "x.npy g.bin", "both.npz both.npz", f"x.npy g.npy --url {server.url}":
        outcome = run(f"backward {MAX} {files} -o dx.npy kernel_size=2")
        assert outcome.status == 0
        assert outcome.out == "dx.npy: output float32 1x2x4\n"
        assert outcome.err == ""
        assert np.load("dx.npy").tolist() == RESULT
    wrong = run(f"backward {MAX} x.npy x.npy -o dx.npy kernel_size=2")
    assert wrong.status == 1
    assert "must be float32 in the shape [1, 1, 2]" in wrong.err
