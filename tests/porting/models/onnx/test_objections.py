"""What a target that reads ONNX has against a node or an opset. All of it follows from the target's record."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import poolserve
from poolserve.app import cli
from poolserve.schemas import targets
from poolserve.schemas.messages.caveats import CaveatKind
from poolserve.schemas.messages.findings import LayerVerdict
from poolserve.schemas.targets import CodeWriter, ModelFormat, Quirk, Target, find_target
from tests.support.onnx_mending import mend, outputs, written_opset
from tests.support.onnx_text import HALVE, write


@pytest.fixture(autouse=True)
def in_own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POOLSERVE_URL", raising=False)


@pytest.fixture
def old_chip(monkeypatch):
    """Add a made-up target, with ONNX's own operators but only opsets 7 to 13."""
    target = Target("old-chip", find_target("onnx").operators, CodeWriter.ONNX, ModelFormat.ONNX, range(7, 14))
    monkeypatch.setattr(targets, "TARGETS", (*targets.TARGETS, target))
    return target


def rules_of(objections):
    return [note.rule for note in objections]


@pytest.mark.parametrize(
    ("body", "opset", "target", "rules"),
    [
        ("y = LpPool<kernel_shape=[2,2]>(x)", 10, "ascend.onnx", ["ascend.onnx.no-such-operator"]),
        ("y = LpPool<kernel_shape=[2,2]>(x)", 11, "ascend.onnx", []),
        ("y = GlobalLpPool(x)", 17, "ascend.onnx", ["ascend.onnx.no-such-operator"]),
        ("y = GlobalLpPool(x)", 21, "onnx", []),
        (f"y, unread = {HALVE}(x)", 17, "ascend.onnx", ["ascend.onnx.one-output"]),
        (f"y, unread = {HALVE}(x)", 17, "onnx", []),
    ],
)
def test_objections_to_a_node(body, opset, target, rules):
    write(body, "float16[1,1,8,8] x", opset)
    [finding] = poolserve.check("m.onnx", target=target).layers
    assert rules_of(finding.objections) == rules


def test_nodes_that_differ_only_in_an_unread_output_are_told_apart():
    write(f"a, unread = {HALVE}(x) y = {HALVE}(x) b = {HALVE}(x)")
    findings = poolserve.check("m.onnx", target="ascend.onnx").layers
    assert [finding.name for finding in findings] == ["a", "y", "b"]
    assert [bool(finding.objections) for finding in findings] == [True, False, False]


def test_a_limit_on_pooling_does_not_bind_a_reduction():
    write("a = GlobalMaxPool(x) y = ReduceMax<axes=[2,3]>(x)")  # Ascend pools only float16 this way
    pooling, reduction = poolserve.check("m.onnx", target="ascend.onnx").layers
    assert pooling.objections
    assert reduction.objections == []


def test_an_invalid_node_is_not_said_to_stay():
    write("y = MaxPool<kernel_shape=[9,9]>(x)")
    [finding] = poolserve.check("m.onnx", target="onnx").layers
    assert finding.verdict is LayerVerdict.INVALID
    assert finding.objections is None


def test_a_node_that_stays_keeps_only_the_caveat_on_its_width():
    write(f"y = {HALVE}(x)", "float[1,1,H,W] x")
    [finding] = poolserve.check("m.onnx", target="ascend.onnx").layers
    assert finding.objections == []
    assert finding.steps == []
    assert [caveat.id for caveat in finding.caveats] == [CaveatKind.WIDTH]


@pytest.mark.usefixtures("old_chip")
@pytest.mark.parametrize(("opset", "rules"), [(6, ["old-chip.opset"]), (7, []), (13, []), (14, ["old-chip.opset"])])
def test_a_new_target_takes_only_its_own_opsets(opset, rules):
    write(f"y = {HALVE}(x)", opset=opset)
    report = poolserve.check("m.onnx", target="old-chip")
    assert rules_of(report.objections) == rules
    assert report.layers[0].objections == []


@pytest.mark.usefixtures("old_chip")
def test_a_model_is_written_for_a_new_target():
    write(f"a = {HALVE}(x) y = AveragePool<kernel_shape=[2,2], pads=[2,0,0,0], count_include_pad=1>(a)", opset=17)
    assert cli.run(["check", "m.onnx", "--target", "old-chip"]) == 1
    assert cli.run(["check", "m.onnx", "--target", "old-chip", "-o", "out.onnx"]) == 0
    written = onnx.load("out.onnx")
    assert written.opset_import[0].version == 13
    assert len(written.graph.node) > 2
    assert not poolserve.check("out.onnx", target="old-chip").needs_rewriting


@pytest.mark.usefixtures("old_chip")
def test_a_node_that_needs_a_newer_opset_than_the_target_has_is_replaced():
    write("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", opset=19)
    report = poolserve.check("m.onnx", target="old-chip")
    assert rules_of(report.objections) == ["old-chip.opset"]
    assert rules_of(report.layers[0].objections) == ["old-chip.needs-newer-opset"]
    status = cli.run(["check", "m.onnx", "--target", "old-chip", "-o", "out.onnx"])
    assert status == 0
    assert onnx.load("out.onnx").opset_import[0].version == 13


@pytest.mark.parametrize(("node", "opset"), [("Relu", 18), ("Gelu", 20), ("AveragePool<kernel_shape=[2,2]>", 19)])
def test_a_port_that_the_models_own_opset_spells_otherwise_is_written(old_chip, monkeypatch, node, opset):
    operators = tuple(operator for operator in old_chip.operators if operator.short_name != "GlobalMaxPool")
    monkeypatch.setattr(targets, "TARGETS", (replace(old_chip, operators=operators), *targets.TARGETS))
    write(f"a = {node}(x) y = GlobalMaxPool(a)", opset=opset)
    assert mend("old-chip") == 1
    assert written_opset() == 13
    assert "ReduceMax" in [node.op_type for node in onnx.load("out.onnx").graph.node]  # its axes are an input from 18
    np.testing.assert_allclose(outputs("out.onnx"), outputs("m.onnx"), atol=1e-6)


def test_a_window_that_holds_no_cell_is_refused_only_by_a_target_with_that_quirk(old_chip, monkeypatch):
    write("y = MaxPool<kernel_shape=[2], dilations=[3], pads=[1,1]>(x)", "float[1,1,2] x", opset=13)
    [finding] = poolserve.check("m.onnx", target="old-chip").layers
    assert finding.objections == []
    quirks = frozenset({Quirk.EMPTY_WINDOW_UNDEFINED})
    monkeypatch.setattr(targets, "TARGETS", (replace(old_chip, quirks=quirks), *targets.TARGETS))
    [finding] = poolserve.check("m.onnx", target="old-chip").layers
    assert rules_of(finding.objections) == ["onnx.empty-window-value"]


def test_a_node_that_onnx_runtime_runs_against_its_definition_stays_with_a_note():
    write('y = MaxPool<kernel_shape=[2,2], strides=[2,2], auto_pad="VALID", ceil_mode=1>(x)', "float[1,1,5,5] x")
    [finding] = poolserve.check("m.onnx", target="onnx").layers
    assert finding.objections == []
    assert rules_of(finding.notes) == ["onnx.runtime-auto-pad-differs"]
