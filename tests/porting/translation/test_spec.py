"""An axis's canonical windows hold the same cells as those that it was given."""

import itertools

from poolserve.core.layers.canonical import CountedPadding
from poolserve.kernels.plan import Divisor
from poolserve.porting.translation.spec import PooledAxis, UnpooledAxis, probe_shapes
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, cells


def cells_of(window, size):
    axis = window.lower(size)
    return [list(cells(axis, index)) for index in range(axis.out)]


def test_sliding_windows_keep_their_cells_at_every_size():
    for numbers in itertools.product((1, 2, 3), (1, 2, 3), (1, 2), (0, 1), (0, 1, 4), Rounding):
        window = Sliding(*numbers)
        canonical = PooledAxis(window, sizes=(8, 9)).canonical
        for size in range(5, 9):
            assert cells_of(canonical, size) == cells_of(window, size), (window, size)


def test_adaptive_windows_keep_their_cells_at_a_fixed_size():
    for size, out in itertools.product(range(1, 13), repeat=2):
        canonical = PooledAxis(Adaptive(out), (size,)).canonical
        assert cells_of(canonical, size) == cells_of(Adaptive(out), size), (size, out)


def test_ceil_and_same_are_equal_only_at_a_fixed_size():
    ceil = Sliding(3, 2, rounding=Rounding.CEIL)
    same = Sliding(3, 2, rounding=Rounding.SAME_UPPER)
    assert PooledAxis(ceil, (8,)).canonical == PooledAxis(same, (8,)).canonical
    assert PooledAxis(ceil, (8, 9)).canonical != PooledAxis(same, (8, 9)).canonical


def test_a_weight_is_a_number_only_if_all_windows_have_it():
    padded = Sliding(3, 2, before=1, after=1)
    assert PooledAxis(padded, (6, 7), Divisor.PADDED).weight == 3
    assert PooledAxis(padded, (6, 7), Divisor.REAL).weight == CountedPadding(0, 0)
    assert PooledAxis(padded._replace(rounding=Rounding.CEIL), (6,), Divisor.PADDED).weight == CountedPadding(1, 1)
    assert PooledAxis(Adaptive(4), (10,), Divisor.REAL).weight == 3
    assert PooledAxis(Adaptive(7), (12,), Divisor.REAL).weight == CountedPadding(0, 0)


def test_only_the_sizes_that_vary_differ_between_probe_shapes():
    axes = (UnpooledAxis(2), PooledAxis(Sliding(), (8, 3, 9)))
    assert probe_shapes(axes) == [(2, 8), (2, 3), (2, 9)]
