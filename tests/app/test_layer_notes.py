"""The notes on a layer's text reach the user through every interface that takes one."""

import json

import numpy as np
import pytest

import poolserve
from poolserve.app import cli
from poolserve.client import Client
from tests.app.wire import problem

LINE = "x = F.max_pool2d(F.relu(self.conv1(x)), 2)"
LEFT_OUT = "poolserve.left-out"
X = np.ones((1, 1, 4, 4), np.float32)
Y = np.ones((1, 1, 2, 2), np.float32)
DRAFT = {"operator": "torch.nn.MaxPool2d", "fields": {}, "shape": "1,1,4,4", "dtype": "float32", "url": "/"}


@pytest.fixture(params=["in process", "client"])
def api(request, server):
    if request.param == "in process":
        yield poolserve
        return
    with Client(server.url) as client:
        yield client


def test_an_answer_with_notes_has_them_first(api):
    assert api.validate(LINE, X).notes[0].rule == LEFT_OUT
    assert api.translate(LINE, "onnx", X).notes[0].rule == LEFT_OUT
    impossible = api.translate(LINE, "onnx.GlobalAveragePool", X)
    assert impossible.verdict == "impossible"
    assert impossible.notes[0].rule == LEFT_OUT


@pytest.mark.parametrize(("name", "tensors"), [("pool", [X]), ("backward", [X, Y]), ("compare", [X, Y])])
def test_any_other_answer_warns_at_the_callers_line(api, name, tensors):
    with pytest.warns(poolserve.LayerWarning, match="Left out: 'F.relu") as caught:
        getattr(api, name)(LINE, *tensors)
    assert [warning.filename for warning in caught] == [__file__]


def test_the_line_from_flax_says_that_it_is_read_as_tensorflows(server):
    with pytest.warns(poolserve.LayerWarning, match=r"taken to be tf\.nn\.avg_pool.*Flax"):
        poolserve.pool('nn.avg_pool(x, (3, 3), strides=(1, 1), padding="SAME")', X)
    verdict = server.http.get("/v1/validate/nn.avg_pool?ksize=3&strides=1&padding=SAME").json()
    assert verdict["notes"][0]["rule"] == "poolserve.library-assumed"


@pytest.mark.parametrize(
    "words",
    [
        ["validate", LINE],
        ["translate", LINE, "onnx", "--like", "x.npy"],
        ["pool", LINE, "x.npy", "-o", "out.npy"],
        ["backward", LINE, "x.npy", "y.npy", "-o", "out.npy"],
        ["compare", LINE, "x.npy", "y.npy"],
    ],
    ids=lambda words: words[0],
)
def test_a_command_prints_them_once(words, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POOLSERVE_URL", raising=False)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    assert cli.run(words) == 0
    assert "".join(capsys.readouterr()).count(LEFT_OUT) == 1


def test_the_playgrounds_verdict_has_them(server):
    reply = server.http.post("/playground/review", json=DRAFT | {"fields": {"kernel_size": "2"}, "pasted": LINE})
    assert "Left out: 'F.relu" in reply.text


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (r"tf.nn.max_pool(x, 2, 2, '\ud800')", 422),
        (r"ms.nn.MaxPool2d(2, pad_mode=['\U0000dc80'])", 422),
        ("torch.nn.MaxPool2d(\ud800)", 400),
    ],
    ids=["escaped", "in a list", "in the JSON"],
)
def test_a_lone_surrogate_is_refused(server, text, status):
    translation = {"source": text, "target": "onnx", "shape": X.shape}
    assert problem(server.http.post("/v1/translate", content=json.dumps(translation)), status)
    assert problem(server.http.post("/playground/switch", content=json.dumps({"draft": DRAFT, "layer": text})), status)
