"""Nodes are replaced by their ports, and the written model is run beside the original in ONNX Runtime."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import poolserve
from poolserve.porting.models.onnx import rewriting
from poolserve.porting.models.onnx.file import WriteError
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.trials.ports import NodePort
from poolserve.schemas.messages.caveats import CaveatKind
from poolserve.schemas.targets import find_target
from tests.support.calls import valid_call, verdict
from tests.support.onnx_mending import COUNTED, DILATED, SHAPE, assert_ported, mend, outputs
from tests.support.onnx_text import HALVE, write

CEILED_VALID = (
    'MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="VALID", ceil_mode=1>'  # the runtime has its own way
)


def written_op_types():
    return [node.op_type for node in onnx.load("out.onnx").graph.node]


def caveat_kinds():
    report = poolserve.check("m.onnx", target="ascend.onnx")
    return [caveat.id for caveat in report.layers[0].caveats]


@pytest.mark.parametrize("opset", [7, 10, 12, 17, 22])
def test_only_the_offending_node_changes(opset):
    model = write(f"a = Relu(x) [counted] b = {COUNTED}(a) y = {HALVE}(b)", "float[N,4,H,W] x", opset)
    model.doc_string = "kept"
    helper.set_model_props(model, {"author": "kept"})
    model.graph.node[1].doc_string = "inherited"
    helper.set_metadata_props(model.graph.node[1], {"origin": "inherited"})
    onnx.save(model, "m.onnx")
    assert mend() == 1
    assert Path("m.onnx").read_bytes() == model.SerializeToString()
    assert_ported(SHAPE, (3, 4, 7, 11))
    written = onnx.load("out.onnx")
    assert written.doc_string == "kept"
    assert written.metadata_props == model.metadata_props
    assert written.graph.input == model.graph.input
    first, heir, last = [node for node in written.graph.node if node.name in ("", "counted")]
    assert first == model.graph.node[0]
    assert last == model.graph.node[2]
    assert heir.op_type == "AveragePool"
    assert heir.output == ["b"]
    assert heir.doc_string == "inherited"
    assert heir.metadata_props == model.graph.node[1].metadata_props


@pytest.mark.parametrize(
    ("op_type", "count"), [("MaxPool", 8), ("AveragePool", 8), ("LpPool", 4), ("GlobalMaxPool", 3)]
)
def test_random_nodes(op_type, count):
    operator = f"onnx.{op_type}"
    rng = random.Random(operator)
    written = 0
    while written < count:
        params, shape, _ = valid_call(rng, operator)
        if verdict(operator, params, shape).notes:
            continue
        names = ["y", "i"] if params.pop("return_indices", False) else ["y"]
        node = helper.make_node(op_type, ["x"], names, **params)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", *shape[1:]])
        graph = helper.make_graph([node], "g", [x], [helper.make_empty_tensor_value_info(name) for name in names])
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), "m.onnx")
        mend()
        assert_ported(shape, [3, *shape[1:]])
        written += 1


def test_nodes_in_branches_loops_and_functions():
    write(
        f"""a = own.Pool(x)
        b = If(c) <then_branch = t () => (float[] p) {{ p = {DILATED}(a) }},
                   else_branch = e () => (float[] p) {{ p = {COUNTED}(a) }}>
        y = Loop(n, c, b) <body = l (int64 i, bool go, float[] v) => (bool on, float[] w) {{
            on = Identity(go) w = {DILATED}(v) }}>""",
        "float[1,4,12,12] x, bool c, int64 n",
        functions=f'<domain: "own", opset_import: ["" : 17]> Pool (u) => (z) {{ z = {COUNTED}(u) }}',
    )
    assert mend() == 4
    for is_taken in (True, False):
        assert_ported((1, 4, 12, 12), c=np.array(is_taken), n=np.array(2))


def test_ports_that_hold_a_loop_keep_their_names_apart():
    node = "MaxPool<kernel_shape=[2,2], strides=[2,2], dilations=[3,3], pads=[1,1,1,1]>"
    write(f"a = {node}(x) y = {node}(a)", "float[N,4,H,W] x", 10)
    mend()
    assert CaveatKind.RESTRICTED_NODE in caveat_kinds()
    assert "Loop" in written_op_types()
    assert_ported((1, 4, 16, 16), (2, 4, 21, 30))


@pytest.mark.parametrize(
    ("node", "opset", "replaced"),
    [
        ("AveragePool<kernel_shape=[2,2], pads=[2,0,0,0], count_include_pad=1>", 17, 1),
        ("GlobalLpPool", 22, 1),
        ("GlobalLpPool", 21, 0),
        (CEILED_VALID, 17, 0),
    ],
)
def test_for_onnx_only_what_the_runtime_refuses_is_replaced(node, opset, replaced):
    write(f"y = {node}(x)", opset=opset)
    assert mend("onnx") == replaced
    assert poolserve.check("m.onnx", target="onnx").needs_rewriting == bool(replaced)
    assert not poolserve.check("out.onnx", target="onnx").needs_rewriting
    assert np.isfinite(outputs("out.onnx")[0]).all()


@pytest.mark.parametrize("opset", [13, 20])
def test_with_a_fixed_batch_the_arithmetic_of_indices_is_folded(opset):
    write(f"v, y = {HALVE}(x)", "float[2,3,8,8] x", opset)
    mend()
    assert not {"Shape", "Range"}.intersection(written_op_types())
    assert_ported((2, 3, 8, 8))


@pytest.mark.parametrize("ir_version", [3, 8])
def test_the_oldest_opset_has_no_constant_node_of_integers(ir_version):
    model = write("y = MaxPool<kernel_shape=[2,2,2]>(x)", "float[1,2,4,4,4] x", 8)
    model.ir_version = ir_version
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    mend()
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_ported((1, 2, 4, 4, 4))


def test_an_output_that_nothing_reads_is_dropped_for_ascend():
    write(f"y, unread = {HALVE}(x)")
    assert mend() == 1
    assert [list(node.output) for node in onnx.load("out.onnx").graph.node] == [["y"]]


def test_a_port_is_not_written_in_an_opset_that_lacks_its_dtype():
    write("y = MaxPool<kernel_shape=[2,2]>(x)", "int8[1,4,8,8] x", 12)
    [layer] = Model(Path("m.onnx")).layers
    port = NodePort(layer, find_target("onnx"))
    assert port.at_opset(12)
    assert port.at_opset(11) is None


def assert_refused(cause):
    with pytest.raises(WriteError, match=cause):
        mend()
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_a_node_that_the_runtime_computes_against_its_definition_is_not_ported():
    write(f"y = {CEILED_VALID}(x)")
    assert_refused("differs from ONNX Runtime's result")


def test_a_wrong_port_is_caught(monkeypatch):
    at_opset = NodePort.at_opset

    def with_a_maximum(port, opset):
        model = at_opset(port, opset)
        average = next(node for node in model.graph.node if node.op_type == "AveragePool")
        average.op_type = "MaxPool"
        return model

    write(f"y = {COUNTED}(x)")
    monkeypatch.setattr(NodePort, "at_opset", with_a_maximum)
    assert_refused("differs from ONNX Runtime's result")


def test_a_model_that_no_longer_loads_is_not_written(monkeypatch):
    edit_stored = rewriting.edit_stored

    def with_a_loose_end(graph, *arguments):
        edit_stored(graph, *arguments)
        graph.node[-1].input.append("absent")

    write(f"y = {COUNTED}(x)")
    monkeypatch.setattr(rewriting, "edit_stored", with_a_loose_end)
    assert_refused("does not load it with the ports")


def test_a_port_that_would_gather_gigabytes_is_refused():
    write("y = AveragePool<kernel_shape=[384,384]>(x)", "float[N,8,720,1280] x")
    assert_refused("times the memory of its input")
    assert CaveatKind.MEMORY in caveat_kinds()


def test_a_port_that_is_too_large_to_try_is_refused():
    write(f"y = {COUNTED}(x)", "float[1,9999,999,999] x")
    assert_refused("too many to try it")
    assert CaveatKind.MEMORY not in caveat_kinds()


@pytest.mark.parametrize("node", [HALVE, DILATED], ids=["stays", "replaced"])
def test_an_opset_that_onnx_does_not_know_is_refused(node):
    write(f"y = {node}(x)", opset=onnx.defs.onnx_opset_version() + 1)
    assert_refused("node y cannot go .* knows opsets only up to")
    report = poolserve.check("m.onnx", target="ascend.onnx")
    assert "knows opsets only up to" in report.objections[-1].message
