"""Ports in 16 bits, on zeros and ties, in models and compiled functions, and after conversion."""

import random

import numpy as np
import pytest

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.kernels.plan import Reduction
from tests.real.runner import Refused
from tests.support.calls import SCALE, difference, expected, random_inputs, verdict
from tests.support.ports import any_layer, sources, translated

pytestmark = pytest.mark.slow

MAX = "torch.nn.MaxPool2d"
AVG = "torch.nn.AvgPool2d"
NORM = "torch.nn.LPPool2d"
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}
SAME = {"ksize": 3, "strides": 2, "padding": "SAME"}
NCHW = [2, 3, 10, 11]
NHWC = [2, 10, 11, 3]
WITH_GRADIENT = ["torch", "mindspore", "tf", "keras"]
FILLED_MAXIMA = [
    (MAX, STEM, NCHW),
    (MAX, {"kernel_size": 5, "stride": 3, "padding": 2, "ceil_mode": True}, NCHW),
    (MAX, STEM | {"dilation": 2}, NCHW),
    ("torch.nn.AdaptiveMaxPool2d", {"output_size": 4}, NCHW),
    ("onnx.MaxPool", {"kernel_shape": [3, 3], "pads": [2, 0, 0, 1]}, NCHW),
]
AVERAGES = [
    (AVG, STEM, NCHW),
    (AVG, STEM | {"count_include_pad": False}, NCHW),
    ("torch.nn.AdaptiveAvgPool2d", {"output_size": 1}, NCHW),
]


def fault(runner, source, params, shape, answer, use, dtype="float32"):
    plan = plan_for(source, params, shape, dtype)
    inputs = random_inputs(plan, seed=0)
    try:
        got, _ = runner.run(answer.code, inputs, use=use)
    except Refused as error:
        return str(error)
    return difference(got, expected(plan, inputs), plan)


@pytest.mark.parametrize("target", [*WITH_GRADIENT, "onnx", "ascend.onnx"])
@pytest.mark.parametrize(
    ("source", "params", "shape", "dtype", "value"),
    [
        (AVG, {"kernel_size": 56}, [1, 2, 56, 56], "float16", 0.5),
        (AVG, {"kernel_size": 56}, [1, 2, 56, 56], "bfloat16", 0.5),
        (AVG, {"kernel_size": 7}, [1, 2, 14, 14], "float16", 1500),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": 1}, [1, 2, 14, 14], "float16", 1500),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": 2}, [1, 2, 14, 14], "float16", 1500),
        ("torch.nn.AdaptiveAvgPool3d", {"output_size": 2}, [1, 2, 8, 8, 8], "float16", 1500),
        (NORM, {"norm_type": 3, "kernel_size": 3}, NCHW, "float16", 30),
        (NORM, {"norm_type": 3, "kernel_size": 3}, NCHW, "float16", 0.002),
        ("onnx.GlobalLpPool", {}, NCHW, "float16", 30),
    ],
)
def test_16_bit_sums_and_powers_keep_their_range(runners, source, params, shape, dtype, value, target):
    x = np.full(shape, value, dtype)
    (got,), _ = runners[target].run(translated(source, target, params, shape, dtype).code, [x])
    (wanted,) = expected(plan_for(source, params, shape, dtype), [x])
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-2)


def check_gradient(runner, source, params, x, answer):
    weights = np.random.default_rng(0).uniform(0.5, 1, plan_for(source, params, x.shape, x.dtype).output_shape)
    weights = weights.astype(x.dtype)
    _, gradient = runner.run(answer.code, [x], weights)
    np.testing.assert_allclose(gradient, poolserve.backward(source, x, weights, **params), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("target", WITH_GRADIENT)
@pytest.mark.parametrize(
    ("source", "params"),
    [
        *((NORM, {"norm_type": power, "kernel_size": 2}) for power in (1, 1.5, 2, 3)),
        ("onnx.LpPool", {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [0, 0, 1, 1], "p": 3}),
    ],
)
def test_a_norms_gradient_is_0_on_a_window_of_zeros(runners, source, params, target):
    x = np.random.default_rng(0).uniform(1, 2, NCHW).astype(np.float32)
    x[:, :, :4] = 0
    check_gradient(runners[target], source, params, x, translated(source, target, params, NCHW))


@pytest.mark.parametrize("target", WITH_GRADIENT)
@pytest.mark.parametrize(
    ("source", "params", "shape"),
    [
        *FILLED_MAXIMA,
        ("torch.nn.MaxPool3d", STEM, [1, 2, 5, 6, 7]),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 1}, NCHW),
    ],
)
def test_the_first_tied_cell_gets_the_gradient_unless_a_caveat_says_otherwise(runners, source, params, shape, target):
    answer = translated(source, target, params, shape)
    rng = np.random.default_rng(0)
    distinct = rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32)
    check_gradient(runners[target], source, params, distinct, answer)
    tied = rng.integers(0, 3, shape).astype(np.float32)
    if "ties" in [caveat.id for caveat in answer.caveats]:
        with pytest.raises(AssertionError):
            check_gradient(runners[target], source, params, tied, answer)
    else:
        check_gradient(runners[target], source, params, tied, answer)


@pytest.mark.parametrize("target", ["tf", "keras"])
@pytest.mark.parametrize(("source", "params", "shape"), FILLED_MAXIMA + AVERAGES)
def test_a_port_converts_to_int8_litert_and_compiles_with_xla(runners, source, params, shape, target):
    answer = translated(source, target, params, shape)
    assert not fault(runners[target], source, params, shape, answer, "in_xla")
    plan = plan_for(source, params, shape, "float32")
    (x,) = random_inputs(plan, seed=0)
    (got,), _ = runners[target].run(answer.code, [x], use="in_int8_litert")
    steps = 1 if plan.reduction is Reduction.MAX else 4
    np.testing.assert_allclose(got, expected(plan, [x])[0], rtol=0, atol=steps * np.ptp(x) / 255)


@pytest.mark.parametrize(
    ("target", "use"), [("keras", "in_keras_model"), ("keras", "in_tf_function"), ("tf", "in_tf_function")]
)
def test_a_port_for_sizes_that_vary_can_be_traced_without_them(runners, target, use):
    rng = random.Random(f"{target} {use} {SCALE}")
    layers = [
        *((*layer, "float32") for layer in FILLED_MAXIMA + AVERAGES),
        (MAX, STEM | {"return_indices": True}, NCHW, "float32"),
        ("onnx.MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "return_indices": True}, NCHW, "float16"),
        ("onnx.AveragePool", {"kernel_shape": [2, 3], "strides": [3, 2], "auto_pad": "SAME_LOWER"}, NCHW, "float64"),
        ("tf.nn.max_pool", SAME, NHWC, "float32"),
        (NORM, {"norm_type": 2, "kernel_size": 2}, NCHW, "float64"),
    ]
    for source in rng.choices(sources(Reduction.MAX, Reduction.AVG, Reduction.LP), k=8 * SCALE):
        params, shape, dtype = any_layer(rng, source)
        pooled = [axis.dim for axis in verdict(source, params, shape, dtype).resolved.axes]
        if len(shape) > len(pooled):
            shape = [size + 3 if axis in pooled else 3 for axis, size in enumerate(shape)]
            layers.append((source, params, shape, dtype))
    faults = []
    for source, params, shape, dtype in layers:
        if not verdict(source, params, shape, dtype).valid:
            continue
        answer = translated(source, target, params, [size if size == 3 else None for size in shape], dtype)
        is_exact = answer.verdict == "exact" and "cast" not in [caveat.id for caveat in answer.caveats]
        if is_exact and (found := fault(runners[target], source, params, shape, answer, use, dtype)):
            faults.append(f"{source} {params} {shape} {dtype}: {found}\n{answer.code}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("source", "params", "shape", "exports"),
    [
        (MAX, STEM, NCHW, True),
        (MAX, STEM | {"stride": 1}, NCHW, True),
        (MAX, STEM | {"ceil_mode": True}, NCHW, True),
        *((*layer, True) for layer in AVERAGES),
        (AVG, STEM | {"divisor_override": 2}, NCHW, True),
        (NORM, {"norm_type": 2, "kernel_size": 2}, NCHW, True),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 1}, NCHW, True),
        ("torch.nn.MaxPool3d", STEM, [1, 2, 5, 6, 7], True),
        ("tf.nn.avg_pool", {"ksize": 2, "strides": 4, "padding": "SAME"}, NHWC, True),
        (MAX, STEM | {"dilation": 2}, NCHW, False),
        (MAX, STEM | {"return_indices": True}, NCHW, False),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": 4}, NCHW, False),
        ("torch.nn.AvgPool3d", {"kernel_size": 2}, [1, 2, 5, 6, 7], False),
        ("onnx.MaxPool", {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "dilations": [2, 2]}, NCHW, False),
    ],
)
def test_a_mindspore_port_exports_to_onnx_unless_a_note_says_otherwise(runners, source, params, shape, exports):
    answer = translated(source, "mindspore", params, shape)
    found = fault(runners["mindspore"], source, params, shape, answer, "exported_from_mindspore")
    assert (not found) == exports, found
    assert ("mindspore.no-export" not in [note.rule for note in answer.notes]) == exports


@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 4, "return_indices": True}),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": [4, 12]}),
        ("onnx.AveragePool", {"kernel_shape": [2, 2], "pads": [2, 0, 0, 1], "dilations": [1, 2]}),
    ],
)
def test_a_port_for_one_size_can_be_part_of_a_keras_model(runners, source, params):
    answer = translated(source, "keras.layers.AveragePooling2D" if "Av" in source else "keras", params, NCHW)
    assert not answer.any_size
    assert not fault(runners["keras"], source, params, NCHW, answer, "in_keras_model")
