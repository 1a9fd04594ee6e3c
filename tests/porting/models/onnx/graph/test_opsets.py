"""Models whose opset must change."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import poolserve
from poolserve.porting.models.onnx import objections, rewriting
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.graph import opsets
from poolserve.porting.models.onnx.trials import comparing
from tests.support.onnx_mending import COUNTED, SHAPE, assert_ported, mend, outputs, written_opset
from tests.support.onnx_text import HALVE, write

GRID = "g = Transpose<perm=[0,2,3,1]>(x) half = Slice(g, zero, two, last) grid = Sin(half)"
CONSTANTS = """<int64[1] zero = {0}, int64[1] two = {2}, int64[1] last = {3}, int64[8] pads = {0,0,1,1,0,0,1,1},
float[4] scales = {1,1,0.75,0.75}, float step = {0.1}>"""
GELU_BRANCH = "b () => (float[] p) { p = Gelu(x) }"


@pytest.mark.parametrize(
    ("node", "unmovable", "opset"),
    [(COUNTED, "Softmax<axis=1>(a)", 9), ("LpPool<kernel_shape=[3,3]>", "Resize(a, scales)", 10)],
)
def test_a_port_is_written_in_the_models_own_opset(node, unmovable, opset):
    write(f"a = {node}(x) y = {unmovable}", opset=opset, constants=CONSTANTS)
    mend()
    assert written_opset() == opset
    assert_ported(SHAPE)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("a = Gelu(x)", 20),
        ('a = Gelu<approximate="tanh">(x)', 22),
        (f'{GRID} a = GridSample<mode="linear">(x, grid)', 20),
        (f'{GRID} a = GridSample<mode="cubic">(x, grid)', 22),
        ("q = QuantizeLinear<block_size=0, saturate=1>(x, step) a = DequantizeLinear(q, step)", 21),
        ('a = Pad<mode="reflect">(x, pads)', 24),
        (f"a = If(c) <then_branch = {GELU_BRANCH}, else_branch = {GELU_BRANCH}>", 20),
    ],
)
def test_newer_nodes_are_written_in_older_ones(body, opset):
    write(f"{body} y = {COUNTED}(a)", "float[N,4,H,W] x, bool c", opset, CONSTANTS)
    mend()
    assert written_opset() == 18
    onnx.shape_inference.infer_shapes(onnx.load("out.onnx"), check_type=True, strict_mode=True)
    assert_ported((2, 4, 7, 9), c=np.array(True))


def test_a_gelu_keeps_its_dtype():
    write("a = Cast<to=10>(x) b = Gelu(a) y = Cast<to=1>(b)", opset=20)
    mend()
    assert "CastLike" not in [node.op_type for node in onnx.load("out.onnx").graph.node]
    np.testing.assert_allclose(outputs("out.onnx"), outputs("m.onnx"), atol=2e-3)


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
def test_a_node_that_cannot_be_lowered_is_named(body, opset, cause):
    write(f"{body} y = {HALVE}(a)", opset=opset, constants=CONSTANTS)
    with pytest.raises(WriteError, match=f"node culprit .*{cause}.*opset_version=18") as refusal:
        mend()
    assert not Path("out.onnx").exists()
    report = poolserve.check("m.onnx", target="ascend.onnx")
    assert report.objections[1].message == str(refusal.value)
    assert [layer.verdict for layer in report.layers] == ["exact"]


def test_a_change_of_opset_that_changes_the_results_is_caught(monkeypatch):
    monkeypatch.setitem(opsets._OLDER_GRID_MODES, "linear", "nearest")
    branches = """then_branch = t () => (float[] p) { p = Relu(x) },
    else_branch = e () => (float[] p) { p = GridSample<mode="linear">(x, grid) }"""
    write(f"{GRID} y = If(c) <{branches}>", "float[N,4,H,W] x, bool c", 20, CONSTANTS)
    with pytest.raises(WriteError, match="its output y changes"):
        mend()
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("body", "opset", "functions"),
    [
        ("y = Mul(x, step)", 7, ""),
        ("y = own.F(x, step)", 17, '<domain: "own", opset_import: ["" : 14]> F (u, v) => (z) { z = Mul(u, v) }'),
    ],
    ids=["raised", "function"],
)
def test_every_change_of_opset_is_held_to_a_thousandth(monkeypatch, body, opset, functions):
    edited = rewriting._edited

    def slightly_off(*arguments):
        model = edited(*arguments)
        model.graph.initializer[-1].float_data[0] *= 1.001
        return model

    write(body, opset=opset, constants="<float step = {0.1}>", functions=functions)
    mend()
    monkeypatch.setattr(rewriting, "_edited", slightly_off)
    with pytest.raises(WriteError, match="its output y changes"):
        mend()


def test_the_old_model_and_the_new_one_are_loaded_once_each(monkeypatch):
    loaded_opsets = []

    class CountedModel(comparing.LoadedModel):
        def __init__(self, model, *arguments):
            loaded_opsets.append(model.opset_import[0].version)
            super().__init__(model, *arguments)

    write(f"a = Gelu(x) y = {COUNTED}(a)", opset=20)
    monkeypatch.setattr(comparing, "LoadedModel", CountedModel)
    mend()
    assert loaded_opsets == [20, 18]


def test_an_opset_newer_than_the_runtime_cannot_stay(monkeypatch):
    assert objections.newest_opset() >= 22
    monkeypatch.setattr(objections, "newest_opset", lambda: 21)
    write(f"y = {HALVE}(x)", opset=22)
    assert poolserve.check("m.onnx", target="onnx").needs_rewriting
    mend("onnx")
    assert written_opset() == 21


def test_a_change_of_opset_that_cannot_be_checked_is_refused():
    write(f"a = {HALVE}(x) b = Gelu(a) y = own.Private(b)", opset=20)
    with pytest.raises(WriteError, match="cannot be checked"):
        mend()
    assert not Path("out.onnx").exists()


def test_nodes_that_both_opsets_define_alike_need_no_run():
    model = write(f"a = {HALVE}(x) y = own.Private(a)", opset=20)
    mend()
    assert written_opset() == 18
    assert onnx.load("out.onnx").graph == model.graph


def test_a_model_with_the_defaults_of_onnxs_helpers_is_written():
    onnx.save(onnx.helper.make_model(write(f"y = {HALVE}(x)").graph), "m.onnx")
    mend()
    assert outputs("out.onnx")[0].shape == (1, 4, 4, 4)


def test_random_nodes_do_not_look_like_a_change():
    write("a = RandomNormalLike(x) y = Gelu(a)", opset=20)
    mend()
    assert written_opset() == 18
