"""`check -o`: the written model is run beside the original in ONNX Runtime."""

import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from poolserve.porting.models.onnx import ports as onnx_ports
from poolserve.porting.models.onnx import rewriting as onnx_rewriting
from poolserve.porting.models.onnx.layers import Model
from tests.app.cli.test_check import HALVE, write
from tests.support.calls import valid_call, verdict

ASCEND = "check m.onnx --target ascend.onnx -o out.onnx"
COUNTED = "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>"
DILATED = "MaxPool<kernel_shape=[2,2], dilations=[2,2]>"


def outputs(path, shape, dtype="float32", **feeds):
    x = np.random.default_rng(0).integers(-9, 2, shape).astype(dtype)
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime.InferenceSession(path).run(None, {"x": x} | feeds)


def assert_ported(run, *shapes, written="out.onnx", **feeds):
    """It gives the same, and the target has nothing left to object to."""
    for shape in shapes:
        for got, wanted in zip(outputs(written, shape, **feeds), outputs("m.onnx", shape, **feeds), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, strict=True)
    again = run(f"check {written} --target ascend.onnx --json")
    assert (again.status, [layer["objections"] for layer in again.json["layers"] if layer["objections"]]) == (0, [])
    assert 8 <= onnx.load(written).opset_import[0].version <= 18


@pytest.mark.parametrize("opset", [7, 10, 12, 17, 22])
def test_only_the_offending_node_changes(run, opset):
    model = write(f"a = Relu(x) b = {COUNTED}(a) y = {HALVE}(b)", "float[N,4,H,W] x", opset)
    model.graph.node[1].name, model.doc_string = "counted", "kept"
    helper.set_model_props(model, {"author": "kept"})
    onnx.save(model, "m.onnx")
    before = Path("m.onnx").read_bytes()
    result = run(f"{ASCEND} --json")
    assert (result.status, result.json["replaced"], Path("m.onnx").read_bytes()) == (0, 1, before)
    assert_ported(run, (1, 4, 8, 8), (3, 4, 7, 11))
    new = onnx.load("out.onnx")
    assert (new.doc_string, new.metadata_props, new.graph.input) == ("kept", model.metadata_props, model.graph.input)
    assert [(node.op_type, *node.output) for node in new.graph.node if node.name in ("", "counted")] == [
        ("Relu", "a"),
        ("AveragePool", "b"),
        ("MaxPool", "y"),
    ]


@pytest.mark.parametrize("operator", ["onnx.MaxPool", "onnx.AveragePool", "onnx.LpPool", "onnx.GlobalMaxPool"])
def test_random_nodes(run, operator):
    rng, written = random.Random(operator), 0
    while written < 12:
        params, shape, _ = valid_call(rng, operator)
        if verdict(operator, params, shape).notes:
            continue
        names = ["y", "i"][: 1 + params.pop("return_indices", False)]
        node = helper.make_node(operator.removeprefix("onnx."), ["x"], names, **params)
        declared = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", *shape[1:]])
        graph = helper.make_graph([node], "g", [declared], list(map(helper.make_empty_tensor_value_info, names)))
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), "m.onnx")
        assert (result := run(ASCEND)).status == 0, (params, shape, result)
        assert_ported(run, shape, [3, *shape[1:]])
        written += 1


def test_nodes_in_branches_loops_and_functions(run):
    write(
        f"""a = own.Pool(x)
        b = If(c) <then_branch = t () => (float[] p) {{ p = {DILATED}(a) }}, else_branch = e () => (float[] p) {{ p = {COUNTED}(a) }}>
        y = Loop(n, c, b) <body = l (int64 i, bool go, float[] v) => (bool on, float[] w) {{ on = Identity(go) w = {DILATED}(v) }}>""",  # noqa: E501
        "float[1,4,12,12] x, bool c, int64 n",
        functions=f'<domain: "own", opset_import: ["" : 17]> Pool (u) => (z) {{ z = {COUNTED}(u) }}',
    )
    assert run(f"{ASCEND} --json").json["replaced"] == 4
    for taken in (True, False):
        assert_ported(run, (1, 4, 12, 12), c=np.array(taken), n=np.array(2))


def test_a_port_for_one_size_needs_the_sizes_fixed_in_the_written_model_too(run):
    write("y = MaxPool<kernel_shape=[2,2,2]>(x)", "float[N,4,D,H,W] x")
    result = run(ASCEND)
    assert (result.status, "try --shape" in result.out, Path("out.onnx").exists()) == (1, True, False)
    assert run(f"{ASCEND} --shape 2,4,5,6,7").status == 0
    assert_ported(run, (2, 4, 5, 6, 7))
    assert [size.dim_value for size in onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim] == [
        2,
        4,
        5,
        6,
        7,
    ]


@pytest.mark.parametrize("stale", [False, True])
def test_a_size_that_depends_on_the_batch_or_is_only_declared_counts_as_varying(run, stale):
    if stale:
        model = onnx.shape_inference.infer_shapes(
            write("a = Relu(x) y = MaxPool<kernel_shape=[2,2,2]>(a)", "float[1,1,4,4,4] x")
        )
        model.graph.input[0].type.tensor_type.shape.dim[4].dim_param = "W"
        onnx.save(model, "m.onnx")
    else:
        write(
            "a = Transpose<perm=[1,2,0,3,4]>(x) y = MaxPool<kernel_shape=[1,2,2], strides=[2,1,1]>(a)",
            "float[N,1,2,4,4] x",
        )
    assert (run(ASCEND).status, Path("out.onnx").exists()) == (1, False)


@pytest.mark.parametrize(
    ("node", "opset", "replaced"),
    [
        ("AveragePool<kernel_shape=[2,2], pads=[2,0,0,0], count_include_pad=1>", 17, 1),
        ("GlobalLpPool", 22, 1),
        ("GlobalLpPool", 21, 0),
        ('MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="VALID", ceil_mode=1>', 17, 0),
    ],
)
def test_for_onnx_only_what_the_runtime_refuses_is_replaced(run, node, opset, replaced):
    write(f"y = {node}(x)", opset=opset)
    assert run("check m.onnx --target onnx -o out.onnx --json").json["replaced"] == replaced
    assert run("check m.onnx --target onnx").status == replaced
    assert run("check out.onnx --target onnx").status == 0
    assert np.isfinite(outputs("out.onnx", (1, 4, 8, 8))[0]).all()


@pytest.mark.parametrize(
    ("body", "opset", "line", "status", "words"),
    [
        (f"y = {HALVE}(x)", 17, "--target ascend.onnx -o ./m.onnx", 2, "never overwritten"),
        (f"y = {HALVE}(x)", 17, "--target torch -o out.onnx", 2, "only with --target onnx or ascend.onnx"),
        (f"y = {HALVE}(x)", 17, "--target onnx -o out.json", 2, "would read out.json as text"),
        ("y = own.FancyPool(x)", 17, "--target onnx -o out.onnx", 3, "not every layer has an exact port"),
        ("y = MaxPool<kernel_shape=[9,9]>(x)", 17, "--target onnx -o out.onnx", 1, "is not written"),
        ('y = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="VALID", ceil_mode=1>(x)', 17,
         "--target ascend.onnx -o out.onnx", 1, "differs from ONNX Runtime's result"),
    ],
)  # fmt: skip
def test_nothing_is_written_unless_all_is_right(run, body, opset, line, status, words):
    write(body, opset=opset)
    result = run(f"check m.onnx {line}")
    assert (result.status, words in result.err) == (status, True), result.err
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "x.npy"]


@pytest.mark.parametrize("opset", [13, 20])
def test_with_a_fixed_batch_the_arithmetic_of_indices_is_folded(run, opset):
    write(f"v, y = {HALVE}(x)", "float[2,3,8,8] x", opset)
    assert run(ASCEND).status == 0
    assert not {"Shape", "Range"} & {node.op_type for node in onnx.load("out.onnx").graph.node}
    assert_ported(run, (2, 3, 8, 8))


@pytest.mark.parametrize("option", ["", "--shape 1,4,20,20"])
def test_sizes_stated_before_the_input_was_made_dynamic_do_not_reach_a_port(run, option):
    node = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], dilations=[2,2]>"
    model = onnx.shape_inference.infer_shapes(write(f"a = Relu(x) b = {node}(a) y = Relu(b)"))
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "side"
    for dim in model.graph.output[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "other_side"
    onnx.save(model, "m.onnx")
    assert run(f"{ASCEND} {option}").status == 0
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_ported(run, (1, 4, 20, 20))


@pytest.mark.parametrize("ir_version", [3, 8])
def test_the_oldest_opset_has_no_constant_node_of_integers(run, ir_version):
    model = write("y = MaxPool<kernel_shape=[2,2,2]>(x)", "float[1,2,4,4,4] x", 8)
    model.ir_version = ir_version
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    assert run(ASCEND).status == 0
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_ported(run, (1, 2, 4, 4, 4))


def test_an_outputs_stated_sizes_stay_where_they_cannot_be_worked_out(run):
    model = write(f"a = {COUNTED}(x) y = own.Private(a)", "float[N,4,H,W] x")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", 1000]))
    onnx.save(model, "m.onnx")
    assert run(ASCEND).status == 0
    assert onnx.load("out.onnx").graph.output == model.graph.output


def test_a_model_that_no_longer_loads_is_not_written(run, monkeypatch):
    write(f"y = {COUNTED}(x)")
    monkeypatch.setattr(onnx_rewriting, "take_over", lambda new, old: new.input.append("absent"))
    assert "does not load it with the ports" in run(ASCEND).err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("node", "inputs", "cause"),
    [
        ("AveragePool<kernel_shape=[384,384]>", "float[N,8,720,1280] x", "times the memory of its input"),
        (COUNTED, "float[1,9999,999,999] x", "too many to try it"),
    ],
)
def test_a_port_that_would_take_gigabytes_is_refused(run, node, inputs, cause):
    write(f"y = {node}(x)", inputs)
    result = run(f"{ASCEND} --json")
    assert result.status == 1
    assert cause in result.json["not_written"]
    caveats = [each["id"] for each in result.json["layers"][0]["caveats"]]
    assert ("memory" in caveats) == (node != COUNTED)


def test_a_wrong_port_is_caught(run, monkeypatch):
    write(f"y = {COUNTED}(x)")
    right = onnx_ports.NodePort.at_opset

    def with_a_maximum(port, opset):
        model = right(port, opset)
        next(node for node in model.graph.node if node.op_type == "AveragePool").op_type = "MaxPool"
        return model

    monkeypatch.setattr(onnx_ports.NodePort, "at_opset", with_a_maximum)
    result = run(ASCEND)
    assert result.status == 1
    assert "differs from ONNX Runtime's result" in result.err
    assert not Path("out.onnx").exists()


def test_a_port_is_not_written_in_an_opset_that_lacks_its_dtype(run):
    write("y = MaxPool<kernel_shape=[2,2]>(x)", "int8[1,4,8,8] x", 12)
    [layer] = Model(Path("m.onnx"), []).layers
    port = onnx_ports.NodePort(layer, "onnx")
    assert port.at_opset(12)
    assert port.at_opset(11) is None


def test_an_output_that_nothing_reads_is_dropped_for_ascend(run):
    write(f"y, unread = {HALVE}(x)")
    assert run("check m.onnx --target ascend.onnx").status == 1
    assert run(ASCEND).status == 0
    assert [list(node.output) for node in onnx.load("out.onnx").graph.node] == [["y"]]


@pytest.mark.parametrize(("opset", "option"), [(17, "--shape 2,4,8,8"), (20, ""), (7, "")])
def test_what_is_said_of_tensors_stays(run, opset, option):
    model = write(f"a = Relu(x) y = {COUNTED}(a)", "float[N,4,8,8] x", opset)
    [x] = model.graph.input
    x.doc_string = "an image"
    x.type.denotation = "IMAGE"
    x.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_metadata_props(x, {"mean": "0.5"})
    model.graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="SCALE_TENSOR")
    cells = numpy_helper.from_array(np.ones(1, "f"), "sparse")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(cells, numpy_helper.from_array(np.array([1])), [3]))
    onnx.save(model, "m.onnx")
    assert run(f"{ASCEND} {option}").status == 0
    if option:
        x.type.tensor_type.shape.dim[0].dim_value = 2
    new = onnx.load("out.onnx").graph
    assert new.input == model.graph.input
    assert new.quantization_annotation == model.graph.quantization_annotation
    assert new.sparse_initializer == model.graph.sparse_initializer
