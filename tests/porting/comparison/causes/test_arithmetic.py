"""Mistakes in precision, and with NaN and infinities."""

import ml_dtypes
import numpy as np
import pytest

import poolserve
from tests.support.comparisons import AVG, MAX, PADDED, X, kinds_of, maximum_padded_with_zeros, messages_of
from tests.support.messages import tensor


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("side", [4, 14])
def test_a_sum_that_is_rounded_at_each_step(narrow, side):
    x = tensor(2, 5, 14, 14) + 90
    total = np.zeros((2, 5, 14 // side, 14 // side), narrow)
    for row, column in np.ndindex(side, side):
        total += x[..., row::side, column::side][..., : 14 // side, : 14 // side].astype(narrow)
    observed = (total.astype(np.float32) / side**2).astype(narrow).astype(np.float32)
    messages = [cause.message for cause in poolserve.compare(AVG, x, observed, kernel_size=side).causes]
    assert messages == [f"each partial sum is rounded to {np.dtype(narrow).name}"]


def test_a_clamped_infinity():
    x = np.where(X > 1, X, -np.inf)
    observed = np.nan_to_num(poolserve.pool(MAX, x, **PADDED))
    assert kinds_of(poolserve.compare(MAX, x, observed, **PADDED)) == [["nan"]]


def test_nan_is_not_blamed_for_an_input_without_it():
    x = np.where(X > 1, X, -np.inf)
    y, indices = poolserve.pool(MAX, x, return_indices=True, **PADDED)
    assert poolserve.compare(MAX, x, np.nan_to_num(y), indices[::-1], **PADDED).causes == []


@pytest.mark.parametrize("stand_in", [-np.inf, 0])
def test_an_average_that_replaces_nan_has_one_cause(stand_in):
    x = np.ones((1, 1, 4, 4), np.float32)
    x[0, 0, 0, 0] = np.nan
    observed = np.array([[[[stand_in, 1], [1, 1]]]], np.float32)
    assert kinds_of(poolserve.compare(AVG, x, observed, kernel_size=2)) == [["nan"]]


def test_an_average_that_leaves_nan_out():
    x = np.where(X > 30, np.nan, X)
    observed = np.nanmean(x.reshape(2, 5, 7, 2, 9, 2), (3, 5))
    comparison = poolserve.compare(AVG, x, observed, kernel_size=2)
    assert messages_of(comparison) == ["NaN is left out of the sum and the divisor"]


def test_a_minimum_that_drops_nan_keeps_the_other_cells():
    x = np.where(X > 1.5, np.nan, X)
    observed = -poolserve.pool(MAX, np.nan_to_num(-x, nan=-np.inf), **PADDED)
    assert kinds_of(poolserve.compare(MAX, x, observed, **PADDED)) == [["reduction", "nan"]]


def test_nan_and_infinity_that_are_both_lost():
    x = np.where(X > 1, X, -np.inf)
    x[X > 30] = np.nan
    observed = np.nan_to_num(poolserve.pool(MAX, np.where(np.isnan(x), -np.inf, x), **PADDED))
    comparison = poolserve.compare(MAX, x, observed, **PADDED)
    assert messages_of(comparison) == ["NaN is dropped, and -inf becomes the lowest finite value"]


def test_an_overhang_that_counts_in_the_divisor():
    layer = {"kernel_size": 3, "stride": 2, "ceil_mode": True}
    observed = poolserve.pool(AVG, X, divisor_override=9, **layer)
    message = "every sum is divided by the whole kernel, even where a window hangs over the edge"
    assert message in messages_of(poolserve.compare(AVG, X, observed, **layer))


def test_a_minimum_of_integers_that_is_padded_with_zeros():
    x = abs(X).astype(np.int8) + 1
    observed = -maximum_padded_with_zeros(-x)[0]
    assert kinds_of(poolserve.compare(MAX, x, observed, **PADDED)) == [["reduction", "pad-value"]]
