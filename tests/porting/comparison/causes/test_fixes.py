"""What a cause tells the other side to do."""

import numpy as np

import poolserve
from tests.support.comparisons import AVG, MAX, PADDED, X


def test_a_fix_says_whose_parameters_it_names():
    [cause] = poolserve.compare(AVG, X, poolserve.pool(AVG, X, count_include_pad=False, **PADDED), **PADDED).causes
    assert cause.fix_operator == AVG
    assert cause.fix_params == {"count_include_pad": True}
    [cause] = poolserve.compare(AVG, X, poolserve.pool(MAX, X, **PADDED), **PADDED).causes
    assert cause.fix_operator is None
    assert cause.fix_params == {}


def test_ceil_rounding_in_float16():
    observed = poolserve.pool(AVG, X.astype(np.float16), kernel_size=3, stride=2, ceil_mode=True)
    comparison = poolserve.compare(AVG, X, observed, kernel_size=3, stride=2)
    assert comparison.errors is None
    assert comparison.causes[0].kinds == ["rounding", "precision"]
    assert comparison.causes[0].fix.startswith("ceil_mode=False")
