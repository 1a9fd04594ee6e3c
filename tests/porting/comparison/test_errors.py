"""How far two outputs differ."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import MAX, PADDED, X, measure


def test_cells_are_counted_by_how_they_differ():
    y, indices = poolserve.pool(MAX, X, return_indices=True, **PADDED)
    y.flat[:4] = [np.nan, np.inf, -np.inf, 77]
    indices.flat[3:7] += 1
    errors = measure(MAX, X, y, indices, **PADDED).errors
    assert errors.cells == 7
    assert errors.nan_cells == 1
    assert errors.infinite_cells == 2
    assert errors.index_cells == 3


def test_the_largest_errors_and_the_cosine_are_over_the_finite_cells():
    errors = measure("torch.nn.MaxPool1d(1)", [[[3, 4, 0, 1]]], [[[4, 3, 0, np.inf]]]).errors
    assert errors.max_absolute == 1
    assert errors.max_relative == pytest.approx(1 / 3)
    assert errors.cosine == pytest.approx(24 / 25)


def test_an_output_of_zeros_has_no_cosine():
    assert measure("torch.nn.MaxPool1d(1)", [[[3, 4]]], [[[0, 0]]]).errors.cosine is None
