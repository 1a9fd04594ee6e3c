"""Which layers `poolserve check` finds in an ONNX file, and with which inputs and parameters."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.onnx_text import HALVE, shapes, write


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
    assert result.status == 0
    assert shapes(result) == [expected]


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
    [layer] = run("check m.onnx --json").json["layers"]
    assert layer["params"] == params
    assert layer["verdict"] == "valid"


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
    assert shapes(run("check m.onnx --json")) == [[1, 1, 2, 8], [1, 2, 1, 4]]
    assert "--shape" not in run("check m.onnx").out


def test_names_that_are_not_utf8(run):
    write(f"[QQQQ] QQQQ = {HALVE}(x) y = {HALVE}(QQQQ)")
    Path("m.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"QQQQ", b"caf\xe9"))
    layers = run("check m.onnx --json").json["layers"]
    assert [(layer["name"], layer["input"]["shape"][-1]) for layer in layers] == [("caf\xe9", 8), ("y", 4)]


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
    assert result.status == status
    assert named in result.out
    assert "poolserve.check(module" in result.out
    assert result.out.endswith("1 exact; some pooling was not looked at\n")
