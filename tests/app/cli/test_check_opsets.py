"""`check` on models whose opset must change, and on functions that have an opset of their own."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from poolserve.porting.models.onnx import objections as onnx_objections
from poolserve.porting.models.onnx import opsets as onnx_opsets
from poolserve.porting.models.onnx import rewriting as onnx_rewriting
from tests.app.cli.test_check import HALVE, write
from tests.app.cli.test_check_output import ASCEND, COUNTED, assert_ported, outputs

GRID = "g = Transpose<perm=[0,2,3,1]>(x) half = Slice(g, zero, two, last) grid = Sin(half)"
CONSTANTS = """<int64[1] zero = {0}, int64[1] two = {2}, int64[1] last = {3}, int64[8] pads = {0,0,1,1,0,0,1,1},
float[4] scales = {1,1,0.75,0.75}, float step = {0.1}>"""


def opset_written():
    return onnx.load("out.onnx").opset_import[0].version


def function(body, opset, name="F", attributes=""):
    return f'<domain: "own", opset_import: ["" : {opset}, "own" : 1]> {name} {attributes} (u) => (z) {{ {body} }}'


@pytest.mark.parametrize("opset", [9, 10])
@pytest.mark.parametrize("node", [COUNTED, "LpPool<kernel_shape=[3,3]>"])
def test_a_port_is_written_in_the_models_own_opset(run, node, opset):
    resize = "Resize" if opset == 10 else "Softmax<axis=1>"
    operands = "a, scales" if opset == 10 else "a"
    write(f"a = {node}(x) y = {resize}({operands})", opset=opset, constants=CONSTANTS)
    assert run(ASCEND).status == 0
    assert opset_written() == opset
    assert_ported(run, (1, 4, 8, 8))


def test_ports_that_hold_a_loop_keep_their_names_apart(run):
    node = "MaxPool<kernel_shape=[2,2], strides=[2,2], dilations=[3,3], pads=[1,1,1,1]>"
    write(f"a = {node}(x) y = {node}(a)", "float[N,4,H,W] x", 10)
    assert run(ASCEND).status == 0
    assert "[restricted-node]" in run("check m.onnx --target ascend.onnx").out
    assert "Loop" in [node.op_type for node in onnx.load("out.onnx").graph.node]
    assert_ported(run, (1, 4, 16, 16), (2, 4, 21, 30))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("a = Gelu(x)", 20),
        ('a = Gelu<approximate="tanh">(x)', 22),
        (f'{GRID} a = GridSample<mode="linear">(x, grid)', 20),
        (f'{GRID} a = GridSample<mode="cubic">(x, grid)', 22),
        ("q = QuantizeLinear<block_size=0, saturate=1>(x, step) a = DequantizeLinear(q, step)", 21),
        ('a = Pad<mode="reflect">(x, pads)', 24),
        ("a = If(c) <then_branch = t () => (float[] p) { p = Gelu(x) }, else_branch = e () => (float[] p) { p = Gelu(x) }>", 20),  # noqa: E501
    ],
)  # fmt: skip
def test_newer_nodes_are_written_in_older_ones(run, body, opset):
    write(f"{body} y = {COUNTED}(a)", "float[N,4,H,W] x, bool c", opset, CONSTANTS)
    assert run(ASCEND).status == 0
    assert opset_written() == 18
    onnx.shape_inference.infer_shapes(onnx.load("out.onnx"), check_type=True, strict_mode=True)
    assert_ported(run, (2, 4, 7, 9), c=np.array(True))


def test_a_gelu_keeps_its_dtype(run):
    write("a = Cast<to=10>(x) b = Gelu(a) y = Cast<to=1>(b)", opset=20)
    assert run(ASCEND).status == 0
    np.testing.assert_allclose(outputs("out.onnx", (1, 4, 8, 8)), outputs("m.onnx", (1, 4, 8, 8)), atol=2e-3)


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ('[culprit] a = Pad<mode="wrap">(x, pads)', 20, "Pad has no mode 'wrap'"),
        ("[culprit] a = Swish(x)", 24, "opset 18 has no Swish"),
        ("[culprit] c = DFT(x) a = Relu(x)", 20, "opset 20 redefined DFT"),
        ("[culprit] q = QuantizeLinear<output_dtype=3>(x, step) a = Relu(x)", 21, "no attribute output_dtype"),
        ("b = Less(x, x) [culprit] c = ReduceMax(b) a = Relu(x)", 20, "ReduceMax has no bool"),
        ("v = Unsqueeze(x, zero) [culprit] c = GridSample(v, v) a = Relu(x)", 20, "only images"),
    ],
)
def test_a_node_that_cannot_be_lowered_is_named(run, body, opset, cause):
    write(f"{body} y = {HALVE}(a)", opset=opset, constants=CONSTANTS)
    report = run("check m.onnx --target ascend.onnx")
    refusal = run(f"{ASCEND} --json")
    for text in report.out, refusal.err, refusal.json["not_written"], refusal.json["objections"][1]["message"]:
        assert "node culprit" in text
        assert cause in text
        assert "opset_version=18" in text
    assert report.status == refusal.status == 1
    assert [layer["verdict"] for layer in refusal.json["layers"]] == ["exact"]
    assert refusal.json["written"] is None
    assert not Path("out.onnx").exists()


def test_a_change_of_opset_that_changes_the_results_is_caught(run, monkeypatch):
    monkeypatch.setitem(onnx_opsets._OLDER_GRID_MODES, b"linear", b"nearest")
    branches = """then_branch = t () => (float[] p) { p = Relu(x) },
    else_branch = e () => (float[] p) { p = GridSample<mode="linear">(x, grid) }"""
    write(f"{GRID} y = If(c) <{branches}>", "float[N,4,H,W] x, bool c", 20, CONSTANTS)
    result = run(ASCEND)
    assert result.status == 1
    assert "its output y changes" in result.err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("body", "opset", "functions"),
    [("y = Mul(x, step)", 7, ""), ("y = own.F(x, step)", 17, function("z = Mul(u, v)", 14).replace("(u)", "(u, v)"))],
    ids=["raised", "function"],
)
def test_every_change_of_opset_is_held_to_a_thousandth(run, monkeypatch, body, opset, functions):
    def slightly_off(*arguments):
        model = right(*arguments)
        model.graph.initializer[-1].float_data[0] *= 1.001
        return model

    write(body, opset=opset, constants="<float step = {0.1}>", functions=functions)
    assert run(ASCEND).status == 0
    right = onnx_rewriting._edited
    monkeypatch.setattr(onnx_rewriting, "_edited", slightly_off)
    assert "its output y changes" in run(ASCEND).err


def test_an_opset_newer_than_the_runtime_cannot_stay(run, monkeypatch):
    assert onnx_objections.newest_opset() >= 22
    monkeypatch.setattr(onnx_objections, "newest_opset", lambda: 21)
    write(f"y = {HALVE}(x)", opset=22)
    assert run("check m.onnx --target onnx").status == 1
    assert run("check m.onnx --target onnx -o out.onnx").status == 0
    assert opset_written() == 21


def test_a_function_that_is_never_called_is_left_out(run):
    write(f"y = {HALVE}(x)", functions=function("z = Softmax(u)", 11))
    assert run(ASCEND).status == 0


def test_a_change_of_opset_that_cannot_be_checked_is_refused(run):
    write(f"a = {HALVE}(x) b = Gelu(a) y = own.Private(b)", opset=20)
    assert "cannot be checked" in run(ASCEND).err
    assert not Path("out.onnx").exists()


def test_nodes_that_both_opsets_define_alike_need_no_run(run):
    model = write(f"a = {HALVE}(x) y = own.Private(a)", opset=20)
    assert run(ASCEND).status == 0
    assert opset_written() == 18
    assert onnx.load("out.onnx").graph == model.graph


def test_a_model_with_the_defaults_of_onnxs_helpers_is_written(run):
    onnx.save(onnx.helper.make_model(write(f"y = {HALVE}(x)").graph), "m.onnx")
    assert run(ASCEND).status == 0
    assert outputs("out.onnx", (1, 4, 8, 8))[0].shape == (1, 4, 4, 4)


def test_random_nodes_do_not_look_like_a_change(run):
    write("a = RandomNormalLike(x) y = Gelu(a)", opset=20)
    assert run(ASCEND).status == 0


@pytest.mark.parametrize(("own", "models"), [(11, 17), (18, 17), (13, 20), (22, 18)])
def test_a_function_of_another_opset_is_ported(run, own, models):
    functions = function("r = Relu(u) z = own.Inner(r)", models) + function(f"z = {COUNTED}(u)", own, "Inner")
    write("y = own.F(x)", opset=models, functions=functions)
    assert run(f"{ASCEND} --json").json["replaced"] == 1
    assert not onnx.load("out.onnx").functions
    assert_ported(run, (1, 4, 8, 8))


def test_a_function_is_read_in_its_own_opset(run):
    body = f"m = ReduceMean<axes: ints = @over>(u) z = {HALVE}(m)"
    write("y = own.F<over=[1]>(x)", opset=18, functions=function(body, 13, attributes="<over>"))
    assert run("check m.onnx --json").json["layers"][0]["input"]["shape"] == [1, 1, 8, 8]


DOUBLING = [function(f"v = own.F{at + 1}(u) z = own.F{at + 1}(v)", 17, f"F{at or ''}") for at in range(40)]


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        (function("z = own.F(u)", 17), "its function F calls itself"),
        (function("z = own.G(u)", 17) + function("z = own.F(u)", 17, "G"), "calls itself"),
        (function("z = Softmax(u)", 11), "opset 13 redefined Softmax"),
        ("".join(DOUBLING), "more than 1,000,000 nodes"),
    ],
    ids=["itself", "each other", "redefined", "doubling"],
)
def test_functions_that_cannot_be_inlined_are_refused(run, functions, cause):
    write("y = own.F(x)", functions=functions)
    result = run("check m.onnx")
    assert result.status == 3
    assert cause in result.err
    assert "Traceback" not in result.err
