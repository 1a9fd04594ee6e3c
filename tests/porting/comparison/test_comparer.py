"""A comparison from end to end, for every operator."""

import random

import numpy as np
import pytest

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.porting.comparison.comparer import Comparer
from poolserve.schemas import MENU
from tests.support import oracle
from tests.support.calls import random_inputs, valid_call
from tests.support.comparisons import MAX, X, comparer_arguments, kinds_of, measure, messages_of
from tests.support.messages import tensor


def right_call(rng, operator, seed):
    """Return a random call's input, its other arguments, and the oracle's values and indices."""
    params, shape, dtype = valid_call(rng, operator)
    plan = plan_for(operator, params, shape, dtype)
    x, *positions = random_inputs(plan, seed)
    if positions:
        params = params | {"indices": positions[0]}
    y, indices = oracle.run(plan, x, *positions)
    return x, params, y, indices


def with_one_cell_spoilt(y):
    spoilt = y.astype(np.float64 if y.dtype.kind == "f" else y.dtype)
    spoilt.flat[y.size // 2] = 77
    return spoilt


@pytest.mark.parametrize("operator", MENU)
def test_a_right_output_matches_and_one_spoilt_cell_does_not(operator):
    rng = random.Random(operator)
    for seed in range(3):
        x, params, y, indices = right_call(rng, operator, seed)
        comparison = poolserve.compare(operator, x, y, indices, **params)
        assert comparison.match, (params, x.shape)
        assert comparison.errors.cells == 0
        assert comparison.where is None
        assert comparison.causes == []
        if y.size:
            comparison = measure(operator, x, with_one_cell_spoilt(y), indices, **params)
            assert not comparison.match, (params, x.shape)
            assert comparison.errors.cells == 1


# The search sees only a variant, so one operator stands for all with the same sort of windows, reduction and layout.
@pytest.mark.parametrize(
    "operator",
    [
        "torch.nn.MaxPool1d",
        "torch.nn.MaxPool2d",
        "torch.nn.AvgPool2d",
        "torch.nn.LPPool1d",
        "torch.nn.AdaptiveMaxPool2d",
        "torch.nn.AdaptiveAvgPool3d",
        "torch.nn.MaxUnpool2d",
        "onnx.MaxUnpool",
        "onnx.GlobalLpPool",
        "keras.layers.MaxPooling2D",
        "keras.layers.AveragePooling1D",
        "keras.layers.GlobalAveragePooling2D",
    ],
)
def test_one_spoilt_cell_has_no_cause(operator):
    x, params, y, indices = right_call(random.Random(operator), operator, seed=0)
    comparison = poolserve.compare(operator, x, with_one_cell_spoilt(y), indices, **params)
    assert not comparison.match
    assert comparison.causes == []


def test_more_than_three_pooled_axes_are_folded():
    x = tensor(1, 40, 2, 3, 2, 2)
    assert poolserve.compare("onnx.GlobalMaxPool", x, x.max((2, 3, 4, 5), keepdims=True)).match
    comparison = poolserve.compare("onnx.GlobalMaxPool", x, x.min((2, 3, 4, 5), keepdims=True))
    assert messages_of(comparison) == ["it takes the minimum"]


def test_a_search_that_is_out_of_time_stops_with_what_it_has(monkeypatch):
    monkeypatch.setattr("poolserve.porting.comparison.comparer._SLICE_SECONDS", -1)  # a pause before each candidate
    observed = poolserve.pool(MAX, X, kernel_size=3, stride=2, ceil_mode=True)
    arguments = comparer_arguments(MAX, X, observed, kernel_size=3, stride=2)
    hurried = Comparer(*arguments, most_seconds=0)
    assert not hurried.advance()
    assert hurried.result.where == "the shape is 2x5x7x9, but the layer gives 2x5x6x8"
    assert hurried.result.causes == []

    unfinished = Comparer(*arguments)
    assert unfinished.advance()
    assert unfinished.advance()
    assert kinds_of(unfinished.result) == [["rounding"]]


def test_a_dump_of_another_length_is_given_the_shape_that_it_would_fit():
    comparison = poolserve.compare(MAX, X, tensor(2 * 5 * 7 * 9), kernel_size=3, stride=2)
    assert not comparison.causes
    assert "would fit 2x5x7x9" in comparison.where
