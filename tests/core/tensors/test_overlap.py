"""Arrays whose cells share memory."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from poolserve.core.tensors.overlap import overlaps_itself


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-40, 40)), min_size=1, max_size=4))
def test_an_array_overlaps_itself_just_when_two_cells_share_a_byte(axes):
    shape, strides = zip(*axes, strict=True)
    array = as_strided(np.zeros(1000, np.int16)[500:], shape, strides)
    starts = np.sort([np.dot(index, strides) for index in np.ndindex(shape)])
    assert overlaps_itself(array) == (np.diff(starts) < array.itemsize).any()
