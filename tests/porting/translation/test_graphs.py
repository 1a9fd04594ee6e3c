"""Ports as ONNX models: at every opset, and within Ascend's list of nodes."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from poolserve.core.validation import plan_for
from poolserve.porting import codegen as code
from poolserve.porting.translation import ends_of
from poolserve.porting.translation.layer import Layer
from poolserve.porting.translation.search import best_port
from poolserve.schemas import MENU
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.targets import find_target
from tests.support.calls import SCALE, difference, expected, random_inputs
from tests.support.ports import any_layer, check_port, translated

MAX = "torch.nn.MaxPool2d"
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}
LOWER = {"kernel_shape": [3, 2], "strides": [4, 2], "auto_pad": "SAME_LOWER"}
INDICES = {"return_indices": True}
SHAPE = [2, 3, 5, 136]
OPSETS = (7, 10, 11, 12, 13, 15, 22)  # each with another form of some node
# Between them, these use every operation of the writer.
LAYERS = [
    ("onnx.MaxPool", {"kernel_shape": [2, 2], "pads": [1, 0, 1, 1], "dilations": [2, 3]}),
    ("onnx.MaxPool", {"kernel_shape": [2, 2], "pads": [2, 0, 0, 0]}),
    ("onnx.MaxPool", LOWER),
    ("onnx.MaxPool", LOWER | INDICES | {"storage_order": 1}),
    ("onnx.AveragePool", LOWER),
    ("onnx.LpPool", {"kernel_shape": [2, 2], "p": 3}),
    (MAX, STEM | INDICES),
    (MAX, {"kernel_size": [1, 67], "padding": [0, 2]}),
    ("torch.nn.MaxPool3d", {"kernel_size": 2, "stride": 1}),
    ("torch.nn.AvgPool2d", STEM),
    ("torch.nn.AdaptiveAvgPool2d", {"output_size": [None, 1]}),
    ("torch.nn.AdaptiveMaxPool2d", {"output_size": [None, 1]}),
]


def built(text):
    exec(text, scope := {})
    onnx.checker.check_model(scope["model"], full_check=True)
    return scope["model"]


def runner(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(("x", "indices"), inputs, strict=False)))


def asked_shape(is_fixed):
    return SHAPE if is_fixed else ["N", 3, "H", "W"]


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("writer", ["onnx.MaxPool", "ascend.onnx.MaxPool"])
@pytest.mark.parametrize(("source", "params"), LAYERS)
def test_a_port_runs_at_every_opset(source, params, writer, is_fixed):
    """Ascend's steps use the most nodes, and only those pools that every opset has."""
    layer = Layer(MENU[source], params, TensorSpec(shape=asked_shape(is_fixed), dtype="float32"), strict=True)
    port = best_port(layer, find_target("ascend.onnx"))
    runs = {opset: runner(built(code.write(port.steps, ends_of(layer, port), writer, opset))) for opset in OPSETS}
    for shape in [SHAPE] if is_fixed else [SHAPE, [1, 3, 4, 71]]:
        plan = plan_for(source, params, shape, "float32")
        inputs = random_inputs(plan, seed=0, fine=False)
        wanted = finite(expected(plan, inputs))
        for opset, run in runs.items():
            assert not difference(finite(run(inputs)), wanted, plan, [port.dtype]), opset


def finite(outputs):
    """ONNX Runtime's maximum of -inf is the lowest finite value."""
    return [np.maximum(outputs[0], np.finfo(np.float32).min), *outputs[1:]]


@pytest.mark.parametrize("opset", [9, 18])
def test_unpooling_to_a_size_takes_another_batch(opset):
    params = {"kernel_size": 2, "output_size": [7, 5]}
    layer = Layer(MENU["torch.nn.MaxUnpool2d"], params, TensorSpec(shape=[2, 3, 3, 2], dtype="float32"), True)
    port = best_port(layer, find_target("onnx"))
    run = runner(built(code.write(port.steps, ends_of(layer, port), "onnx.MaxUnpool", opset)))
    plan = plan_for("torch.nn.MaxUnpool2d", params, [5, 3, 3, 2], "float32")
    inputs = random_inputs(plan, seed=0)
    assert not difference(run(inputs), expected(plan, inputs), plan)


def restricted_nodes(model):
    """The vendor's list, applied to the types that ONNX infers."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {each.name: each.type.tensor_type.elem_type for each in [*graph.input, *graph.value_info, *graph.output]}
    types |= {each.name: each.data_type for each in graph.initializer}
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
    for node in graph.node:
        dtype = types[node.output[0]]
        given = [constants.get(name) for name in node.input]
        match node.op_type:
            case "Pad":
                is_allowed = dtype in (*floats, TensorProto.INT32) and not any(given[2:])
            case "Slice":
                is_allowed = given[4][-1] == 1
            case "Range":
                is_allowed = dtype in floats
            case "Mul" | "Sub" | "Cast":
                is_allowed = dtype != TensorProto.INT64
            case "Expand":
                is_allowed = given[1] is not None
            case "Gather":
                is_allowed = given[1] is None or given[1].min() >= 0
            case _:
                is_allowed = True
        if not is_allowed:
            yield node.op_type


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(("source", "params"), LAYERS)
def test_ascend_gets_a_restricted_node_only_where_nothing_else_will_do(source, params, is_fixed):
    answer = translated(source, "ascend.onnx", params, asked_shape(is_fixed))
    wanted = set()
    if "holds no cell" in answer.reason:
        wanted = {"Pad"}
    elif "return_indices" in params and (source.startswith("onnx") or not is_fixed):
        wanted = {"Cast"}  # indices that grow with a size that varies
    assert set(restricted_nodes(built(answer.code))) == wanted
    assert ("restricted-node" in [caveat.id for caveat in answer.caveats]) == bool(wanted)


@pytest.mark.parametrize("source", MENU)
def test_at_a_fixed_size_ascend_gets_no_shape_arithmetic_and_a_caveat_for_each_restricted_node(source):
    rng = random.Random(f"{source} {SCALE}")
    for seed in range(SCALE):
        params, shape, dtype = any_layer(rng, source)
        if dtype == "bfloat16":  # ONNX Runtime's `run` refuses it
            dtype = "float32"

        def run(answer, inputs):
            return runner(built(answer.code))(inputs)

        answer = check_port(source, "ascend.onnx", params, shape, dtype, seed, run=run)
        if answer.code:
            model = built(answer.code)
            caveats = [caveat.id for caveat in answer.caveats]
            assert ("restricted-node" in caveats) == any(restricted_nodes(model)), answer.code
            counts_batch = "Unpool" in source or (source == "onnx.MaxPool" and params.get("return_indices"))
            assert counts_batch or not {"Shape", "Range"} & {node.op_type for node in model.graph.node}, answer.code


@pytest.mark.parametrize("is_fixed", [True, False])
def test_counting_in_floats_has_a_caveat(is_fixed):
    answer = translated("onnx.MaxPool", "ascend.onnx", LOWER, asked_shape(is_fixed))
    assert ("size" in [caveat.id for caveat in answer.caveats]) == (not is_fixed)


@pytest.mark.parametrize(("side", "fits_int32"), [(8, True), (50_000, False)])
def test_ascend_counts_in_int32_only_where_that_holds_every_index(side, fits_int32):
    answer = translated(MAX, "ascend.onnx", {"kernel_size": 2} | INDICES, [1, 1, side, side])
    assert ("int32" in answer.code.lower()) == fits_int32
