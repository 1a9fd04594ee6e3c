"""A real framework's own output passes `compare` under the default tolerance."""

import numpy as np
import pytest

import poolserve
from poolserve.kernels.dtypes import DTYPES, FLOATS

pytestmark = pytest.mark.slow

NO_BFLOAT16 = ("float16", "float32", "float64")
ONNX = """
import numpy
from onnx import helper
node = helper.make_node({operator!r}, ["x"], ["y"], **{params})
kind = helper.np_dtype_to_tensor_dtype(numpy.dtype({dtype!r}))
x, y = (helper.make_tensor_value_info(name, kind, [None] * 4) for name in "xy")
graph = helper.make_graph([node], "pool", [x], [y])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
"""


def planes(side, dtype):
    """Flat ones, on which a sum drifts most, and several kinds of noise. No sum of them overflows in float16."""
    rng = np.random.default_rng(side)
    shape = (1, 6, side, side)
    flat = rng.uniform(0.1, 1, (1, 6, 1, 1)) * np.ones(shape)
    noise = rng.standard_normal(shape)
    return np.concatenate([flat, rng.random(shape), noise, np.maximum(noise, 0)], 1).astype(DTYPES[dtype])


def mismatch(runner, code, layer, x, **params):
    (y,), _ = runner.run(code, [x])
    found = poolserve.compare(layer, x, y, **params)
    return None if found.match else f"{layer} {params} {x.dtype}: {found.errors}"


@pytest.mark.parametrize(
    ("layer", "dtypes"),
    [
        ("torch.nn.AvgPool2d({kernel})", FLOATS),
        ("torch.nn.AdaptiveAvgPool2d(5)", FLOATS),
        ("torch.nn.LPPool2d(2, {kernel})", FLOATS),
        ("torch.nn.LPPool2d(3, {kernel})", FLOATS),
        ("torch.nn.LPPool2d(0.5, {kernel})", ("bfloat16", "float32", "float64")),
        ("mindspore.nn.AvgPool2d({kernel}, {kernel})", NO_BFLOAT16),
        ("mindspore.nn.AdaptiveAvgPool2d(1)", NO_BFLOAT16),
        ("mindspore.nn.LPPool2d(2, {kernel})", NO_BFLOAT16),
    ],
)
def test_torch_and_mindspore(runners, layer, dtypes):
    framework = layer.partition(".")[0]
    for kernel in (2, 7, 56):
        text = layer.format(kernel=kernel)
        for dtype in dtypes:
            assert not mismatch(runners[framework], f"import {framework}\npool = {text}", text, planes(56, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensorflow(runners, dtype):
    x = np.moveaxis(planes(56, dtype), 1, -1).copy()
    is_16_bits = x.itemsize == 2  # its long sums are then plainly wrong
    for kernel in (2, 3, 7) if is_16_bits else (2, 7, 56):
        text = f"tf.nn.avg_pool(x, {kernel}, {kernel}, 'SAME')"
        assert not mismatch(runners["tf"], f"import tensorflow as tf\ndef pool(x): return {text}", text, x)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("operator", "params"),
    [
        ("AveragePool", {"kernel_shape": [56, 56], "strides": [56, 56]}),
        ("GlobalAveragePool", {}),
        ("LpPool", {"kernel_shape": [56, 56], "strides": [56, 56], "p": 3}),
        ("GlobalLpPool", {"p": 2}),
    ],
)
def test_onnx_runtime(runners, operator, params, dtype):
    code = ONNX.format(operator=operator, params=params, dtype=dtype)
    assert not mismatch(runners["onnx"], code, f"onnx.{operator}", planes(112, dtype), **params)
