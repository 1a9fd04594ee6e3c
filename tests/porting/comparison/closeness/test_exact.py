"""Integers are compared exactly at any size."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import MAX


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
def test_long_integers_are_compared_exactly(dtype):
    x = np.array([[[0, 2**53 + 1]]], np.int64)
    observed = np.array([[[2**53]]], dtype)
    for atol in (None, 0, 0.5):
        comparison = poolserve.compare("torch.nn.MaxPool1d(2)", x, observed, atol=atol)
        assert not comparison.match
        assert comparison.errors.max_absolute == 1
    assert poolserve.compare("torch.nn.MaxPool1d(2)", x, observed, atol=1).match


@pytest.mark.parametrize("atol", [None, 0])
@pytest.mark.parametrize("planes", [1, 300])
@pytest.mark.parametrize(("dtype", "large"), [(np.int64, 2**53), (np.int32, 2**30)])
def test_a_large_integer_that_is_off_by_one_has_no_cause(dtype, large, planes, atol):
    x = np.tile(np.array([[1, 2], [3, large]], dtype), (planes, 1, 1))
    observed = np.full((planes, 1, 1), large, dtype)
    observed[-1] += 1
    assert poolserve.compare(MAX, x, observed, kernel_size=2, atol=atol).causes == []


def test_a_large_integer_that_is_rounded_has_that_cause():
    comparison = poolserve.compare("torch.nn.MaxPool1d(2)", np.array([[[1, 2**53 + 1]]]), np.array([[[2**53]]]))
    assert [cause.message for cause in comparison.causes] == ["it is computed in bfloat16"]
