import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolserve
from poolserve.client import Client, RuleError, ServiceError, UnknownOperator
from poolserve.schemas import MENU
from tests.app.wire import halved
from tests.cases.record import FILES, decode
from tests.support.messages import tensor

MAX = "torch.nn.MaxPool2d"


@pytest.mark.parametrize("shape", [(1, 2, 6, 8), (0, 3, 4, 4), (2, 16, 200, 200)])
def test_results_are_right_writable_and_owned(connect, server, shape):
    client = connect(server.url)
    x = tensor(*shape)
    alone = client.pool(MAX, x, kernel_size=2)
    output, indices = client.pool(MAX, x, kernel_size=2, return_indices=True)
    assert_array_equal(alone, halved(x), strict=True)
    assert_array_equal(output, alone, strict=True)
    restored = client.pool("torch.nn.MaxUnpool2d", output, indices, kernel_size=2)
    assert_array_equal(restored[restored != 0], x[restored != 0])
    assert np.count_nonzero(restored) == np.count_nonzero(output)
    for array in (alone, output, indices, restored):
        assert array.flags.owndata
        assert array.flags.writeable


def recorded_float32_cases():
    for file in FILES:
        for line in file.read_text().splitlines():
            case = json.loads(line)
            if "error" not in case and case["input"]["dtype"] == "float32":
                yield case


def test_parameters_mean_the_same_after_the_query_string(server):
    with Client(server.url) as client:
        for case in list(recorded_float32_cases())[::3]:
            x = decode(case["input"])
            indices = decode(case["positions"]) if "positions" in case else None
            wanted = poolserve.pool(case["op"], x, indices, **case["params"])
            np.testing.assert_equal(client.pool(case["op"], x, indices, **case["params"]), wanted, case["id"])


@pytest.mark.parametrize("kernel", [(2, 2), [2, 2], np.int32(2), (np.int64(2), 2), np.array([2, 2])])
def test_parameters_may_be_tuples_none_or_numpy_values(connect, server, kernel):
    client = connect(server.url)
    x = tensor()
    params = {"kernel_size": kernel, "stride": None, "ceil_mode": np.False_}
    assert_array_equal(client.pool(MAX, x, **params), halved(x))
    assert client.validate(MAX, x, **params).output.shape == [1, 2, 3, 4]


def test_infinite_parameters_travel(connect, server):
    client = connect(server.url)
    x = tensor()
    params = {"kernel_size": 2, "norm_type": np.inf}
    assert_array_equal(client.pool("torch.nn.LPPool2d", x, **params), halved(abs(x)))
    assert client.validate("torch.nn.LPPool2d", x, **params).valid


def test_cast_and_device(connect, server):
    client = connect(f"127.0.0.1:{server.port}/")
    x = tensor()
    output = client.pool("ascend.Pooling", x.tolist(), kernel_size=2, stride=2, cast=np.float16, device="cpu")
    assert_array_equal(output, halved(x.astype(float).astype(np.float16)), strict=True)
    with pytest.raises(ServiceError, match="does not fit float16") as refusal:
        client.pool(MAX, x * 1e9, kernel_size=2, cast="float16")
    assert pickle.loads(pickle.dumps(refusal.value)).status == 422
    with pytest.raises(ServiceError, match="no device 'cuda:9'"):
        client.pool(MAX, x, kernel_size=2, device="cuda:9")


def test_broken_rules_raise_with_the_violations_of_validate(connect, server):
    client = connect(server.url)
    x = tensor()
    params = {"kernel_size": 3, "stride": 7, "pad": 2.0}
    expected = client.validate("ascend.Pooling", x, **params).violations
    assert len(expected) == 3
    with pytest.raises(RuleError) as refusal:
        client.pool("ascend.Pooling", x, **params)
    assert refusal.value.violations == expected
    with pytest.raises(RuleError) as refusal:
        client.translate("ascend.Pooling", MAX, x, **params)
    assert refusal.value.violations == expected


def test_mistakes_are_named(connect, server):
    client = connect(server.url)
    x = tensor()
    with pytest.raises(UnknownOperator, match=MAX):
        client.pool("maxpool2d", x, kernel_size=2)
    with pytest.raises(ValueError, match="needs the tensor indices"):
        client.pool("torch.nn.MaxUnpool2d", x, kernel_size=2)
    with pytest.raises(ValueError, match="takes no indices"):
        client.pool(MAX, x, 2, kernel_size=2)
    with pytest.raises(ValueError, match="must be integers in the shape"):
        client.pool("torch.nn.MaxUnpool2d", x, x, kernel_size=2)
    with pytest.raises(ValueError, match="dtype is 'object'"):
        client.pool(MAX, x.astype(object), kernel_size=2, cast="float32")
    with pytest.raises(ValueError, match=r"out must be float32 \[1, 2, 3, 4\]"):
        client.pool(MAX, x, kernel_size=2, out=x)
    with pytest.raises(TypeError, match="cannot be a set"):
        client.pool(MAX, x, kernel_size={2})
    for url in ("ftp://localhost", "localhost:80000", ""):
        with pytest.raises(ValueError, match="not an http or https URL"):
            connect(url)
    with pytest.raises(ValueError, match="key holds a line break"):
        connect(server.url, api_key="open\nsesame")


def test_questions(connect, server):
    client = connect(server.url)
    assert client.validate("ascend.Pooling", (1, 1, 8, 8), kernel_size=2).output.dtype == "float16"
    assert client.validate("ascend.Pooling", kernel_size=256).unchecked
    assert not client.validate("ascend.Pooling", kernel_size=256, strict=True).valid
    port = client.translate(MAX, "onnx.MaxPool", (1, 1, 8, 8), "float32", kernel_size=2)
    assert port.verdict == "exact"
    assert port.steps[0].params["kernel_shape"] == [2, 2]
    assert [summary.name for summary in client.operators()] == list(MENU)
    assert "kernel_size" in client.describe(MAX).parameters["properties"]


def test_a_call_that_is_not_strict_says_so_to_the_service(connect, server):
    x = tensor(1, 1, 256, 256).astype(np.float16)
    output = connect(server.url).pool("ascend.Pooling", x, kernel_size=256, strict=False)
    assert output.ravel().tolist() == [x.max()]


def test_a_gradient_alone_may_need_the_cast(connect, server):
    x = tensor()
    grad_output = np.ones(halved(x).shape, np.float64)
    gradient = connect(server.url).backward(MAX, x, grad_output, kernel_size=2, cast="float32")
    assert_array_equal(gradient, poolserve.backward(MAX, x, grad_output, kernel_size=2, cast="float32"), strict=True)


def test_a_comparison_takes_its_tolerance_to_the_service(connect, server):
    client = connect(server.url)
    x = tensor()
    observed = halved(x) * 1.01
    assert not client.compare(MAX, x, observed, kernel_size=2).match
    assert client.compare(MAX, x, observed, kernel_size=2, rtol=0.02).match


def test_notes_on_a_layers_text_come_with_the_answer(connect, server):
    client = connect(server.url)
    line = "x = F.max_pool2d(F.relu(self.conv1(x)), 2)"
    notes = poolserve.validate(line).notes
    assert notes
    assert client.validate(line).notes == notes
    assert client.translate(line, "onnx", (1, 1, 4, 4)).notes == notes


def test_a_torch_tensor_gives_a_torch_tensor(connect, server):
    torch = pytest.importorskip("torch")
    output = connect(server.url).pool(MAX, torch.from_numpy(tensor()), kernel_size=2)
    assert isinstance(output, torch.Tensor)


def test_api_key(connect, small):
    assert connect(small.url, api_key="sesame\n").validate(MAX, kernel_size=2).valid
    with pytest.raises(ServiceError) as refusal:
        connect(small.url, api_key="barley").pool(MAX, tensor(), kernel_size=2)
    assert refusal.value.status == 401


def test_importing_the_client_loads_no_server():
    code = "import sys, poolserve.client; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "httpx" in modules
    assert not modules & {"numba", "llvmlite", "fastapi", "starlette", "uvicorn", "poolserve.app"}
