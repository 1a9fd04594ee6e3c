"""The examples that the rewrites' docstrings give."""

from fractions import Fraction

import pytest

from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.translation.lowering import rewrites
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding, WindowLimit


def spec_of(window, size, divisor=None):
    reduction = Reduction.AVG if divisor else Reduction.MAX
    return PoolingSpec((PooledAxis(window, (size,), divisor),), reduction)


def test_counted_padding_becomes_cells_and_the_overhang_stays():
    rewrite = rewrites.pad_counted_cells(spec_of(Sliding(3, 2, 1, 1, 1, Rounding.CEIL), 6, Divisor.PADDED))
    assert rewrite.pad.pad == [(1, 1)]
    assert rewrite.rest.axes == (PooledAxis(Sliding(3, 2, after=1), (8,), Divisor.REAL),)


def test_a_padded_average_becomes_a_sum_and_a_factor():
    rewrite = rewrites.pad_all_cells(spec_of(Sliding(3, before=1, after=1), 6, Divisor.PADDED))
    assert rewrite.pad.pad == [(1, 1)]
    assert rewrite.rest.axes == (PooledAxis(Sliding(3), (8,)),)
    assert rewrite.factor == Fraction(1, 3)


def test_taps_that_never_leave_the_padding_are_dropped():
    rewrite = rewrites.pad_all_cells(spec_of(Sliding(101, before=50, after=50), 2))
    assert rewrite.rest.axes == (PooledAxis(Sliding(3), (4,)),)


def test_gathered_windows_tile():
    rewrite = rewrites.gather_windows(spec_of(Sliding(3, 2), 5))
    assert [take.length for take in rewrite.takes] == [3]
    assert rewrite.rest.axes == (PooledAxis(Sliding(3, 3), (6,)),)


@pytest.mark.parametrize(
    ("reduction", "window", "chain", "skip"),
    [
        (Reduction.MAX, Sliding(13), [Sliding(7), Sliding(7)], 1),
        (Reduction.AVG, Sliding(13), [Sliding(13)], 1),  # windows that overlap would count a cell twice
        (Reduction.AVG, Sliding(12, 12), [Sliding(6, 6), Sliding(2, 2)], 1),
        (Reduction.MAX, Sliding(3, 22), [Sliding(3, 2)], 11),
    ],
)
def test_a_large_window_becomes_a_chain(reduction, window, chain, skip):
    spec = PoolingSpec((PooledAxis(window, (100,)),), reduction)
    stages = rewrites.split_into_stages(spec, WindowLimit(kernel=7, stride=7))
    assert [stage.axes[0].window for stage in stages.specs] == chain
    assert stages.skips == [skip]
