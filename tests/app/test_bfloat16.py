"""bfloat16 in each encoding and interface, and as a cast."""

import base64
import io
import json
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

import poolserve
from poolserve.client import Client
from poolserve.core.tensors.elements import CastError, cast
from tests.app.cli.conftest import run  # noqa: F401
from tests.app.wire import problem
from tests.support.messages import to_npy

MAX = "torch.nn.MaxPool2d"
ROUTE = "/v1/pool/torch.nn.MaxPool2d?kernel_size=2"
X = np.array([[[1, 2.0**100, -np.inf, -np.inf, np.nan, 1], [3, 4, -np.inf, -np.inf, 5, 6]]], bfloat16)
Y = np.array([[[2.0**100, -np.inf, np.nan]]], bfloat16)


def is_result(array):
    return (array.dtype, array.shape, array.tobytes()) == (Y.dtype, Y.shape, Y.tobytes())


def b64(data):
    return base64.b64encode(data).decode()


def test_npy_files_hold_it_as_numpy_saves_it(server):
    saved = io.BytesIO()
    np.save(saved, np.asfortranarray(X))
    loaded = np.load(io.BytesIO(saved.getvalue()))
    for content in saved.getvalue(), to_npy(loaded):  # the second has lost the mark of its byte order
        assert is_result(np.load(io.BytesIO(server.http.post(ROUTE, content=content).content)).view(bfloat16))
    with Client(server.url) as client:
        assert all(is_result(face.pool(MAX, x, kernel_size=2)) for face in (poolserve, client) for x in (X, loaded))
    assert poolserve.validate(MAX, loaded, kernel_size=2).output.dtype == "bfloat16"


def test_each_form_of_json(server):
    def reply(**tensor):
        return server.http.post(ROUTE, json={"input": tensor}).json()["output"]

    assert reply(dtype="bfloat16", shape=X.shape, b64=b64(X.tobytes()))["b64"] == b64(Y.tobytes())
    assert base64.b64decode(reply(npy=b64(to_npy(X)))["npy"]).endswith(Y.tobytes())
    lists = reply(dtype="bf16", data=json.loads(json.dumps(X.tolist()), parse_constant=str))
    assert lists["dtype"] == "bfloat16"
    assert is_result(np.array(lists["data"], float).astype(bfloat16))


def test_the_inference_protocol(server):
    tensor = {"name": "input", "datatype": "BF16", "shape": X.shape, "parameters": {"binary_data_size": X.nbytes}}
    text = json.dumps({"inputs": [tensor], "parameters": {"kernel_size": 2, "binary_data_output": True}}).encode()
    headers = {"inference-header-content-length": str(len(text))}
    reply = server.http.post(f"/v2/models/{MAX}/infer", content=text + X.tobytes(), headers=headers)
    length = int(reply.headers["inference-header-content-length"])
    assert json.loads(reply.content[:length])["outputs"][0]["datatype"] == "BF16"
    assert reply.content[length:] == Y.tobytes()


@pytest.mark.parametrize("suffix", ["npy", "npz", "pb", "bin", "json"])
def test_the_command_reads_what_it_writes(run, suffix):  # noqa: F811
    np.save("x.npy", X)
    assert run(f"pool {MAX} x.npy -o same.{suffix} kernel_size=1").status == 0
    assert run(f"pool {MAX} same.{suffix} --shape 1,2,6 --dtype bf16 -o y.npy kernel_size=2").status == 0
    assert is_result(np.load("y.npy").view(bfloat16))
    assert run(f"compare {MAX} x.npy y.npy kernel_size=2").status == 0


def test_only_operators_whose_framework_takes_it_do(server):
    for operator, shape in ("onnx.GlobalLpPool", (1, 2, 4)), ("keras.layers.GlobalAveragePooling1D", (1, 4, 2)):
        assert poolserve.pool(operator, np.ones(shape, bfloat16)).dtype == bfloat16
    refusal = server.http.post("/v1/pool/mindspore.nn.MaxPool2d", content=to_npy(X))
    assert "it can be cast to float32" in problem(refusal, 422)


def test_a_comparison_knows_its_rounding():
    x = np.random.default_rng(0).random((1, 2, 9, 9)).astype(bfloat16)
    layer = "torch.nn.AvgPool2d(3, 1, 1)"
    exact = poolserve.pool(layer, x, cast="float64")
    assert all(poolserve.compare(layer, x, exact.astype(dtype)).match for dtype in (bfloat16, "float16", "float32"))
    other = poolserve.pool(layer, x, count_include_pad=False)
    assert poolserve.compare(layer, x, other).causes[0].kinds == ["divisor"]


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_a_cast_rounds_once(dtype):
    tie = 2**30 + 2**22  # halfway between two values. Through float32, its neighbours would become the tie.
    result = cast(np.array([tie - 1, tie, tie + 1, -tie - 1, tie + 2**23], dtype), np.dtype(bfloat16))
    assert [Fraction(value) / 2**23 for value in result.tolist()] == [128, 128, 129, -129, 130]


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (3.4e38, "float32", "bfloat16"),
        (1e300, "float64", "bfloat16"),
        (1e5, "bfloat16", "float16"),
        (300, "bfloat16", "int8"),
    ],
)
def test_a_cast_refuses_what_would_overflow(value, source, target):
    with pytest.raises(CastError, match=f"does not fit {target}"):
        cast(np.array([1, value], source), np.dtype(target))


@pytest.mark.parametrize(
    ("source", "target"), [("float64", "bfloat16"), ("float16", "bfloat16"), ("bfloat16", "float16")]
)
def test_a_cast_keeps_what_is_not_finite(source, target):
    values = [np.inf, -np.inf, np.nan, -0.0, 1.5]
    assert str(cast(np.array(values, source), np.dtype(target)).tolist()) == str(values)
