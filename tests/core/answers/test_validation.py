"""What `validate` says of a call: its violations, suggestions and notes."""

import numpy as np
import pydantic
import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.schemas import MENU
from poolserve.schemas.names import UnknownOperator, find_operator
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import verdict

ASCEND = "ascend.Pooling"
MAXPOOL = "torch.nn.MaxPool2d"


def broken(answer):
    return [(violation.rule, violation.param) for violation in answer.violations]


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
    answer = verdict(ASCEND, {"kernel_h": 0, "kernel_w": 2, "stride": 5}, [1, 1, 8, 8])
    assert broken(answer) == [("ascend.kernel-h-range", "kernel_h"), ("ascend.stride-within-twice-kernel", "stride")]
    answer = verdict(MAXPOOL, {"kernel_size": 9, "return_indices": 1}, [1, 4, 4], "bool")
    assert [rule for rule, _ in broken(answer)] == [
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
    assert average.valid
    assert average.output is None
    assert average.resolved is None
    assert {"ascend.buffer-fits", "ascend.input-dtype", "ascend.output-not-empty"} <= set(average.unchecked)
    assert "ascend.buffer-fits" not in maximum.unchecked
    assert verdict(ASCEND, {"kernel_size": 3}, [1, 1]).unchecked == []


@pytest.mark.parametrize(
    ("pool", "shape", "valid", "why"),
    [(0, None, True, "MAX"), (1, None, False, ""), (1, [1, 1, 256, 256], True, "padded width 256")],
)
def test_ascends_kernel_limit_binds_under_its_condition_and_always_when_strict(pool, shape, valid, why):
    params = {"pool": pool, "kernel_size": 256}
    answer = verdict(ASCEND, params, shape, strict=False)
    assert answer.valid == valid
    assert why in (answer.notes or answer.violations)[0].message
    assert [violation.suggestion for violation in verdict(ASCEND, params, shape).violations] == [255]


def test_the_model_and_its_schema_hold_ascends_kernel_limit():
    model = MENU[ASCEND]
    shape = (1, 1, 256, 256)
    properties = model.model_json_schema()["properties"]
    assert {properties[name]["anyOf"][0]["maximum"] for name in ("kernel_size", "kernel_h", "kernel_w")} == {255}
    with pytest.raises(pydantic.ValidationError, match="at most 255"):
        model(kernel_size=256)
    lenient = model.model_validate({"kernel_size": 256}, context={"strict": False})
    assert lenient.plan(shape, "float16", strict=False).output_shape == (1, 1, 1, 1)
    with pytest.raises(RuleError, match="at most 255"):
        lenient.plan(shape, "float16")


def test_strict_leaves_other_notes_as_notes():
    answer = verdict(ASCEND, {"kernel_size": 3, "stride": 2, "stride_h": 1}, [1, 1, 9, 9])
    assert answer.valid
    assert answer.output.shape == [1, 1, 7, 4]
    assert [note.rule for note in answer.notes] == ["ascend.mixed-spellings"]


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


def test_a_verdict_has_indices_only_if_the_call_gives_them():
    shape = [1, 1, 4, 4]
    assert verdict(MAXPOOL, {"kernel_size": 2, "return_indices": True}, shape).indices.dtype == "int64"
    assert verdict(MAXPOOL, {"kernel_size": 2}, shape).indices is None
    assert verdict("torch.nn.MaxUnpool2d", {"kernel_size": 2}, shape).indices is None
