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
        ("N,4,H,W", "", [1, 4, None, None]),
        ("N,4,H,W", "--shape 2,4,6,6", [2, 4, 6, 6]),
        ("1,4,8,8", "--shape x=1x4x10x10", [1, 4, 10, 10]),
    ],
)
def test_input_shapes(run, declared, option, expected):
    model = write(f"a = Relu(x) y = {HALVE}(a)", f"float[{declared}] x, float[3] other")
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    result = run(f"check m.onnx {option} --json")
    assert (shapes(result), result.status) == ([expected], 0)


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
        (8, "v, y = MaxPool<kernel_shape=[2,2]>(x)", {"kernel_shape": [2, 2], "return_indices": True}),
        (8, "y, unread = MaxPool<kernel_shape=[2,2]>(x)", {"kernel_shape": [2, 2]}),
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


@pytest.mark.parametrize(
    ("node", "opset", "status", "last_line"),
    [
        (HALVE, 17, 0, "2 exact; 2 can stay, 0 need rewriting"),
        ("MaxPool<kernel_shape=[2,2], dilations=[2,2]>", 17, 1, "2 exact; 1 can stay, 1 needs rewriting"),
        ("MaxPool<kernel_shape=[17,17]>", 17, 1, "2 exact; 1 can stay, 1 needs rewriting"),  # a slow fallback
        (HALVE, 20, 1, "2 exact; 2 can stay, 0 need rewriting; the opset must change"),
        (HALVE, 7, 1, "2 exact; 2 can stay, 0 need rewriting; the opset must change"),
    ],
)
def test_it_fails_until_the_model_is_one_that_the_target_takes(run, node, opset, status, last_line):
    write(f"a = {node}(x) y = {HALVE}(a)", "float[1,1,32,32] x", opset)
    result = run("check m.onnx --target ascend.onnx")
    assert result.status == status
    assert result.out.endswith(f"pooling layers: {last_line}\n")
    assert run("check m.onnx --target ascend.onnx --json").status == status
    assert run("check m.onnx --target torch").status == 0
    assert run("check m.onnx --target ascend.onnx -o out.onnx").status == 0
    assert run("check out.onnx --target ascend.onnx").status == 0


def test_a_node_that_stays_keeps_the_caveat_on_its_width(run):
    write(f"y = {HALVE}(x)", "float[1,1,H,W] x")
    [layer] = run("check m.onnx --target ascend.onnx --json").json["layers"]
    assert layer["objections"] == []
    assert [each["id"] for each in layer["caveats"]] == ["width"]


def test_without_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert run("check m.onnx")[::2] == (
        3,
        "error: reading a model needs the onnx extra: pip install 'poolserve[onnx]'\n",
    )


def test_a_layer_whose_sizes_vary_keeps_its_rounding(run):
    write("y = MaxPool<ceil_mode=1, kernel_shape=[3,3], strides=[2,2]>(x)", "float[N,1,H,W] x", 22)
    assert "MaxPool2d(kernel_size=3, stride=2, ceil_mode=True)" in run("check m.onnx --target torch --code").out


def test_alike_layers_are_grouped_a_caveat_comes_once_and_a_table_last(run):
    out = run(f"check {LIGHT}/light_inception_v1.onnx --target tf").out
    assert (out.count("[nan]"), out.count("\nexact: "), out.count(" and 6 more")) == (1, 3, 1)
    assert [line.split()[0] for line in out.splitlines()[-5:]] == ["layers", "4", "9", "1", "pooling"]


def test_a_stale_shape_is_named_and_mended(run):
    node = "AveragePool<ceil_mode=1, kernel_shape=[3,3], pads=[1,1,1,1], strides=[3,3]>"
    onnx.save(onnx.shape_inference.infer_shapes(write(f"y = {node}(x)", "float[1,3,2,2] x", 11)), "m.onnx")
    assert "the file declares 1x3x2x2, but the layer gives 1x3x1x1" in run("check m.onnx --target onnx -o new.onnx").out
    assert "declares" not in run("check new.onnx").out


def test_shapes_pass_through_quantised_nodes(run):
    model = write(
        """a = com.microsoft.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2]>(x, s, z, s, z)
        b = com.microsoft.QLinearConcat<axis=1>(s, z, a, s, z, a, s, z)  y = MaxPool<kernel_shape=[1,2]>(b)""",
        "int8[1,1,2,8] x, float s, int8 z",
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "m.onnx")
    assert (shapes(run("check m.onnx --json")), "--shape" in run("check m.onnx").out) == (
        [[1, 1, 2, 8], [1, 2, 1, 4]],
        False,
    )


def test_names_that_are_not_utf8(run):
    write(f"[QQQQ] QQQQ = {HALVE}(x) y = {HALVE}(QQQQ)")
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"QQQQ", b"caf\xe9"))
    layers = run("check m.onnx --json").json["layers"]
    assert [(each["name"], each["input"]["shape"][-1]) for each in layers] == [("caf\xe9", 8), ("y", 4)]


@pytest.mark.parametrize(
    ("node", "inputs", "opset", "target", "verdict"),
    [
        ("LpPool<kernel_shape=[2,2], p=1.5>", "float", 1, "", "unknown"),
        ("AveragePool<kernel_shape=[2,2]>", "bfloat16", 22, "", "valid"),
        ("AveragePool<kernel_shape=[2,2]>", "bfloat16", 22, "--target torch", "exact"),
    ],
)
def test_what_only_poolserve_lacks_is_not_invalid(run, node, inputs, opset, target, verdict):
    write(f"y = {node}(x)", f"{inputs}[1,1,4,4] x", opset)
    assert run(f"check m.onnx {target} --json").json["layers"][0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("notes", "named", "status"),
    [
        ({"namespace": ": Net/bins.2: torch.nn.modules.pooling.AdaptiveAvgPool2d/index: aten.index"}, "bins.2 (Ada", 3),
        ({"pkg.torch.onnx.stack_trace": 'File "n.py"\n  F.max_unpool2d(y, i, 2)'}, "max_unpool2d in the model", 3),
        ({}, "1 GatherND nodes that may be pooling", 0),
    ],
)
def test_pooling_that_was_exported_as_plain_nodes_is_not_passed_over(run, notes, named, status):
    model = write(f"a = {HALVE}(x) y = GatherND(a, i)", "float[1,4,8,8] x, int64[1,1] i")
    model.producer_name = "pytorch"
    onnx.helper.set_metadata_props(model.graph.node[1], notes)
    onnx.save(model, "m.onnx")
    result = run("check m.onnx --target mindspore")
    assert (result.status, named in result.out, "poolserve.check(module" in result.out) == (status, True, True)
    assert result.out.endswith("1 exact; some pooling was not looked at\n")
