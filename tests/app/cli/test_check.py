import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
HALVE = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"


def write(body, inputs="float[1,4,8,8] x", opset=17, constants="", functions=""):
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => (y) {constants} {{ {body} }} {functions}")
    onnx.save(model, "m.onnx")
    return model


def shapes(result):
    return [layer["input"] and layer["input"]["shape"] for layer in result.json["layers"]]


def test_resnet(both):
    result = both(f"check {LIGHT}/light_resnet50.onnx --target ascend.Pooling")
    assert result.status == 0
    assert "float32 1x64x112x112 -> float32 1x64x56x56" in result.out
    assert "ascend.Pooling kernel_size=3 stride=2 pad=1" in result.out
    assert result.out.endswith("pooling layers: 2 exact\n")


@pytest.mark.parametrize("target", ["ascend.Pooling", "torch"])
def test_inception_is_exact(run, target):
    result = run(f"check {LIGHT}/light_inception_v2.onnx --target {target} --json")
    assert (result.status, [layer["verdict"] for layer in result.json["layers"]]) == (0, ["exact"] * 13)


@pytest.mark.parametrize(
    ("declared", "option", "expected"),
    [
        ("N,4,8,8", "", [1, 4, 8, 8]),
        ("-1,4,8,8", "", [1, 4, 8, 8]),
        ("N,4,H,W", "", None),
        ("N,4,H,W", "--shape 2,4,6,6", [2, 4, 6, 6]),
        ("1,4,8,8", "--shape x=1x4x10x10", [1, 4, 10, 10]),
    ],
)
def test_input_shapes(run, declared, option, expected):
    model = write(f"a = Relu(x) y = {HALVE}(a)", f"float[{declared}] x, float[3] other")
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    result = run(f"check m.onnx {option} --json")
    assert (shapes(result), result.status) == ([expected], 0 if expected else 3)


def test_a_shape_that_the_model_computes_from_external_data(run):
    model = write(
        f"""s = Shape<start=1, end=2>(x)  half = Div(s, two)  zero = Sub(two, two)  one = Div(two, two)
        a = Slice(x, zero, half, one)  b = Conv(a, w)  y = {HALVE}(b)""",
        "float[N,4,H,W] x",
    )
    constants = {"two": np.array([2]), "w": np.zeros((99, 2, 3, 3), np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    Path("in").mkdir()
    onnx.save(model, "in/m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    Path("in/w").unlink()
    assert shapes(run("check in/m.onnx --shape 1,4,8,8 --json")) == [[1, 99, 6, 6]]


def test_subgraphs_and_functions(run):
    write(
        f"""a = own.Halve(x)
        b = If(c) <then_branch = t () => (float[] p) {{ p = {HALVE}(a) }}, else_branch = e () => (float[] q) {{ q = {HALVE}(a) }}>
        d = Loop(n, c, b) <body = l (int64 i, bool go, float[] v) => (bool on, float[] w) {{ on = Identity(go) w = {HALVE}(v) }}>
        y = GlobalMaxPool(b)""",  # noqa: E501
        "float[1,4,8,8] x, bool c, int64 n",
        functions=f'<domain: "own", opset_import: ["" : 17]> Halve (u) => (z) {{ z = {HALVE}(u) }}',
    )
    result = run("check m.onnx --json")
    assert [shape[-1] for shape in shapes(result)] == [8, 4, 4, 2, 2]
    assert [layer["name"] for layer in result.json["layers"]][1:4] == ["b/then_branch/p", "b/else_branch/q", "d/body/w"]


@pytest.mark.parametrize("opset", [10, 19, 22])
def test_a_dropped_last_window_is_dropped_for_later_layers(run, opset):
    body = "a = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) y = GlobalMaxPool(a)"
    write(body, "float[1,1,5,5] x", opset)
    assert shapes(run("check m.onnx --json"))[1] == [1, 1, 3, 3]


@pytest.mark.parametrize(
    ("opset", "body", "params"),
    [
        (1, "y = LpPool<kernel_shape=[2,2], p=3.0>(x)", {"kernel_shape": [2, 2], "p": 3}),
        (7, 'y = AveragePool<kernel_shape=[2,2], auto_pad="VALID">(x)', {"kernel_shape": [2, 2], "auto_pad": "VALID"}),
        (8, "y, i = MaxPool<kernel_shape=[2,2]>(x)", {"kernel_shape": [2, 2], "return_indices": True}),
        (13, "y = ReduceMean<axes=[2,3]>(x)", {}),
        (18, "axes = Constant<value_ints=[-1,-2]>() y = ReduceMean(x, axes) z = ReduceMean(x)", {}),
        (
            11,
            "s = Shape(x) i = Cast<to=7>(x) y = MaxUnpool<kernel_shape=[1,1]>(x, i, s)",
            {"kernel_shape": [1, 1], "output_shape": [1, 4, 8, 8]},
        ),
    ],
)
def test_spellings_of_each_opset(run, opset, body, params):
    write(body, opset=opset)
    assert [(each["params"], each["verdict"]) for each in run("check m.onnx --json").json["layers"]] == [
        (params, "valid")
    ]


def test_layers_that_cannot_be_passed_are_listed(run):
    model = write(f"a = MaxPool<kernel_shape=[9,9]>(x) b = own.FancyPool(x) y = {HALVE}(b)")
    model.graph.node[0].name = "[red]\x1b[2J"
    onnx.save(model, "m.onnx")
    result = run("check m.onnx --target ascend.Pooling")
    assert (result.status, r"invalid: [red]\x1b[2J" in result.out, "no operator own.FancyPool" in result.out) == (
        1,
        1,
        1,
    )
    assert result.out.endswith("2 unknown, 1 invalid\n")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("x.npy", 3, "not an ONNX model"),
        ("absent.onnx", 3, "cannot read absent.onnx"),
        ("m.onnx --target ascend.Pool", 2, "ascend.Pooling"),
        ("m.onnx --shape 8,8", 2, "x 1x4x8x8"),
        ("m.onnx --shape z=1,4,8,8", 2, "x 1x4x8x8"),
    ],
)
def test_mistakes(run, line, status, words):
    write(f"y = {HALVE}(x)")
    result = run(f"check {line}")
    assert (result.status, words in result.err) == (status, True)


def test_without_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert run("check m.onnx")[::2] == (
        3,
        "error: reading a model needs the onnx package: pip install 'poolserve[onnx]'\n",
    )
