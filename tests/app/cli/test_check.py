"""What `poolserve check` prints, and its exit code."""

import sys

import onnx
import pytest

from tests.support.onnx_text import HALVE, LIGHT, write


def test_resnet(both):
    result = both(f"check {LIGHT}/light_resnet50.onnx --target ascend.Pooling")
    assert result.status == 0
    assert "float32 1x64x112x112 -> float32 1x64x56x56" in result.out
    assert "ascend.Pooling kernel_size=3 stride=2 pad=1" in result.out
    assert result.out.endswith("pooling layers: 2 exact\n")


def test_inception_is_exact(run):
    result = run(f"check {LIGHT}/light_inception_v2.onnx --target ascend.Pooling --json")
    assert result.status == 0
    assert [layer["verdict"] for layer in result.json["layers"]] == ["exact"] * 13


def test_layers_that_cannot_be_passed_are_listed(run):
    model = write(f"a = MaxPool<kernel_shape=[9,9]>(x) b = own.FancyPool(x) y = {HALVE}(b)")
    model.graph.node[0].name = "[red]\x1b[2J"
    onnx.save(model, "m.onnx")
    result = run("check m.onnx --target ascend.Pooling")
    assert result.status == 1
    assert r"invalid: [red]\x1b[2J" in result.out
    assert "no operator own.FancyPool" in result.out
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
    assert result.status == status
    assert words in result.err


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
    assert run("check m.onnx --target ascend.onnx -o out.onnx").status == 0
    assert run("check out.onnx --target ascend.onnx").status == 0


def test_without_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    result = run("check m.onnx")
    assert result.status == 3
    assert result.err == "error: reading a model needs the onnx extra: pip install 'poolserve[onnx]'\n"


def test_a_layer_whose_sizes_vary_keeps_its_rounding(run):
    write("y = MaxPool<ceil_mode=1, kernel_shape=[3,3], strides=[2,2]>(x)", "float[N,1,H,W] x", 22)
    assert "MaxPool2d(kernel_size=3, stride=2, ceil_mode=True)" in run("check m.onnx --target torch --code").out


def test_alike_layers_are_grouped_a_caveat_comes_once_and_a_table_last(run):
    out = run(f"check {LIGHT}/light_inception_v1.onnx --target tf").out
    assert out.count("[nan]") == 1
    assert out.count("\nexact: ") == 3
    assert out.count(" and 6 more") == 1
    assert [line.split()[0] for line in out.splitlines()[-5:]] == ["layers", "4", "9", "1", "pooling"]


def test_a_target_that_reads_no_model_does_not_object(run):
    write("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", opset=20)
    result = run("check m.onnx --target torch")
    assert result.status == 0
    assert result.out.endswith("pooling layers: 1 exact\n")


def test_the_table_says_which_nodes_stay(run):
    write("a = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x) y = ReduceMax<axes=[2,3]>(a)", "float[N,4,8,8] x")
    out = run("check m.onnx --target ascend.onnx").out
    assert out.startswith("input x: 1x4x8x8 (a dynamic batch, taken as 1)\n")
    assert out.count("written as") == 1
    assert "onnx.GlobalMaxPool (written as ReduceMax)" in out
    assert "1  exact, by its port  onnx.MaxPool" in out
    assert "1  exact, as it is     onnx.GlobalMaxPool" in out


def test_a_shape_is_asked_for_only_where_it_would_help(run):
    write("a = GlobalMaxPool(x) y = own.ResizePool(x)", "float[1,4,H,W] x")
    out = run("check m.onnx --target torch.nn.MaxPool2d").out
    assert out.count("\nunknown: ") == 2
    assert out.count("try --shape") == 1
    assert "try --shape" not in run("check m.onnx --target torch.nn.MaxPool2d --shape 1,4,8,8").out
