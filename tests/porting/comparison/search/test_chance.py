"""On a small output, a variant may fit by luck."""

import ml_dtypes
import numpy as np
import pytest

import poolserve
from tests.support.comparisons import AVG, kinds_of


@pytest.mark.parametrize(("seed", "copies", "kernel"), [(0, 1, 64), (1, 3, 64), (2, 1, 32)])
def test_a_cell_that_some_variant_fits_by_luck_has_no_cause(seed, copies, kernel):
    x = np.tile(np.random.default_rng(seed).random((64, 64), np.float32) + 1, (copies, 1, 1))
    observed = poolserve.pool(AVG, x, kernel_size=64) * np.float32(1.001)
    comparison = poolserve.compare(AVG, x, observed, kernel_size=kernel)
    assert not comparison.match
    assert comparison.causes == []


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("value", "kind"), [(4, "reduction"), (10, "divisor"), (1.5, "kernel")])
def test_one_exact_cell_keeps_its_cause(dtype, value, kind):
    x = np.array([[[1, 2], [3, 4]]], dtype)
    assert [kind] in kinds_of(poolserve.compare(AVG, x, [[[value]]], kernel_size=2))
