import asyncio
import json

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from poolserve.app.factory import create_app
from poolserve.app.settings import Settings
from poolserve.schemas import MENU
from tests.app.wire import halved, in_chunks, problem
from tests.support.messages import HALVE, POOL, from_npy, tensor, to_npy

VALIDATE = "/v1/validate/ascend.Pooling"
INFER = "/v2/models/ascend.Pooling/infer"


def test_validation_and_pooling_report_the_same_violations(server):
    params = {"kernel_size": 3, "stride": 7, "pad": 3, "round_mode": "up"}
    x = tensor(dtype="float16")
    verdict = server.http.post(VALIDATE, json={"params": params, "input": {"shape": x.shape, "dtype": "float16"}})
    refusal = server.http.post("/v1/pool/ascend.Pooling", params=params, content=to_npy(x))
    assert "stride" in problem(refusal, 422)
    assert len(verdict.json()["violations"]) >= 3
    assert refusal.json()["violations"] == verdict.json()["violations"]


def test_validation_needs_no_tensor_and_no_content_type(server):
    body = {
        "params": {"kernel_size": 2, "stride": 2},
        "input": {"shape": [1000, 1000, 10**4, 10**4], "dtype": "float16"},
    }
    verdict = server.http.post(VALIDATE, content=json.dumps(body).encode("utf-8-sig")).json()
    assert verdict["output"]["shape"] == [1000, 1000, 5000, 5000]


@pytest.mark.parametrize(
    ("method", "url", "body", "status", "cause"),
    [
        ("POST", VALIDATE, b"\xff\x00\x01", 400, "JSON"),
        ("POST", VALIDATE, b'{"params": {}, "input": {"shape": [NaN], "dtype": "float16"}}', 422, "input.shape"),
        ("POST", f"{VALIDATE}?cast=half", b"{}", 422, "dtype"),
        ("POST", VALIDATE, b" " * 100_000, 413, "shape"),
        ("POST", "/v1/validate/ascend.pooling2", b"{}", 404, "ascend.Pooling"),
        ("POST", "/v1/translate", b"{}", 422, "source"),
        ("GET", "/v1/operators/MaxPool", b"", 404, "MaxPool"),
        ("GET", "/nowhere", b"", 404, "/docs"),
        ("GET", POOL, b"", 405, "method"),
        ("DELETE", "/v1/devices", b"", 405, "method"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_every_error_is_a_problem_document(server, method, url, body, status, cause):
    reply = server.http.request(method, url, content=body)
    assert cause in problem(reply, status)
    assert ("allow" in reply.headers) == (status == 405)


def test_translate(server):
    body = {"source": "torch.nn.MaxPool2d", "target": "onnx.MaxPool", "params": {"kernel_size": 2}}
    body["input"] = {"shape": [1, 2, 6, 8], "dtype": "float32"}
    translation = server.http.post("/v1/translate", json=body).json()
    assert translation["verdict"] == "exact"
    [step] = translation["steps"]
    x = {"dtype": "float32", "data": tensor().round().tolist()}
    reply = server.http.post(f"/v1/pool/{step['operator']}", json={"input": x, "params": step["params"]})
    assert reply.json()["output"]["data"] == halved(tensor().round()).tolist()
    assert server.http.post("/v1/translate", json=body | {"params": {"kernel_size": 0}}).json()["violations"]
    problem(server.http.post("/v1/translate", json=body | {"target": "onnx.MaxPol"}), 404)


def test_the_catalogue(server):
    assert [each["name"] for each in server.http.get("/v1/operators").json()["operators"]] == list(MENU)
    assert all(rule["source"] for rule in server.http.get("/v1/operators/ascend.Pooling").json()["rules"])


def test_limits_are_shown_but_not_the_key(tight):
    reply = tight.http.get("/v1/limits")
    assert reply.json()["max_body_bytes"] == 8 << 20
    assert reply.json()["max_work_seconds"] == 0.5
    assert "sesame" not in reply.text


def test_the_app_works_under_a_plain_asgi_transport():
    x = tensor(4, 4, 400, 400)
    app = create_app(Settings())

    async def chunks():
        for chunk in in_chunks(to_npy(x)):
            yield chunk

    async def exchange():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:
            assert "compiled" in problem(await http.get("/health/ready"), 503)
            problem(await http.post(POOL, content=chunks()), 422)
            return [await http.post(HALVE, content=body) for body in (to_npy(x), chunks())]

    for reply in asyncio.run(exchange()):
        assert_array_equal(from_npy(reply.content), halved(x))
    assert app.state.service.budget.used == 0


def test_strict_is_the_default_everywhere_and_can_be_turned_off(server):
    x = np.ones((1, 1, 256, 256), np.float16)
    params = {"kernel_size": 256}
    spec = {"shape": x.shape, "dtype": "float16"}
    pool = "/v1/pool/ascend.Pooling"
    given = {"name": "input", "datatype": "FP16", "shape": x.shape, "data": x.tolist()}
    port = {"source": "ascend.Pooling", "target": "torch.nn.MaxPool2d", "params": params, "input": spec}
    calls = [
        lambda strict: server.http.post(pool, params=params | strict, content=to_npy(x)),
        lambda strict: server.http.post(pool, data=params | strict, files={"input": to_npy(x)}),
        lambda strict: server.http.post(pool, json={"input": spec | {"data": x.tolist()}, "params": params} | strict),
        lambda strict: server.http.post(INFER, json={"inputs": [given], "parameters": params | strict}),
        lambda strict: server.http.post("/v1/translate", json=port | strict),
        lambda strict: server.http.post("/v1/translate", json=port, params=strict),
        lambda strict: server.http.post(VALIDATE, json={"params": params} | strict),
        lambda strict: server.http.post(VALIDATE, json={"params": params}, params=strict),
    ]
    for call in calls:
        assert [each["suggestion"] for each in call({}).json()["violations"]] == [255]
        lenient = call({"strict": False})
        assert lenient.status_code == 200
        assert b'"violations":[{' not in lenient.content
    assert "true or false" in problem(calls[0]({"strict": "perhaps"}), 422)


def test_null_params_are_none(server):
    spec = {"shape": [1, 1, 4], "dtype": "float32"}
    assert server.http.post("/v1/validate/onnx.GlobalMaxPool", json={"params": None, "input": spec}).json()["valid"]
    body = {"source": "onnx.GlobalMaxPool", "target": "onnx.MaxPool", "params": None, "input": spec}
    assert server.http.post("/v1/translate", json=body).json()["verdict"] == "exact"


def test_repeated_accept_headers_are_one_list(server):
    for kinds in ("application/json", "text/html"), ("text/html", "application/json"):
        reply = server.http.post(HALVE, content=to_npy(tensor()), headers=[("accept", kind) for kind in kinds])
        assert reply.json()["output"]["shape"] == [1, 2, 3, 4]
