import asyncio
import json

import httpx
import kserve
import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from poolserve.schemas import MENU
from poolserve.schemas.names import spellings
from tests.app.wire import halved, in_chunks, problem, read_reply
from tests.support.messages import head, tensor

MODEL = "torch.nn.MaxPool2d"
INFER = f"/v2/models/{MODEL}/infer"
LENGTH = "inference-header-content-length"
SQUARE = {"name": "input", "datatype": "FP32", "shape": [1, 2, 2], "data": [1, 4, 3, 2]}
AS_BYTES = {"data": None, "parameters": {"binary_data_size": 16}}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def inputs(binary=True, **arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in arrays.items()
    ]


def message(changes=(), parameters=(), **fields):
    return {"inputs": [SQUARE | dict(changes)], "parameters": {"kernel_size": 2} | dict(parameters)} | fields


def send(server, fields, data=b"", **headers):
    text = json.dumps(fields).encode()
    return server.http.post(INFER, content=text + data, headers={LENGTH: str(len(text))} | headers)


def test_health_and_server_metadata(server, client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready(MODEL)
    assert client.is_model_ready(MODEL, "1")
    assert not client.is_model_ready(MODEL, "2")
    assert not client.is_model_ready("resnet")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert server.http.get("/v2/").json() == client.get_server_metadata()
    # KServe's client reads these bodies, where Triton's looks only at the status.
    assert server.http.get("/v2/health/live").json() == {"live": True}
    assert server.http.get("/v2/health/ready").json() == {"live": True, "ready": True}
    assert server.http.get(f"/v2/models/{MODEL}/ready").json() == {"name": MODEL, "ready": True}


@pytest.mark.parametrize("name", MENU)
def test_each_model_does_what_its_metadata_says_and_agrees_with_v1(server, client, name):
    example = MENU[name].example
    metadata = client.get_model_metadata(name, "1")
    arrays = {"input": tensor(*example.shape, dtype=example.dtype)}
    if example.operands:
        arrays["indices"] = np.reshape(example.operands["indices"], example.shape)
    params = example.params | ({"pad_mode": "pad"} if "pad_mode" in MENU[name].parameters() else {})
    texts = {key: ",".join(map(str, value)) if isinstance(value, list) else value for key, value in params.items()}
    wanted = [triton.InferRequestedOutput(output["name"]) for output in metadata["outputs"]]
    result = client.infer(name, inputs(**arrays), outputs=wanted, parameters=texts)

    def kinds(tensors):
        return [(each["name"], each["datatype"], len(each["shape"])) for each in tensors]

    assert kinds(metadata["inputs"]) == [(key, np_to_triton_dtype(x.dtype), x.ndim) for key, x in arrays.items()]
    assert kinds(metadata["outputs"]) == kinds(result.get_response()["outputs"])
    body = {key: {"dtype": x.dtype.name, "data": x.tolist()} for key, x in arrays.items()} | {"params": params}
    expected = server.http.post(f"/v1/pool/{name}", json=body).json()["output"]
    np.testing.assert_array_equal(result.as_numpy("output"), np.array(expected["data"], expected["dtype"]), strict=True)


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64"])
def test_json_and_binary_tensors_in_any_mix(client, binary_in, binary_out, dtype):
    x = np.abs(tensor(1, 2, 1, 100, 120)).astype(dtype)
    x.flat[:5:2] = [np.nan, np.inf, 0.1] if x.dtype.kind == "f" else np.iinfo(dtype).max
    outputs = [triton.InferRequestedOutput("output", binary_out)]
    parameters = {"kernel_size": "1,2,2", "stride": "(1, 2, 2)"}
    result = client.infer("mindspore.nn.MaxPool3d", inputs(binary_in, input=x), outputs=outputs, parameters=parameters)
    np.testing.assert_array_equal(result.as_numpy("output"), halved(x), strict=True)
    assert ("data" in result.get_output("output")) != binary_out


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("shape", [(0, 2, 4, 4), (1, 2, 4, 4), (2, 64, 112, 112)])
def test_all_that_tritonclient_may_add(client, compression, shape):
    x = tensor(*shape)
    result = client.infer(
        MODEL,
        inputs(input=x),
        model_version="1",
        request_id='né "1"',
        sequence_id=7,
        priority=1,
        timeout=10**6,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
        parameters={"kernel_size": 2},
    )
    np.testing.assert_array_equal(result.as_numpy("output"), halved(x), strict=True)
    assert result.get_response().items() >= {"id": 'né "1"', "model_name": MODEL, "model_version": "1"}.items()


def test_indices_come_on_request_and_unpool(client):
    x = np.abs(tensor())
    parameters = {"kernel_size": 2}
    wanted = [triton.InferRequestedOutput("indices"), triton.InferRequestedOutput("output")]
    pooled = client.infer(MODEL, inputs(input=x), outputs=wanted, parameters=parameters)
    assert [output["name"] for output in pooled.get_response()["outputs"]] == ["indices", "output"]
    pair = inputs(indices=pooled.as_numpy("indices"), input=pooled.as_numpy("output"))
    unpooled = client.infer("torch.nn.MaxUnpool2d", pair, parameters=parameters).as_numpy("output")
    np.testing.assert_array_equal(unpooled, np.where(x == halved(x).repeat(2, -1).repeat(2, -2), x, 0))


def test_every_name_gives_the_indices_that_its_metadata_lists_or_refuses_them(server):
    given = set()
    for name in {spelling.model.name for spelling in spellings().values()} - MENU.keys():
        model = spellings()[name].model
        if model.operands:
            continue
        cells = tensor(*model.example.shape)
        x = {"name": "input", "datatype": "FP32", "shape": cells.shape, "data": cells.tolist()}
        fields = {"inputs": [x], "parameters": model.example.params, "outputs": [{"name": "indices"}]}
        reply = server.http.post(f"/v2/models/{name}/infer", json=fields)
        listed = [output["name"] for output in server.http.get(f"/v2/models/{name}").json()["outputs"]]
        if "indices" in listed:
            assert [output["name"] for output in reply.json()["outputs"]] == ["indices"], name
            given.add(name)
        else:
            assert "has no output named indices" in problem(reply, 422), name
    assert {"mindspore.ops.max_pool2d", "mindspore.ops.MaxPoolWithArgmaxV2"} <= given


@pytest.mark.parametrize("data", [[1, 4, 3, 2], [[[1, 4], [3, 2]]]])
def test_plain_json(server, data):
    reply = server.http.post(INFER, json=message({"data": data}, {"return_indices": True}))
    assert reply.headers["content-type"] == "application/json"
    assert reply.headers["x-device"] == "cpu"
    assert LENGTH not in reply.headers
    assert reply.json()["outputs"] == [
        {"name": "output", "datatype": "FP32", "shape": [1, 1, 1], "data": [4]},
        {"name": "indices", "datatype": "INT64", "shape": [1, 1, 1], "data": [1]},
    ]


def test_an_outputs_own_choice_overrides_the_requests(server):
    outputs = [{"name": "output", "parameters": {"binary_data": False}}, {"name": "indices"}]
    reply = server.http.post(INFER, json=message(parameters={"binary_data_output": True}, outputs=outputs))
    length = int(reply.headers[LENGTH])
    output, indices = json.loads(reply.content[:length])["outputs"]
    assert output["data"] == [4]
    assert indices["parameters"] == {"binary_data_size": 8}
    assert reply.content[length:] == (1).to_bytes(8, "little")


def test_a_chunked_body_with_options_in_the_parameters_and_the_query(server):
    text = json.dumps(message(AS_BYTES, {"cast": "float16"})).encode()
    body = in_chunks(text + np.array([1, 4, 3, 2], "<f4").tobytes(), 7)
    reply = server.http.post(f"{INFER}?device=cpu", content=body, headers={LENGTH: str(len(text))})
    assert reply.json()["outputs"] == [{"name": "output", "datatype": "FP16", "shape": [1, 1, 1], "data": [4]}]


def test_the_documents_example_works(server):
    example = server.http.get("/openapi.json").json()["components"]["schemas"]["InferRequest"]["example"]
    assert server.http.post(INFER, json=example).json()["outputs"][0]["data"] == [4]


@pytest.mark.parametrize(
    ("fields", "data", "status", "cause"),
    [
        ({}, b"", 422, "inputs: Field required"),
        (message({"name": "x"}), b"", 400, "must be input"),
        (message(inputs=[SQUARE, SQUARE]), b"", 400, "must be input"),
        (message(inputs=[SQUARE, SQUARE | {"name": "indices"}]), b"", 422, "takes no indices"),
        (message({"datatype": "BYTES"}), b"", 400, "'BYTES', not one of FP16"),
        (message({"datatype": "BOOL"}), b"", 422, "bool"),
        (message({"shape": [-1, 2, 2]}), b"", 400, "negative"),
        (message({"shape": [1, 2, 3]}), b"", 400, "data has the shape [4]"),
        (message({"data": None}), b"", 400, "exactly one of"),
        (message(AS_BYTES | {"data": [1, 2, 3, 4]}), bytes(16), 400, "exactly one of"),
        (message(AS_BYTES), bytes(15), 400, "cut short"),
        (message(AS_BYTES), bytes(17), 400, "goes on after"),
        (message(AS_BYTES | {"shape": [1, 2, 3]}), bytes(16), 400, "needs 24 bytes"),
        (message({"parameters": {"shared_memory_region": "a"}}), b"", 422, "shared_memory_region"),
        (message(outputs=[{"name": "output", "parameters": {"classification": 3}}]), b"", 422, "classification"),
        (message(outputs=[{"name": "y"}]), b"", 422, "'output' or 'indices'"),
        (message(parameters={"return_indices": False}, outputs=[{"name": "indices"}]), b"", 422, "is false"),
        (message(parameters={"binary_data_output": "yes"}), b"", 422, "true or false"),
        (message(parameters={"kernel_size": 2.0}), b"", 422, "kernel_size is 2.0"),
        (message(parameters={"strides": 2}), b"", 422, "stride"),
        (message(parameters={"device": "tpu"}), b"", 422, "no device 'tpu'"),
    ],
)
def test_a_bad_request_gets_the_protocols_error(server, fields, data, status, cause):
    reply = send(server, fields, data)
    assert cause in problem(reply, status)
    assert reply.json()["error"] == reply.json()["detail"]


@pytest.mark.parametrize("length", ["0", "-1", "ten", "9999", "9" * 5000])
def test_a_wrong_json_length(server, length):
    assert "Inference-Header-Content-Length" in problem(send(server, message(), **{LENGTH: length}), 400)


def test_tritonclient_shows_the_cause(client):
    x = inputs(input=tensor())
    with pytest.raises(InferenceServerException, match=rf"404.*the closest is {MODEL}"):
        client.infer("torch.nn.MaxPool2D", x)
    with pytest.raises(InferenceServerException, match=r"404.*only the version 1"):
        client.infer(MODEL, x, model_version="2")
    with pytest.raises(InferenceServerException, match=r"422.*has no output named indices"):
        client.infer(
            "torch.nn.AvgPool2d", x, outputs=[triton.InferRequestedOutput("indices")], parameters={"kernel_size": 2}
        )


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


def changes(*names):
    return st.dictionaries(st.sampled_from(names), VALUES, max_size=1)


@given(
    changes("name", "datatype", "shape", "data", "parameters"),
    changes("kernel_size", "return_indices", "binary_data_output", "device", "cast"),
    changes("id", "inputs", "outputs"),
)
def test_no_value_gives_a_500(server, of_input, parameters, fields):
    assert send(server, message(of_input, parameters, **fields)).status_code in (200, 400, 413, 422)


@pytest.mark.parametrize(
    ("operator", "outputs"),
    [("mindspore.nn.MaxPool2d", ["output", "indices"]), ("ascend.onnx.MaxPool", ["output"])],
)
def test_indices_are_listed_only_where_some_call_gives_them(server, operator, outputs):
    metadata = server.http.get(f"/v2/models/{operator}").json()
    assert [output["name"] for output in metadata["outputs"]] == outputs


def test_the_key_limits_and_metrics_are_the_services(tight):
    key = {"Authorization": "Bearer sesame"}  # copied for each call, as infer writes into its headers
    call = {"parameters": {"kernel_size": 2}}
    with triton.InferenceServerClient(f"127.0.0.1:{tight.port}") as client:
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="401"):
            client.infer(MODEL, inputs(input=tensor()), **call)
        assert client.infer(MODEL, inputs(input=tensor()), headers=dict(key), **call).as_numpy("output").shape == (
            1,
            2,
            3,
            4,
        )
        with pytest.raises(InferenceServerException, match=r"413.*max_json_bytes"):
            client.infer(MODEL, inputs(False, input=tensor(1, 400, 400)), headers=dict(key), **call)
        with pytest.raises(InferenceServerException, match=r"413.*max_body_bytes"):
            client.infer(MODEL, inputs(input=tensor(3, 1000, 1000)), headers=dict(key), **call)
    counted = [line for line in tight.http.get("/metrics").text.splitlines() if "/v2/models/{operator}/infer" in line]
    assert any(MODEL in line and '"200"' in line for line in counted)


def test_a_reply_in_numbers_is_limited_and_a_binary_one_is_not(tight):
    path = "/v2/models/torch.nn.AdaptiveMaxPool2d/infer"
    request = {"inputs": [SQUARE], "parameters": {"output_size": 600}}
    assert "max_json_bytes" in problem(tight.http.post(path, json=request), 413)
    request["parameters"]["binary_data_output"] = True
    assert tight.http.post(path, json=request).status_code == 200


def test_a_broken_rule_is_answered_before_the_data_is_sent(server):
    size = 4 * 1000 * 1000
    large = {"shape": [1, 1000, 1000], "data": None, "parameters": {"binary_data_size": size}}
    text = json.dumps(message(large, {"stride": 0})).encode()
    with server.connect() as connection:
        start = head(INFER, content_length=len(text) + size, inference_header_content_length=len(text))
        connection.sendall(start + text + bytes(10_000))
        assert "stride is 0" in problem(read_reply(connection), 422)


def test_kserves_client_gets_results_and_the_text_of_errors(server):
    x = tensor()

    async def infer(**parameters):
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2", transport=httpx.AsyncHTTPTransport()))
        given = kserve.InferInput("input", list(x.shape), "FP32")
        given.set_data_from_numpy(x)
        try:
            assert await client.is_model_ready(server.url, MODEL)
            return await client.infer(server.url, kserve.InferRequest(MODEL, [given], parameters=parameters), MODEL)
        finally:
            await client.close()

    np.testing.assert_array_equal(asyncio.run(infer(kernel_size=2)).outputs[0].as_numpy(), halved(x))
    with pytest.raises(httpx.HTTPStatusError, match="kernel_size is 0"):
        asyncio.run(infer(kernel_size=0))


def test_the_configuration_names_the_tensors_of_the_metadata(client):
    config = client.get_model_config("torch.nn.MaxUnpool2d", "1")
    assert config["name"] == "torch.nn.MaxUnpool2d"
    assert config["max_batch_size"] == 0
    assert [(each["name"], each["data_type"]) for each in config["input"] + config["output"]] == [
        ("input", "TYPE_FP32"),
        ("indices", "TYPE_INT64"),
        ("output", "TYPE_FP32"),
    ]
