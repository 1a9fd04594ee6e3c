import base64
import io
import json

import numpy as np
import pytest

import poolserve
from poolserve.client import Client
from tests.support.messages import tensor, to_npy

OPERATOR = "torch.nn.MaxPool2d"
PATH = f"/v1/compare/{OPERATOR}"
X = tensor(1, 3, 7, 9)
CEILED = poolserve.pool(OPERATOR, X, kernel_size=2, ceil_mode=True)


def as_lists(x):
    return {"dtype": x.dtype.name, "data": x.tolist()}


def as_npz(**tensors):
    file = io.BytesIO()
    np.savez(file, **tensors)
    return file.getvalue()


FORMS = {
    "lists": {"json": {"input": as_lists(X), "observed": as_lists(CEILED), "params": {"kernel_size": 2}}},
    "npz": {"content": as_npz(input=X, observed=CEILED), "params": {"kernel_size": 2}},
    "multipart": {"files": {"input": to_npy(X), "observed": to_npy(CEILED)}, "params": {"kernel_size": 2}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_python_gives(server, form):
    reply = server.http.post(PATH, **FORMS[form])
    assert reply.json() == poolserve.compare(OPERATOR, X, CEILED, kernel_size=2).model_dump(mode="json")
    assert reply.json()["causes"][0]["fix"] == "ceil_mode=False"


def test_the_client_sends_indices_and_tolerances(server):
    y, indices = poolserve.pool(OPERATOR, X, kernel_size=2, return_indices=True)
    with Client(server.url) as client:
        assert not client.compare(OPERATOR, X, y + 0.01, kernel_size=2).match
        assert client.compare(OPERATOR, X, y + 0.01, indices, atol=0.02, kernel_size=2).match
        comparison = client.compare(OPERATOR, X, y, indices + 63 * np.arange(3).reshape(3, 1, 1), kernel_size=2)
    assert comparison.causes[0].kinds == ["indices"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_the_services_reply_is_an_observed_output_in_python(server, dtype):
    x = (X * 9).astype(dtype)
    request = {"input": as_lists(x), "kernel_size": 2, "return_indices": True}
    reply = server.http.post(f"/v1/pool/{OPERATOR}", json=request).json()
    with Client(server.url) as client:
        for compare in (poolserve.compare, client.compare):
            for observed in (reply, reply["output"], reply["output"]["data"]):
                assert compare(OPERATOR, x, observed, kernel_size=2).match
        reply["indices"]["data"][0][0][0][0] += 1
        assert client.compare(OPERATOR, x, reply, kernel_size=2).errors.index_cells == 1


@pytest.mark.parametrize(
    ("files", "query", "words"),
    [
        ({}, {}, "observed"),
        ({"observed": to_npy(CEILED)}, {"rtol": "much"}, "rtol"),
        ({"observed": to_npy(CEILED)}, {"atol": "true"}, "atol"),
        ({"observed": to_npy(CEILED)}, {"padding": 2}, "padding"),
        ({"observed": b"1,2,3"}, {}, "npy"),
    ],
)
def test_bad_requests(server, files, query, words):
    reply = server.http.post(PATH, files={"input": to_npy(X)} | files, params={"kernel_size": 2} | query)
    assert reply.status_code in (400, 422)
    assert words in reply.text


def test_outputs_that_are_empty_scalar_or_not_finite_are_mismatches(server):
    for observed in (np.zeros(0), np.float32(1), np.full((1, 3, 3, 4), np.nan), np.full((1, 3, 3, 4), 1e308)):
        files = {"input": to_npy(X), "observed": to_npy(np.asarray(observed))}
        comparison = server.http.post(PATH, files=files, params={"kernel_size": 2}).json()
        assert not comparison["match"]
        assert comparison["causes"] == []


@pytest.mark.parametrize(
    ("x", "observed", "is_match"),
    [
        ([[[0.1, 0.3]]], 0.3, True),
        ({"dtype": "int64", "data": [[[1, 2**53 + 1]]]}, 2**53 + 1, True),
        ({"dtype": "int64", "data": [[[1, 2**53 + 1]]]}, 2**53, False),
        ({"dtype": "int8", "data": [[[1, 2]]]}, 1.5, False),
    ],
)
def test_bare_lists_are_read_in_the_layers_dtype(server, x, observed, is_match):
    request = {"input": x, "observed": [[[observed]]], "kernel_size": 2, "atol": 0}
    assert server.http.post("/v1/compare/torch.nn.MaxPool1d", json=request).json()["match"] == is_match


@pytest.mark.parametrize("write", [as_lists, lambda x: {"npy": base64.b64encode(to_npy(x)).decode()}])
def test_the_services_reply_is_an_observed_output(server, write):
    x = tensor(1, 3, 80, 80)  # its lists are long enough to bypass the JSON parser
    request = {"input": write(x), "kernel_size": 2}
    reply = server.http.post(f"/v1/pool/{OPERATOR}", json=request | {"return_indices": True}).json()
    for indices, index_cells in ((reply["indices"], 0), (None, 0), (write(np.full((1, 3, 40, 40), -1)), 4800)):
        observed = reply | {"indices": indices}
        files = {"input": to_npy(x), "observed": json.dumps(observed).encode()}
        for form in ({"json": request | {"observed": observed}}, {"files": files, "params": {"kernel_size": 2}}):
            errors = server.http.post(PATH, **form).json()["errors"]
            assert errors["cells"] == index_cells
            assert errors["index_cells"] == index_cells


def test_a_form_may_not_hold_observed_as_both_json_and_npy(server):
    as_text = json.dumps(as_lists(CEILED)).encode()
    files = [("input", to_npy(X)), ("observed", as_text), ("observed", to_npy(CEILED))]
    reply = server.http.post(PATH, files=files, params={"kernel_size": 2})
    assert reply.status_code == 400
    assert "holds observed twice" in reply.text


def test_observed_indices_win_over_those_of_a_reply(server):
    request = {"input": as_lists(X), "kernel_size": 2}
    reply = server.http.post(f"/v1/pool/{OPERATOR}", json=request | {"return_indices": True}).json()
    request |= {"observed_indices": np.full((1, 3, 3, 4), -1).tolist(), "observed": reply}
    assert server.http.post(PATH, json=request).json()["errors"]["index_cells"] == 36
