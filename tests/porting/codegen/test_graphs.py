"""Ports as ONNX models, at every opset."""

import numpy as np
import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.porting.codegen import write_code
from poolserve.porting.translation import SourceLayer, best_port
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.targets import find_target
from tests.porting.codegen.graphs import LAYERS, SHAPE, asked_shape, built, run_model
from tests.support.calls import difference, expected, random_inputs
from tests.support.ports import translated

ONNX = find_target("onnx")
ASCEND = find_target("ascend.onnx")


def port_of(source, params, shape, target):
    layer = SourceLayer(OPERATORS[source], params, TensorSpec(shape=shape, dtype="float32"), strict=True)
    return best_port(layer, target)


def finite(outputs):
    """Raise -inf to the lowest finite value, which is what ONNX Runtime's maximum makes of it."""
    return [np.maximum(outputs[0], np.finfo(np.float32).min), *outputs[1:]]


def distinct_codes(port):
    """Yield the port's code by both writers at each opset. Code with the nodes of an earlier one is only checked."""
    seen = set()
    for opset in ONNX.opsets:
        codes = {write_code(port.steps, port.ends, target, opset).text for target in (ONNX, ASCEND)}
        for code in sorted(codes):
            assert built(code).opset_import[0].version == opset
            nodes = code.partition("model = ")[0]
            if nodes not in seen:
                seen.add(nodes)
                yield code


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(("source", "params"), LAYERS)
def test_a_port_runs_at_every_opset(source, params, is_fixed):
    """Ascend's steps use the most nodes, and only those pools that every opset has."""
    port = port_of(source, params, asked_shape(is_fixed), ASCEND)
    shapes = [SHAPE]
    if not is_fixed:
        shapes.append([1, 2, 4, 71])
    cases = []
    for shape in shapes:
        plan = plan_for(source, params, shape, "float32")
        inputs = random_inputs(plan, seed=0, fine=False)
        cases.append((plan, inputs, finite(expected(plan, inputs))))
    for code in distinct_codes(port):
        for plan, inputs, wanted in cases:
            assert not difference(finite(run_model(code, inputs)), wanted, plan, [port.dtype]), code


@pytest.mark.parametrize("opset", [9, 18])
def test_unpooling_to_a_size_takes_another_batch(opset):
    params = {"kernel_size": 2, "output_size": [7, 5]}
    port = port_of("torch.nn.MaxUnpool2d", params, [2, 3, 3, 2], ONNX)
    code = write_code(port.steps, port.ends, ONNX, opset).text
    plan = plan_for("torch.nn.MaxUnpool2d", params, [5, 3, 3, 2], "float32")
    inputs = random_inputs(plan, seed=0)
    assert not difference(run_model(code, inputs), expected(plan, inputs), plan)


@pytest.mark.parametrize(("operator", "opset"), [("onnx.GlobalMaxPool", 22), ("onnx.GlobalLpPool", 21)])
def test_the_usual_opset_is_the_newest_that_onnx_runtime_runs(operator, opset):
    code = translated(operator, operator, {}, [1, 1, 2, 2]).code
    assert built(code).opset_import[0].version == opset
    assert run_model(code, [np.ones((1, 1, 2, 2), np.float32)])[0].shape == (1, 1, 1, 1)
