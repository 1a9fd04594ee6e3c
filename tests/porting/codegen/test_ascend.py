"""Ports within Ascend's list of ONNX nodes."""

import random

import onnx
import pytest
from onnx import TensorProto, numpy_helper

from poolserve.schemas import MENU
from poolserve.schemas.messages.caveats import CaveatKind
from tests.porting.codegen.graphs import INDICES, LAYERS, LOWER, MAX, asked_shape, built, run_model
from tests.support.calls import SCALE
from tests.support.ports import any_layer, check_port, translated

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def is_allowed(op_type, dtype, inputs):
    """Apply the vendor's list to one node. An input is its value if it is a constant, or else None."""
    match op_type:
        case "Pad":
            return dtype in (*FLOATS, TensorProto.INT32) and not any(inputs[2:])
        case "Slice":
            steps = inputs[4]
            return steps[-1] == 1
        case "Range":
            return dtype in FLOATS
        case "Mul" | "Sub" | "Cast":
            return dtype != TensorProto.INT64
        case "Expand":
            return inputs[1] is not None
        case "Gather":
            return inputs[1] is None or inputs[1].min() >= 0
    return True


def restricted_nodes(model):
    """Return the kinds of node that the vendor's list refuses, given the types that ONNX infers."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    dtypes = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    restricted = set()
    for node in graph.node:
        inputs = [constants.get(name) for name in node.input]
        if not is_allowed(node.op_type, dtypes[node.output[0]], inputs):
            restricted.add(node.op_type)
    return restricted


def has_caveat(answer, kind):
    return any(caveat.id is kind for caveat in answer.caveats)


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(("source", "params"), LAYERS)
def test_a_restricted_node_comes_only_where_nothing_else_will_do(source, params, is_fixed):
    answer = translated(source, "ascend.onnx", params, asked_shape(is_fixed))
    wanted = set()
    if "holds no cell" in answer.reason:
        wanted = {"Pad"}
    elif "return_indices" in params and (source == "onnx.MaxPool" or not is_fixed):
        wanted = {"Cast"}  # indices that grow with a size that varies
    assert restricted_nodes(built(answer.code)) == wanted
    assert has_caveat(answer, CaveatKind.RESTRICTED_NODE) == bool(wanted)


def run_port(answer, inputs):
    return run_model(answer.code, inputs)


@pytest.mark.parametrize("source", MENU)
def test_a_fixed_size_needs_no_shape_arithmetic_and_each_restricted_node_has_a_caveat(source):
    rng = random.Random(f"{source} {SCALE}")
    for seed in range(SCALE):
        params, shape, dtype = any_layer(rng, source)
        if dtype == "bfloat16":  # ONNX Runtime's `run` refuses it
            dtype = "float32"
        answer = check_port(source, "ascend.onnx", params, shape, dtype, seed, run=run_port)
        if not answer.code:
            continue
        model = built(answer.code)
        assert has_caveat(answer, CaveatKind.RESTRICTED_NODE) == bool(restricted_nodes(model)), answer.code
        counts_batch = "Unpool" in source or (source == "onnx.MaxPool" and params.get("return_indices"))
        if not counts_batch:
            op_types = {node.op_type for node in model.graph.node}
            assert op_types.isdisjoint({"Shape", "Range"}), answer.code


@pytest.mark.parametrize("is_fixed", [True, False])
def test_counting_in_floats_has_a_caveat(is_fixed):
    answer = translated("onnx.MaxPool", "ascend.onnx", LOWER, asked_shape(is_fixed))
    assert has_caveat(answer, CaveatKind.SIZE) == (not is_fixed)


@pytest.mark.parametrize(("side", "fits_int32"), [(8, True), (50_000, False)])
def test_cells_are_counted_in_int32_only_where_that_holds_every_index(side, fits_int32):
    answer = translated(MAX, "ascend.onnx", {"kernel_size": 2} | INDICES, [1, 1, side, side])
    assert ("int32" in answer.code.lower()) == fits_int32


@pytest.mark.parametrize(("side", "has_table"), [(2048, True), (2050, False)])
def test_indices_are_widened_by_a_table_only_while_it_is_small(side, has_table):
    answer = translated(MAX, "ascend.onnx", {"kernel_size": 2} | INDICES, [1, 1, side, side])
    assert ("int64_indices" in answer.code) == has_table
    assert has_caveat(answer, CaveatKind.RESTRICTED_NODE) == (not has_table)
