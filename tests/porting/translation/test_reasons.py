"""Why a port is only approximate, and why there is none."""

import pytest

from poolserve.schemas.messages.translation import Fidelity, Obstacle
from tests.support.ports import check_port, translated
from tests.support.translations import (
    ADAPTIVE,
    ASCEND,
    AVG,
    INDICES,
    MAX,
    NCHW,
    NODE,
    STEM,
)


def test_indices_are_missing_only_where_a_window_has_too_many_cells_to_tell_apart():
    answers = [translated(MAX, ASCEND, {"kernel_size": side} | INDICES, [1, 1, 64, 64]) for side in (32, 33)]
    assert [answer.verdict for answer in answers] == ["exact", "approximate"]
    assert "values differ by 0, but all indices are missing" in answers[1].reason


@pytest.mark.parametrize(
    ("source", "params", "target", "why"),
    [
        ("torch.nn.LPPool2d", STEM | {"norm_type": 3}, "onnx.LpPool", "by up to twice the target's"),
        ("onnx.MaxPool", NODE | {"pads": [3, 0, 0, 0]}, "tf", "may give -3.4028e+38"),
        ("onnx.MaxPool", NODE | {"pads": [3, 0, 0, 0]} | INDICES, "torch", "has the index -1"),
    ],
)
def test_the_reason_says_what_differs_and_by_how_much(source, params, target, why):
    answer = check_port(source, target, params, NCHW)
    assert answer.verdict is Fidelity.APPROXIMATE
    assert why in answer.reason


@pytest.mark.parametrize(
    ("source", "params", "target", "obstacle", "why"),
    [
        ("torch.nn.LPPool2d", STEM | {"norm_type": 1.5}, "onnx.LpPool", Obstacle.NO_CALLS_FIT, "Name its framework"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, MAX, Obstacle.NO_CALLS_FIT, "compute this p-norm"),
        ("torch.nn.MaxUnpool2d", STEM, "keras", Obstacle.OTHER_REDUCTION, "computes unpooling"),
        (MAX, STEM, AVG, Obstacle.OTHER_REDUCTION, "computes an average"),
        (ADAPTIVE, {"output_size": 0}, "onnx", Obstacle.EMPTY_OUTPUT, "is empty"),
    ],
)
def test_an_impossible_translation_names_its_obstacle(source, params, target, obstacle, why):
    answer = translated(source, target, params, NCHW)
    assert answer.verdict is Fidelity.IMPOSSIBLE
    assert answer.obstacle is obstacle
    assert why in answer.reason


def test_sizes_that_vary_are_not_blamed_where_fixed_ones_would_not_help():
    assert translated(MAX, AVG, STEM, [2, 3, None, None]).obstacle is Obstacle.OTHER_REDUCTION
