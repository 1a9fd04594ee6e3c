"""The answers that people who port models ask for."""

import random

import pytest

from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import RuleError
from poolserve.schemas.translation import OperatorStep, TranslateRequest, translate
from tests.schemas.calls import any_call, check_translation, translated, verdict

MAX, AVG, ASCEND = "torch.nn.MaxPool2d", "torch.nn.AvgPool2d", "ascend.Pooling"
STEM, SAME = {"kernel_size": 3, "stride": 2}, {"ksize": 3, "strides": 2, "padding": "SAME"}
ONNX_STEM = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 0, 1, 1]}
TO_NCHW, TO_NHWC, NCHW, NHWC = [0, 3, 1, 2], [0, 2, 3, 1], [2, 3, 8, 8], [2, 8, 8, 3]


def outline(result):
    """Each step as its parameters, dtype, axes or shape."""
    return [list(step.model_dump().values())[-1] for step in result.steps]


@pytest.mark.parametrize(
    ("source", "params", "shape", "target", "steps"),
    [
        (MAX, STEM | {"ceil_mode": True}, NCHW, "onnx.MaxPool", [ONNX_STEM]),
        (MAX, STEM | {"ceil_mode": True}, NCHW, "tf.nn.max_pool", [SAME | {"data_format": "NCHW"}]),
        ("tf.nn.max_pool", SAME, NHWC, "onnx.MaxPool", [TO_NCHW, ONNX_STEM, TO_NHWC]),
        ("tf.nn.max_pool", SAME, NHWC, "mindspore.nn.MaxPool2d", [STEM | {"pad_mode": "same", "data_format": "NHWC"}]),
        ("tf.nn.avg_pool", SAME, NHWC, ASCEND, ["float16", TO_NCHW, STEM | {"pool": 1}, TO_NHWC, "float32"]),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": 3}, [1, 7, 7], AVG, [STEM]),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 3}, [1, 5, 5], MAX, [STEM | {"padding": 1}]),
        (AVG, STEM, [1, 7, 7], "torch.nn.AdaptiveAvgPool2d", [{"output_size": 3}]),
        (AVG, {"kernel_size": 8}, NCHW, "onnx.GlobalAveragePool", [{}]),
        ("onnx.GlobalMaxPool", {}, NCHW, ASCEND, ["float16", {"global_pooling": True}, "float32"]),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 1}, NCHW, AVG, [STEM | {"divisor_override": 1}]),
        (AVG, STEM | {"divisor_override": 9}, NCHW, "mindspore.nn.AvgPool2d", [STEM]),
        ("torch.nn.MaxPool1d", {"kernel_size": 2}, [2, 3, 8], "mindspore.mint.nn.functional.max_pool2d",
         [[2, 3, 1, 8], {"kernel_size": [1, 2], "stride": [1, 2]}, [2, 3, 4]]),
        (MAX, {"kernel_size": 128}, [1, 1, 256, 256], ASCEND,
         ["float16", *({"kernel_size": k, "stride": k, "round_mode": 1} for k in (32, 4)), "float32"]),
    ],
)  # fmt: skip
def test_exact_translations_are_the_natural_ones(source, params, shape, target, steps):
    result = check_translation(source, target, params, shape, "float32")
    assert (result.verdict, outline(result)) == ("exact", steps)


@pytest.mark.parametrize(
    ("source", "params", "shape"),
    [
        (MAX, {"kernel_size": [2, 301], "stride": 1, "padding": [0, 150]}, [1, 1, 3, 400]),
        (MAX, {"kernel_size": 1, "stride": 4}, NCHW),
        (AVG, {"kernel_size": [1, 300], "stride": [1, 100], "padding": [0, 100], "ceil_mode": True}, [1, 1, 2, 950]),
        (AVG, {"kernel_size": 3, "stride": 1, "padding": 1}, [1, 1, 4, 1000]),
        (AVG, {"kernel_size": 32}, [1, 1, 64, 64]),
        ("torch.nn.AvgPool3d", STEM, [1, 2, 5, 5, 5]),
        (ASCEND, {"kernel_h": 1, "kernel_w": 300}, [1, 1, 1, 400]),
    ],
)
def test_a_window_past_ascends_limits_becomes_steps_within_them(source, params, shape):
    result = check_translation(source, ASCEND, params, shape, "float16", strict=source != ASCEND)
    assert result.verdict == "exact"
    assert "Note" not in result.reason
    assert all(
        verdict(ASCEND, step.params, strict=True).valid for step in result.steps if isinstance(step, OperatorStep)
    )


@pytest.mark.parametrize(
    ("source", "params", "dtype", "target", "expected", "why"),
    [
        (MAX, STEM, "float32", ASCEND, "exact", "cast to float16 rounds"),
        (MAX, STEM, "int8", ASCEND, "exact", "loses nothing"),
        (MAX, STEM, "int32", ASCEND, "approximate", "beyond +-2048"),
        (MAX, STEM, "int64", "onnx.MaxPool", "approximate", "beyond +-9007199254740992"),
        (MAX, STEM | {"return_indices": True}, "float32", "onnx.MaxPool", "approximate", "over the whole tensor"),
        (MAX, STEM | {"return_indices": True}, "float32", "tf.nn.max_pool", "approximate", "indices are missing"),
        (MAX, STEM | {"return_indices": True}, "float32", "mindspore.mint.nn.functional.max_pool2d", "exact", "int32"),
        (AVG, STEM | {"padding": 1, "count_include_pad": False}, "float16", ASCEND, "approximate",
         "Along H, outputs differ at 0 because the divisors do: at 0, the sum is divided by 6 in the source and by 9"),
        (AVG, STEM | {"divisor_override": 5}, "float32", "onnx.AveragePool", "approximate", "same factor"),
        ("torch.nn.AdaptiveAvgPool2d", {"output_size": 5}, "float32", AVG, "approximate", "because the windows do"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 3}, "float32", "onnx.LpPool", "approximate", "negative"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 1.5}, "float32", "onnx.LpPool", "impossible", "power is 1.5"),
        ("torch.nn.MaxUnpool2d", STEM, "float32", "onnx.MaxUnpool", "approximate", "indices count differently"),
        ("onnx.MaxUnpool", {"kernel_shape": [2, 2]}, "float32", "torch.nn.MaxUnpool2d", "exact", "indices are equal"),
        (MAX, STEM, "float32", AVG, "impossible", "computes an average"),
        (MAX, STEM | {"dilation": 2}, "float16", ASCEND, "impossible", "no dilation"),
        (MAX, STEM, "float32", "onnx.GlobalMaxPool", "impossible", "no kernel"),
    ],
)  # fmt: skip
def test_the_reason_says_what_differs(source, params, dtype, target, expected, why):
    result = check_translation(source, target, params, NCHW, dtype)
    assert result.verdict == expected
    assert why in result.reason


def test_a_prime_stride_past_the_limit_is_impossible_on_ascend():
    result = translated(MAX, ASCEND, {"kernel_size": 67}, [1, 1, 512, 512], "float16")
    assert result.verdict == "impossible"
    assert "from 1 to 63" in result.reason


def test_an_invalid_source_is_refused():
    with pytest.raises(RuleError, match="padding is 2"):
        translated(MAX, ASCEND, STEM | {"padding": 2}, NCHW)


@pytest.mark.parametrize("source", OPERATORS)
def test_huge_and_empty_calls_get_steps_of_the_right_shape(source):
    rng = random.Random(source)
    for _ in range(10):
        params, shape, dtype = any_call(rng, source)
        params = {
            name: rng.choice([value, 0, 1000, 10**9]) if type(value) is int else value for name, value in params.items()
        }
        shape = [rng.choice([0, 1, shape[0]]), *(rng.choice([size, 10**4, 10**12]) for size in shape[1:])]
        if (found := verdict(source, params, shape, dtype)).valid:
            alike = [name for name in OPERATORS if OPERATORS[source].reductions[0] in OPERATORS[name].reductions]
            result = translated(source, rng.choice(alike), params, shape, dtype)
            for step in result.steps:
                shape, dtype = shape_after(step, shape, dtype)
            assert result.verdict == "impossible" or shape == found.output.shape


def shape_after(step, shape, dtype):
    match step.model_dump():
        case {"cast": cast}:
            return shape, cast
        case {"transpose": order}:
            return [shape[dim] for dim in order], dtype
        case {"reshape": reshaped}:
            return reshaped, dtype
    return verdict(step.operator, step.params, shape, dtype).output.shape, dtype


@pytest.mark.parametrize(("target", "tried"), [("ascend.Pooling", "a chain"), ("tf.nn.max_pool", "axis by axis")])
def test_impossible_names_only_the_search_that_was_made(target, tried):
    params, x = {"kernel_size": 3, "stride": 1, "dilation": 2}, {"shape": [1, 1, 20, 20], "dtype": "float16"}
    answer = translate(TranslateRequest(source="torch.nn.MaxPool2d", target=target, params=params, input=x))
    assert answer.verdict == "impossible"
    assert f"in one step or {tried}," in answer.reason
