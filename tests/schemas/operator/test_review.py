"""How a review runs rules, skips them and sorts their faults."""

import numpy as np
import pytest

from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.common_rules import empty_window_value, layout_looks_swapped
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import RuleError
from tests.schemas.boundaries import reported
from tests.support.calls import verdict

MAX_POOL = OPERATORS["torch.nn.MaxPool2d"]


def test_a_rule_that_reads_an_unusable_parameter_is_skipped_and_the_others_run():
    review = Review(MAX_POOL, {"kernel_size": 0, "padding": 5}, (1, 4, 4), "bool")
    assert reported(review) == {"kernel-size-range", "input-dtype"}


def test_a_value_past_a_frameworks_limit_is_still_read_by_other_rules():
    review = Review(OPERATORS["ascend.Pooling"], {"kernel_size": 2, "stride": 64})
    assert reported(review) == {"stride-range", "stride-within-twice-kernel"}


def test_a_rule_that_reads_an_unusable_shape_is_skipped_and_not_called_unchecked():
    review = Review(MAX_POOL, {"kernel_size": 2}, (1, 0, 4), "float32")
    assert reported(review) == {"input-not-empty"}
    assert review.unchecked == []


def test_windows_are_still_checked_on_an_input_without_channels():
    review = Review(MAX_POOL, {"kernel_size": 9}, (1, 0, 4, 4), "float32")
    assert reported(review) == {"input-not-empty", "output-not-empty"}


def test_without_an_input_only_the_rules_that_read_it_are_unchecked():
    review = Review(MAX_POOL, {"kernel_size": 0})
    assert "torch.input-rank" in review.unchecked
    assert "torch.padding-within-half-kernel" not in review.unchecked


def test_numpys_scalars_count_as_pythons():
    assert Review(MAX_POOL, {"kernel_size": [np.int64(2), 2], "ceil_mode": np.True_}).violations == []


def test_notes_need_advice_and_are_found_by_their_rule():
    call = (MAX_POOL, {"kernel_size": 2}, (32, 48, 3), "uint16")
    assert Review(*call).notes == []
    review = Review(*call, advice=True)
    assert [note.rule for note in review.notes_of(layout_looks_swapped)] == ["torch.layout-looks-swapped"]
    assert review.notes_of(empty_window_value) == []
    assert [note.rule for note in review.gaps] == ["torch.dtype-missing-on-cpu"]


@pytest.mark.parametrize(
    ("shape", "dtype", "cast_to"),
    [((1, 1, 4, 4), "float64", "float32"), ((1, 1, 4, 4), "int8", "float16"), ((1, 1, 4, 5000), "float32", None)],
)
def test_a_violation_names_a_cast_only_if_that_would_mend_it(shape, dtype, cast_to):
    (violation,) = Review(OPERATORS["ascend.onnx.MaxPool"], {"kernel_shape": [2, 2]}, shape, dtype).violations
    assert violation.cast_to == cast_to


@pytest.mark.parametrize(
    ("operator", "params", "shape", "dtype", "output_shape", "output_dtype"),
    [
        ("torch.nn.AvgPool2d", {"kernel_size": 2}, [1, 4, 4], "int64", [1, 2, 2], "int64"),
        ("torch.nn.LPPool2d", {"kernel_size": 2, "norm_type": 2}, [1, 4, 4], "uint8", [1, 2, 2], "float32"),
        ("onnx.MaxPool", {"kernel_shape": [2] * 4}, [1, 1, 3, 3, 3, 3], "float32", [1, 1, 2, 2, 2, 2], "float32"),
    ],
)
def test_what_only_poolserve_lacks_is_valid_and_not_blamed_on_the_framework(
    operator, params, shape, dtype, output_shape, output_dtype
):
    answer = verdict(operator, params, shape, dtype)
    assert answer.valid
    assert answer.output.shape == output_shape
    assert answer.output.dtype == output_dtype
    with pytest.raises(RuleError, match="but poolserve") as refusal:
        Review(OPERATORS[operator], params, shape, dtype).plan()
    (violation,) = refusal.value.violations
    assert violation.rule.startswith("poolserve.")
