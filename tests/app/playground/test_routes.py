import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from poolserve.schemas import MENU
from tests.app.wire import halved, problem
from tests.support.messages import from_npy, tensor, to_npy

AWKWARD_NAME = """it's "$HOME", `a`; \\é.npy"""


def ask(server, question="review", operator="torch.nn.MaxPool2d", fields=None, **rest):
    fields = {"kernel_size": "2"} if fields is None else fields
    draft = {"operator": operator, "fields": fields, "shape": "1, 2, 6, 8", "dtype": "float32", "url": server.url}
    return server.http.post(f"/playground/{question}", json=draft | rest)


def paste(review, folder):
    """Run both commands as a user would, and return what each computed."""
    script = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("POOLSERVE_API_KEY", "sesame")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        subprocess.run(["sh", "-c", review["curl"]], check=True)
        exec(review["python"], script)
    (saved,) = folder.glob("*.pooled.*")
    by_curl = from_npy(saved.read_bytes())
    if saved.suffix == ".npz":
        by_curl = by_curl["output"]
    return by_curl, script["y"]


def test_a_switch_is_answered_and_a_misspelt_call_is_refused(server):
    draft = {"operator": "torch.nn.MaxPool2d", "fields": {"kernel_size": "2"}, "shape": "", "dtype": "float32"}
    request = {"draft": draft | {"url": ""}}
    form = server.http.post("/playground/switch", json=request | {"layer": "onnx.MaxPool"}).json()
    assert form["fields"] == {"kernel_shape": "2,2", "strides": "2,2"}
    problem(server.http.post("/playground/switch", json=request | {"layer": "F.avg_pool2(x, 2)"}), 404)
    problem(server.http.post("/playground/switch", json=request | {"layer": "nn.MaxPool2d(3)"}), 422)


def test_a_misspelt_operator_gets_the_closest_name_as_a_field(server):
    assert server.http.get("/v1/operators/torch.nn.AvgPol2d").json()["closest"] == "torch.nn.AvgPool2d"


def test_the_page_is_open_and_may_load_only_from_the_service(tight):
    page = tight.http.get("/", headers={"authorization": ""})
    assert page.headers["content-security-policy"].startswith("default-src 'self';")
    assert tight.http.post("/playground/review", headers={"authorization": ""}).status_code == 401
    problem(tight.http.get("/static/playground/absent.js"), 404)


@pytest.mark.parametrize("shape", ["1,2,6,8", "(1, 2, 6, 8)", "1x2x6x8", "1 2 6 8", " torch.Size([1, 2, 6, 8])"])
def test_shapes_as_people_type_them(server, shape):
    assert ask(server, shape=shape).json()["verdict"]["output"]["shape"] == [1, 2, 3, 4]


@pytest.mark.parametrize("shape", ["N, 3, 8, 8", "(1, 2", "1.5", "true", "1,-2,6,8", "()", "9" * 3000])
def test_a_bad_shape_is_a_verdict_and_not_an_error(server, shape):
    review = ask(server, shape=shape).raise_for_status().json()
    assert review["verdict"]["violations"][0]["param"] == "input"
    assert review["curl"] is None
    problem(ask(server, "counterparts", shape=shape), 422)


@pytest.mark.parametrize(
    ("operator", "fields", "shape"),
    [
        ("torch.nn.MaxPool2d", {"kernel_size": "(3, 2)", "stride": "None", "return_indices": "true"}, "1,2,6,8"),
        ("torch.nn.LPPool1d", {"norm_type": "inf", "kernel_size": "2"}, "2,8"),
        ("torch.nn.AvgPool1d", {"kernel_size": "(2,)"}, "2,8"),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": "None, 3"}, "2,6,8"),
        ("torch.nn.MaxUnpool1d", {"kernel_size": "2"}, "2,3"),
        ("tf.nn.max_pool", {"ksize": "2", "strides": "2", "padding": "[[0,0],[1,1],[0,1],[0,0]]"}, "1,6,8,2"),
        ("onnx.GlobalMaxPool", {}, "1,2,6"),
    ],
)
def test_both_commands_work_as_pasted(server, tmp_path, operator, fields, shape):
    review = ask(server, operator=operator, fields=fields, shape=shape).json()
    np.save(tmp_path / "x.npy", np.ones(review["input"]["shape"], "float32"))
    np.save(tmp_path / "indices.npy", np.zeros(review["input"]["shape"], "int64"))
    by_curl, by_python = paste(review, tmp_path)
    assert list(by_curl.shape) == review["verdict"]["output"]["shape"]
    np.testing.assert_array_equal(by_curl, by_python, strict=True)


@pytest.mark.parametrize(
    ("operator", "kernel", "expected"), [("torch.nn.MaxPool2d", "2", halved), ("torch.nn.MaxUnpool2d", "1", np.copy)]
)
def test_commands_with_a_key_a_cast_and_an_awkward_file_name(tight, tmp_path, operator, kernel, expected):
    x = tensor(1, 1, 6, 8, dtype="int16")
    file = {"name": AWKWARD_NAME, "dtype": "int16", "shape": x.shape, "axes": [0, 1, 2, 3]}
    (tmp_path / AWKWARD_NAME).write_bytes(to_npy(x))
    np.save(tmp_path / "indices.npy", np.arange(48).reshape(x.shape))
    review = ask(tight, "review", operator, {"kernel_size": kernel}, shape="1,1,6,8", has_key=True, file=file)
    assert "sesame" not in review.text
    for result in paste(review.json(), tmp_path):
        np.testing.assert_array_equal(result, expected(x).astype("float32"), strict=True)


@pytest.mark.parametrize(
    ("stored", "axes", "rearrange"),
    [
        ((6, 8), [None, None, 0, 1], lambda x: x[None, None]),
        ((2, 6, 8, 3), [0, 3, 1, 2], lambda x: x.transpose(0, 3, 1, 2)),
        ((6, 8, 3), [None, 2, 0, 1], lambda x: x.transpose(2, 0, 1)[None]),
        ((2, 1, 6, 8, 3), [0, 4, 2, 3], lambda x: x[:, 0].transpose(0, 3, 1, 2)),
    ],
)
def test_commands_rearrange_a_file_as_the_page_does(server, tmp_path, stored, axes, rearrange):
    x = tensor(*stored)
    file = {"name": f"-{AWKWARD_NAME}", "dtype": "float32", "shape": stored, "axes": axes}
    (tmp_path / file["name"]).write_bytes(to_npy(x))
    for result in paste(ask(server, shape=str(rearrange(x).shape), file=file).json(), tmp_path):
        np.testing.assert_array_equal(result, halved(rearrange(x)), strict=True)


def test_a_refused_curl_shows_why_and_leaves_the_last_result(server, tmp_path):
    np.save(tmp_path / "x.npy", tensor(6, 8))
    (tmp_path / "x.pooled.npy").write_text("good")
    command = ask(server).json()["curl"]
    variables = os.environ | {"no_proxy": "127.0.0.1"}
    run = subprocess.run(
        ["sh", "-c", command], cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
    )
    assert run.returncode != 0
    assert "has rank 2" in run.stdout
    assert (tmp_path / "x.pooled.npy").read_text() == "good"
    assert {path.name for path in tmp_path.iterdir()} == {"x.npy", "x.pooled.npy"}


@pytest.mark.parametrize(
    ("operator", "fields", "shape", "offer"),
    [
        ("torch.nn.MaxPool2d", {"kernel_size": "2"}, "7x7", [1, 1, 7, 7]),
        ("torch.nn.MaxPool2d", {}, "7x7", [1, 1, 7, 7]),
        ("torch.nn.MaxPool2d", {"kernel_size": "2"}, "1,3,1,7,7", [1, 3, 7, 7]),
        ("torch.nn.MaxPool1d", {"kernel_size": "2"}, "7", [1, 1, 7]),
        ("keras.layers.MaxPooling2D", {}, "7,7,3", [1, 7, 7, 3]),
        ("keras.layers.MaxPooling2D", {"data_format": "channels_first"}, "7x7", [1, 1, 7, 7]),
        ("onnx.MaxPool", {"kernel_shape": "2,2"}, "3,7,7", [1, 3, 7, 7]),
        ("torch.nn.MaxPool2d", {"kernel_size": "9"}, "3,7,7", None),
        ("torch.nn.MaxPool2d", {"kernel_size": "2"}, "2,3,4,7,7", None),
    ],
)
def test_a_shape_of_the_wrong_rank_is_offered_in_the_right_one(server, operator, fields, shape, offer):
    found = ask(server, "review", operator, fields, shape=shape).json()["offer"]
    assert (found and found["shape"]) == offer


@pytest.mark.parametrize(
    ("operator", "fields", "framework", "code"),
    [
        ("torch.nn.MaxPool2d", {"kernel_size": "2"}, "ONNX", "kernel_shape=[2, 2], strides=[2, 2])"),
        ("onnx.MaxPool", {"kernel_shape": "2,2", "strides": "2,2"}, "PyTorch", "torch.nn.MaxPool2d("),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": "1"}, "ONNX", "GlobalAveragePool"),
        ("onnx.GlobalMaxPool", {}, "PyTorch", "torch.nn.AdaptiveMaxPool2d(output_size=1)"),
        ("torch.nn.AvgPool2d", {"kernel_size": "2"}, "Ascend", 'astype("float16")'),
    ],
)
def test_each_other_framework_gets_its_most_natural_operator(server, operator, fields, framework, code):
    found = {each["framework"]: each for each in ask(server, "counterparts", operator, fields).json()}
    assert set(found) == {model.framework.name for model in MENU.values()} - {MENU[operator].framework.name}
    assert found[framework]["verdict"] == "exact"
    assert code in found[framework]["code"]


def test_commands_keep_a_relaxed_reading_of_ascends_limits(server):
    fields = {"kernel_size": "300"}
    review = ask(server, operator="ascend.Pooling", fields=fields, shape="1,1,300,300", dtype="float16", strict=False)
    assert "strict=false" in review.json()["curl"]
    assert "strict=False" in review.json()["python"]
