"""Casts, and searching a buffer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolserve.core.tensors.elements import CastError, cast, find


@pytest.mark.parametrize(
    ("values", "source", "target", "expected"),
    [
        ([0.1, -np.inf, 65519], "float32", "float16", [np.float16(0.1), -np.inf, 65504]),
        ([255.9, -0.9], "float32", "uint8", [255, 0]),
        ([2**63 - 1], "uint64", "int64", [2**63 - 1]),
        ([-(2.0**63)], "float64", "int64", [-(2**63)]),
        ([True, False], "bool", "float32", [1, 0]),
        ([], "float32", "int8", []),
    ],
)
def test_cast(values, source, target, expected):
    result = cast(np.array(values, source), np.dtype(target))
    np.testing.assert_array_equal(result, np.array(expected, target), strict=True)


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        (256, "int32", "uint8"),
        (-1, "int8", "uint64"),
        (2**63, "uint64", "int64"),
        (2.0**63, "float64", "int64"),
        (np.nan, "float16", "int32"),
        (np.inf, "float32", "int32"),
        (65520, "float32", "float16"),
        (70000, "int32", "float16"),
        (1e39, "float64", "float32"),
        (1j, "complex64", "float32"),
    ],
)
def test_cast_refuses_what_would_wrap_or_overflow(value, source, target):
    with pytest.raises(CastError, match=target):
        cast(np.array([0, value, 0], source), np.dtype(target))


@given(st.integers(0, 4000), st.integers(0, 2000))
def test_find_sees_across_its_steps(before, start):
    text = bytes(before) + b"needle" + bytes(9)
    assert find(memoryview(text), b"needle", start) == text.find(b"needle", start)
