import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.messages import from_npy, tensor, to_npy
from poolserve.schemas import OPERATORS
from tests.app.wire import halved, problem

AWKWARD_NAME = """it's "$HOME", `a`; \\é.npy"""


def ask(server, question="review", operator="torch.nn.MaxPool2d", fields=None, **rest):
    fields = {"kernel_size": "2"} if fields is None else fields
    draft = {"operator": operator, "fields": fields, "shape": "1, 2, 6, 8", "dtype": "float32", "url": server.url}
    return server.http.post(f"/playground/{question}", json=draft | rest)


def paste(review, folder):
    """Run both commands as a user would, and return what each computed."""
    variables = {"POOLSERVE_API_KEY": "sesame", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": folder, "env": os.environ | variables | {"no_proxy": "127.0.0.1"}, "check": True}
    subprocess.run(["sh", "-c", review["curl"]], **options)
    subprocess.run([sys.executable, "-c", f"{review['python']}\nnp.save('y.npy', y)"], **options)
    (saved,) = folder.glob("*.pooled.*")
    by_curl = from_npy(saved.read_bytes())
    return by_curl["output"] if saved.suffix == ".npz" else by_curl, np.load(folder / "y.npy")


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
    x, file = tensor(1, 1, 6, 8, dtype="int16"), {"name": AWKWARD_NAME, "dtype": "int16"}
    (tmp_path / AWKWARD_NAME).write_bytes(to_npy(x))
    np.save(tmp_path / "indices.npy", np.arange(48).reshape(x.shape))
    review = ask(tight, "review", operator, {"kernel_size": kernel}, shape="1,1,6,8", has_key=True, file=file)
    assert "sesame" not in review.text
    for result in paste(review.json(), tmp_path):
        np.testing.assert_array_equal(result, expected(x).astype("float32"), strict=True)


@pytest.mark.parametrize(
    ("operator", "fields", "framework", "code"),
    [
        ("torch.nn.MaxPool2d", {"kernel_size": "2"}, "ONNX", "kernel_shape=[2, 2], strides=[2, 2])"),
        ("onnx.MaxPool", {"kernel_shape": "2,2", "strides": "2,2"}, "PyTorch", "torch.nn.MaxPool2d("),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": "1"}, "ONNX", "GlobalAveragePool"),
        ("onnx.GlobalMaxPool", {}, "PyTorch", "torch.nn.AdaptiveMaxPool2d(output_size=1)"),
        ("torch.nn.AvgPool2d", {"kernel_size": "2"}, "Ascend", "astype(np.float16)"),
    ],
)
def test_each_other_framework_gets_its_most_natural_operator(server, operator, fields, framework, code):
    found = {each["framework"]: each for each in ask(server, "counterparts", operator, fields).json()}
    assert set(found) == {model.framework.name for model in OPERATORS.values()} - {OPERATORS[operator].framework.name}
    assert found[framework]["verdict"] == "exact"
    assert code in found[framework]["code"]
