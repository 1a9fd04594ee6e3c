import numpy as np
import pytest
from numpy.testing import assert_array_equal

from poolserve.core.tensors import documents
from tests.app.api.v1.test_forms import X, as_json
from tests.app.wire import halved, problem
from tests.support.messages import HALVE, from_npy, to_npy

NPY = "application/x-npy"
NPZ = "application/x-npz"
JSON = "application/json"


@pytest.mark.parametrize(
    ("accept", "for_npy", "for_json"),
    [
        ("", NPY, JSON),
        ("*/*", NPY, JSON),
        ("text/html, application/*;q=0.2", NPY, JSON),
        ("Application/JSON; charset=utf-8", JSON, JSON),
        ("application/json, text/plain, */*", JSON, JSON),
        (NPY, NPY, NPY),
        (NPZ, NPZ, NPZ),
        ("application/octet-stream", NPY, NPY),
        (f"{JSON};q=0.5, {NPY};q=0.9", NPY, NPY),
        (f"{JSON};q=0, */*", NPY, NPY),
    ],
)
def test_accept_picks_the_encoding(server, accept, for_npy, for_json):
    for body, kind in [(to_npy(X), for_npy), (as_json("b64", input=X), for_json)]:
        reply = server.http.post(HALVE, content=body, headers={"accept": accept})
        assert reply.headers["content-type"] == kind
        saved_as = {NPY: 'attachment; filename="pooled.npy"', NPZ: 'attachment; filename="pooled.npz"'}
        assert reply.headers.get("content-disposition") == saved_as.get(kind)
        found = documents.read_tensor(reply.json()["output"]) if kind == JSON else from_npy(reply.content)
        assert_array_equal(found["output"] if kind == NPZ else found, halved(X))


def test_an_accept_that_cannot_be_met(server):
    assert NPY in problem(server.http.post(HALVE, content=to_npy(X), headers={"accept": "text/csv"}), 406)


@pytest.mark.parametrize("form", documents.FORMS)
def test_json_answers_in_the_form_that_came(server, form):
    x = np.array([[[2**63 - 1, 2**63 - 2], [0, 1]]])
    reply = server.http.post(f"{HALVE}&return_indices=true", content=as_json(form, input=x)).json()
    assert [documents.form_of(tensor) for tensor in reply.values()] == [form, form]
    assert [documents.read_tensor(tensor).item() for tensor in reply.values()] == [2**63 - 1, 0]
    assert server.http.post(HALVE, content=as_json(form, input=x)).json()["indices"] is None
