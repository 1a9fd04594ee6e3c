"""Reading and checking what the other implementation gave."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import AVG, MAX, PADDED, X


def test_bare_lists_are_read_in_the_layers_dtype():
    assert poolserve.compare("torch.nn.MaxPool1d(2)", [[[0.1, 0.3]]], [[[0.3]]]).match
    assert poolserve.compare("torch.nn.MaxPool1d(2)", [[[1, 2**53 + 1]]], [[[2**53 + 1]]], cast="int64").match
    assert not poolserve.compare("torch.nn.MaxPool1d(2)", [[[0.1, 0.3]]], [[[1e300]]]).match


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rtol": -1}, "rtol is -1"),
        ({"atol": np.nan}, "atol is"),
        ({"observed_indices": np.zeros(3, int)}, "must be integers in the shape"),
        ({"observed_indices": X}, "must be integers in the shape"),
        ({"observed_indices": {"output": [1]}}, "given as observed_indices has no indices"),
        ({"observed": np.zeros(3, complex)}, "complex"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(ValueError, match=words):
        poolserve.compare(MAX, X, **{"observed": X} | arguments, **PADDED)


def test_an_average_has_no_indices():
    with pytest.raises(ValueError, match="leave observed_indices out"):
        poolserve.compare(AVG, X, X, np.zeros(X.shape, int), **PADDED)
