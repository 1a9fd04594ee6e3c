"""Copies into C order."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from poolserve.core.tensors.elements import cast
from poolserve.core.tensors.reorder import in_c_order


@settings(max_examples=40)
@given(st.permutations(range(4)), st.lists(st.sampled_from([1, 2, -1]), min_size=4, max_size=4), st.booleans())
def test_any_view_is_put_in_c_order(axes, steps, cut):
    x = np.arange(5 * 7 * 131 * 67, dtype=">i4").reshape(5, 7, 131, 67).transpose(axes)
    x = x[tuple(slice(None, None, step) for step in steps)][..., int(cut) :]
    ordered = in_c_order(x)
    assert_array_equal(ordered, x, strict=True)
    assert ordered.flags.c_contiguous
    assert_array_equal(cast(x, np.dtype("float32")), x.astype("float32"), strict=True)
