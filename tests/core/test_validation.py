import json
import random

import numpy as np
import pydantic
import pytest

from poolserve.core.validation import plan_for
from poolserve.kernels import cpu
from poolserve.schemas import MENU
from poolserve.schemas.names import UnknownOperator, find_operator
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import any_call, verdict

ASCEND, MAXPOOL = "ascend.Pooling", "torch.nn.MaxPool2d"


def broken(found):
    return [(violation.rule, violation.param) for violation in found.violations]


def test_every_broken_rule_is_reported_at_once():
    params = {"kernel_size": 3, "round_mode": "up", "stride_h": 64, "stride_w": 0, "pad": 3, "strid": 1}
    assert broken(verdict(ASCEND, params, [8, 8], "float32")) == [
        ("ascend.known-parameters", "strid"),
        ("ascend.stride-h-range", "stride_h"),
        ("ascend.stride-w-range", "stride_w"),
        ("ascend.round-mode-type", "round_mode"),
        ("ascend.input-dtype", "input"),
        ("ascend.input-rank", "input"),
        ("ascend.stride-within-twice-kernel", "stride_h"),
        ("ascend.pad-below-kernel", "pad"),
    ]


def test_a_broken_field_hides_only_the_rules_that_need_it():
    found = verdict(ASCEND, {"kernel_h": 0, "kernel_w": 2, "stride": 5}, [1, 1, 8, 8])
    assert broken(found) == [("ascend.kernel-h-range", "kernel_h"), ("ascend.stride-within-twice-kernel", "stride")]
    found = verdict(MAXPOOL, {"kernel_size": 9, "return_indices": 1}, [1, 4, 4], "bool")
    assert [rule for rule, _ in broken(found)] == [
        "torch.return-indices-type",
        "torch.input-dtype",
        "torch.output-not-empty",
    ]


def test_a_message_has_the_numbers_and_a_suggestion():
    (violation,) = verdict(ASCEND, {"kernel_h": 3, "kernel_w": 3, "stride_h": 7}).violations
    assert violation.model_dump() == {
        "rule": "ascend.stride-within-twice-kernel",
        "param": "stride_h",
        "error_type": "ValueError",
        "message": "stride_h is 7, but kernel_h 3 allows at most 6",
        "suggestion": 6,
    }


@pytest.mark.parametrize(
    ("operator", "params", "suggestion"),
    [
        (MAXPOOL, {"kernel_size": 2.0}, 2),
        (MAXPOOL, {"kernel_size": [3, 0]}, [3, 1]),
        (MAXPOOL, {"kernel_size": [3, 3, 3]}, 3),
        (MAXPOOL, {"kernel_size": [3, 5], "padding": 2}, [1, 2]),
        (MAXPOOL, {"kernel_size": 2, "ceil_mode": 1}, True),
        ("mindspore.nn.MaxPool2d", {"pad_mode": "smae"}, "same"),
        ("onnx.MaxPool", {"kernel_shape": [2, 2], "ceil_mode": True}, 1),
        (ASCEND, {"kernel_size": 40, "stride": 64}, 63),
        (ASCEND, {"kernel_size": [3, 3]}, 3),
        (ASCEND, {"kernel_size": 3, "pool": "AVE"}, 1),
    ],
)
def test_the_suggestion_is_the_nearest_legal_value(operator, params, suggestion):
    (violation,) = verdict(operator, params).violations
    assert violation.suggestion == suggestion
    assert verdict(operator, params | {violation.param: suggestion}).valid


def test_a_refused_dtype_names_those_taken_and_the_cast():
    (violation,) = verdict(ASCEND, {"kernel_size": 2}, [1, 1, 4, 4], "float32").violations
    assert violation.error_type == "TypeError"
    assert "takes float16; it can be cast to float16" in violation.message


def test_unknown_names_get_the_closest():
    assert "the closest is kernel_size" in verdict(MAXPOOL, {"kernel_shape": 2}).violations[0].message
    for typed in ("torch.nn.maxpool2d", "maxpool2d", "torch.MaxPool2d"):
        with pytest.raises(UnknownOperator, match=f"the closest is {MAXPOOL}"):
            find_operator(typed)


def test_without_an_input_the_rules_that_need_one_are_unchecked():
    average, maximum = (verdict(ASCEND, {"pool": pool, "kernel_size": 3}) for pool in (1, 0))
    assert (average.valid, average.output, average.resolved) == (True, None, None)
    assert {"ascend.buffer-fits", "ascend.input-dtype", "ascend.output-not-empty"} <= set(average.unchecked)
    assert "ascend.buffer-fits" not in maximum.unchecked
    assert verdict(ASCEND, {"kernel_size": 3}, [1, 1]).unchecked == []


@pytest.mark.parametrize(
    ("pool", "shape", "valid", "why"),
    [(0, None, True, "MAX"), (1, None, False, ""), (1, [1, 1, 256, 256], True, "padded width 256")],
)
def test_ascends_kernel_limit_binds_under_its_condition_and_always_when_strict(pool, shape, valid, why):
    params = {"pool": pool, "kernel_size": 256}
    found = verdict(ASCEND, params, shape, strict=False)
    assert found.valid == valid
    assert why in (found.notes or found.violations)[0].message
    assert [violation.suggestion for violation in verdict(ASCEND, params, shape).violations] == [255]


def test_the_model_and_its_schema_hold_ascends_kernel_limit():
    model, shape = MENU[ASCEND], (1, 1, 256, 256)
    properties = model.model_json_schema()["properties"]
    assert {properties[name]["anyOf"][0]["maximum"] for name in ("kernel_size", "kernel_h", "kernel_w")} == {255}
    with pytest.raises(pydantic.ValidationError, match="at most 255"):
        model(kernel_size=256)
    lenient = model.model_validate({"kernel_size": 256}, context={"strict": False})
    assert lenient.plan(shape, "float16", strict=False).output_shape == (1, 1, 1, 1)
    with pytest.raises(RuleError, match="at most 255"):
        lenient.plan(shape, "float16")


def test_strict_leaves_other_notes_as_notes():
    found = verdict(ASCEND, {"kernel_size": 3, "stride": 2, "stride_h": 1}, [1, 1, 9, 9])
    assert (found.valid, found.output.shape) == (True, [1, 1, 7, 4])
    assert [note.rule for note in found.notes] == ["ascend.mixed-spellings"]


def test_a_model_checks_itself_and_takes_tuples_lists_and_numpy():
    model = MENU[MAXPOOL]
    with pytest.raises(pydantic.ValidationError) as refusal:
        model(kernel_size=3, stride=0, padding=2)
    assert [error["type"] for error in refusal.value.errors()] == [
        "torch.stride-range",
        "torch.padding-within-half-kernel",
    ]
    with pytest.raises(RuleError, match="rank 2"):
        model(kernel_size=2).plan((4, 4), "float32")
    plan = plan_for(MAXPOOL, {"kernel_size": [2, 2]}, [1, 4, 4], "float32")
    assert model(kernel_size=(2, np.int64(2))).plan((1, 4, 4), np.dtype(">f4")) == plan
    assert model(kernel_size=2).plan((1, 4, 4), np.float32) == plan


@pytest.mark.parametrize(
    ("operator", "params", "shape", "output"),
    [
        (MAXPOOL, {"kernel_size": 3, "stride": 1}, [1, 2, 4, 4], [1, 2, 2, 2]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 3, "stride": 1}, [1, 2, 4, 4], [1, 2, 2, 2]),
        (MAXPOOL, {"kernel_size": 2, "stride": 1, "padding": 1}, [1, 2, 4, 4], [1, 2, 5, 5]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "pad_mode": "pad", "padding": 1}, [1, 2, 4, 4], [1, 2, 5, 5]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "data_format": "NHWC"}, [4, 5, 3], [3, 4, 3]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "data_format": "NHWC"}, [4, 5], [3, 4]),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": [0, None]}, [1, 4, 5], [1, 0, 5]),
        ("onnx.GlobalAveragePool", {}, [2, 3, 2, 2, 2, 2, 2], [2, 3, 1, 1, 1, 1, 1]),
    ],
)
def test_documented_output_shapes(operator, params, shape, output):
    assert verdict(operator, params, shape).output.shape == output
    assert list(cpu.run(plan_for(operator, params, shape, "float32"), np.ones(shape, "float32"))[0].shape) == output


def run(operator, x, **params):
    return cpu.run(MENU[operator](**params).plan(x.shape, x.dtype), x)


def test_the_documents_worked_examples():
    x = np.arange(36, dtype="float32").reshape(1, 3, 3, 4)
    output, _ = run("mindspore.mint.nn.functional.avg_pool2d", x, kernel_size=2, stride=1)
    assert output[0, 0].tolist() == [[2.5, 3.5, 4.5], [6.5, 7.5, 8.5]]
    assert output[0, 2].tolist() == [[26.5, 27.5, 28.5], [30.5, 31.5, 32.5]]
    x = np.array([[1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 9, 3, 9, 5, 6, 7]], "float32").reshape(1, 2, 2, 2, 2)
    output, indices = run("mindspore.nn.MaxPool3d", x, kernel_size=3, stride=1, padding=1, return_indices=True)
    assert (output.ravel().tolist(), indices.ravel().tolist()) == ([8] * 8 + [9] * 8, [7] * 8 + [2] * 8)


def test_atlas_precision_rounds_the_input_first():
    x = np.full((1, 2, 2), 1.0001, "float32")
    outputs = [
        run("mindspore.mint.nn.functional.avg_pool2d", x, kernel_size=2, atlas_precision=flag)[0]
        for flag in (False, True)
    ]
    assert [output.item() for output in outputs] == [pytest.approx(1.0001), 1]


@pytest.mark.parametrize(("pool", "outside"), [(0, -65504), (1, 0)])
def test_an_unpadded_ascend_window_may_lie_outside_the_input(pool, outside):
    x = np.array([[[[3, 4]]]], "float16")
    assert run(ASCEND, x, pool=pool, kernel_size=1, stride=2)[0].ravel().tolist() == [3, outside]


def test_depthwise_max_pooling_reduces_the_channels():
    x = np.arange(8, dtype="float32").reshape(1, 1, 2, 4)
    output, _ = run("tf.nn.max_pool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    assert output.tolist() == [[[[1, 3], [5, 7]]]]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


ODD_VALUES = [None, True, 0, -1, 1, 2**31 - 1, 2**31, 10**5000, -(10**30), 1.5, float("nan"), float("inf"), "", "1"]
ODD_VALUES += [
    "\ud800",
    "x" * 10**5,
    [],
    [None],
    [[1, 2]],
    [1] * 1000,
    [10**5000] * 2,
    {"a": 1},
    nested(200),
    "Infinity",
]
ODD_VALUES += [[2**31 - 1] * 2, [[0, 0], [0, 10**5000], [0, 0], [0, 0]], ["a", 1.5]]
ODD_SIZES = [0, -2, 1, 2**31, 10**12, 2**63, 10**5000]


@pytest.mark.parametrize("operator", MENU)
def test_any_input_gets_a_short_verdict_that_computation_agrees_with(operator):
    rng, names = random.Random(operator), [*MENU[operator].parameters(), "\ud800" * 999]
    for _ in range(150):
        params, shape, dtype = any_call(rng, operator)
        params |= {rng.choice(names): rng.choice(ODD_VALUES) for _ in range(rng.choice([0, 1, 1, 2]))}
        shape = [rng.choice(ODD_SIZES) if rng.random() < 0.15 else size for size in shape]
        shape, dtype = rng.choice([(shape, dtype)] * 9 + [([], "O"), ([1] * 999, "float" * 999)])
        found = verdict(operator, params, shape, dtype)
        assert json.loads(found.model_dump_json())["valid"] == found.valid
        assert all(len(item.message) < 700 for item in found.violations + found.notes)
        if found.valid:
            assert list(plan_for(operator, params, shape, dtype).output_shape) == found.output.shape
        else:
            with pytest.raises(RuleError) as refusal:
                plan_for(operator, params, shape, dtype)
            assert refusal.value.violations == found.violations
