"""Indices that count otherwise, or break ties otherwise."""

from dataclasses import replace

import numpy as np
import pytest

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.kernels.plan import Indexing
from tests.support import oracle
from tests.support.comparisons import (
    MAX,
    PADDED,
    X,
    kinds_of,
    maximum_padded_with_zeros,
    maximum_with_indices,
    messages_of,
)
from tests.support.messages import tensor


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize(("ceil_mode", "kinds"), [(False, ["indices"]), (True, ["rounding", "indices"])])
def test_indices_that_count_over_the_whole_tensor(rank, column_major, ceil_mode, kinds):
    operator = f"torch.nn.MaxPool{rank}d"
    x = tensor(2, 3, *[5, 7, 9][:rank])
    plan = plan_for(operator, {"kernel_size": 2, "ceil_mode": ceil_mode, "return_indices": True}, x.shape, "float32")
    observed = oracle.run(replace(plan, indexing=Indexing(whole_tensor=True, column_major=column_major)), x)
    cause = poolserve.compare(operator, x, observed, kernel_size=2).causes[0]
    assert cause.kinds == kinds
    assert "over the whole tensor" in cause.message


def test_each_counting_is_told_from_the_others():
    y, indices = maximum_with_indices(X)
    row, column = np.divmod(indices, 18)
    item, channel, window_row, window_column = np.indices(y.shape)
    countings = {
        "column by column within each plane": column * 14 + row,
        "over the channels of each batch item": channel * 252 + indices,
        "within each batch item, with the channels last": indices * 5 + channel,
        "over the whole tensor, with the channels last": (item * 252 + indices) * 5 + channel,
        "within each padded plane": (row + 1) * 20 + column + 1,
        "within each window": (row + 1 - 2 * window_row) * 3 + column + 1 - 2 * window_column,
    }
    for words, observed in countings.items():
        assert messages_of(poolserve.compare(MAX, X, y, observed, **PADDED)) == [f"the indices count {words}"]


def test_ties_that_are_broken_otherwise_and_indices_that_are_just_wrong():
    x = np.ones((1, 1, 4, 4), np.float32)
    y = np.ones((1, 1, 2, 2), np.float32)
    comparison = poolserve.compare(MAX, x, y, np.array([[[[5, 7], [13, 15]]]]), kernel_size=2)
    assert kinds_of(comparison) == [["indices"]]
    assert "tie" in comparison.causes[0].message

    comparison = poolserve.compare(MAX, x, y, np.array([[[[0, 2], [8, 3]]]]), kernel_size=2)
    assert not comparison.match
    assert comparison.errors.cells == 1
    assert comparison.causes == []


def test_a_smaller_cell_of_the_window_is_no_tie():
    comparison = poolserve.compare("torch.nn.MaxPool1d(3)", [[[7, 2, 7]]], [[[7]]], [[[1]]])
    assert not comparison.match
    assert comparison.causes == []


def minimum_with_indices(x):
    y, indices = maximum_with_indices(-x)
    return -y, indices


def maximum_without_nan(x):
    return maximum_with_indices(np.nan_to_num(x, nan=-np.inf))


@pytest.mark.parametrize(
    ("x", "port", "kinds"),
    [
        (-abs(X), maximum_padded_with_zeros, ["pad-value", "indices"]),
        (X, minimum_with_indices, ["reduction"]),
        (np.where(X > 1.5, np.nan, X), maximum_without_nan, ["nan"]),
    ],
)
def test_other_arithmetic_is_confirmed_on_the_indices_too(x, port, kinds):
    y, indices = port(x)
    assert kinds_of(poolserve.compare(MAX, x, y, indices, **PADDED)) == [kinds]
    indices[1, 2, 3, 4] += 40
    assert poolserve.compare(MAX, x, y, indices, **PADDED).causes == []


def test_no_cause_is_named_while_the_indices_are_unexplained():
    x = abs(X)
    y, indices = poolserve.pool(MAX, x, kernel_size=3, stride=2, ceil_mode=True, return_indices=True)
    assert poolserve.compare(MAX, x, y, indices[..., ::-1], kernel_size=3, stride=2).causes == []


def test_fills_and_indices_are_confirmed_beyond_the_first_group_of_planes():
    x = -abs(tensor(4, 700, 14, 18))
    y, indices = maximum_padded_with_zeros(x)
    assert kinds_of(poolserve.compare(MAX, x, y, indices, **PADDED)) == [["pad-value", "indices"]]
    indices[2, 0, 3, 4] += 40
    assert poolserve.compare(MAX, x, y, indices, **PADDED).causes == []


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_count_as_the_layer_does_without_return_indices(storage_order):
    params = {"kernel_shape": [2, 2], "storage_order": storage_order}
    pair = poolserve.pool("onnx.MaxPool", X, return_indices=True, **params)
    assert poolserve.compare("onnx.MaxPool", X, pair, **params).match


def test_a_tie_names_no_other_counting_without_need():
    x = np.ones((1, 1, 2, 2), np.float32)
    [cause] = poolserve.compare("onnx.MaxPool", x, x[..., :1, :1], [[[[3]]]], kernel_shape=[2, 2]).causes
    assert cause.message == "another of equal cells wins a tie"
