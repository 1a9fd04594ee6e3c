"""Windows along one axis."""

import pytest

from poolserve.kernels.plan import Axis, Divisor
from poolserve.schemas.operator.geometry import Rounding, Sliding, cells, counted, empty_window


@pytest.mark.parametrize(("rounding", "before", "after"), [(Rounding.SAME_UPPER, 1, 2), (Rounding.SAME_LOWER, 2, 1)])
def test_same_puts_the_odd_pad_at_its_own_end(rounding, before, after):
    assert Sliding(4, 2, rounding=rounding).lower(5) == Axis(5, 3, 4, 2, 1, before, after)


def test_ceil_drops_a_last_window_that_starts_past_the_input():
    assert Sliding(1, 2, rounding=Rounding.CEIL).dropped(4) == 4
    assert Sliding(1, 2, rounding=Rounding.CEIL).lower(4).out == 2
    assert Sliding(1, 2, rounding=Rounding.CEIL_KEEP).lower(4).out == 3


def test_an_average_counts_padding_but_not_what_ceil_adds():
    axis = Sliding(3, 2, before=1, after=1, rounding=Rounding.CEIL).lower(4)  # the last window is 3, 4 and 5
    assert counted(axis, Divisor.REAL, 2) == 1
    assert counted(axis, Divisor.PADDED, 2) == 2


def test_a_window_between_the_ends_can_step_over_the_input():
    axis = Sliding(2, dilation=3, before=3, after=3).lower(2)
    assert [list(cells(axis, window)) for window in range(axis.out)] == [[0], [1], [], [0], [1]]
    assert empty_window(axis) == 2
