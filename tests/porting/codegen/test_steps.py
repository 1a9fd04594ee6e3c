"""Single steps on a few cells, written as NumPy code and run."""

import numpy as np
import pytest

from poolserve.porting.codegen import Ends, gathers_edges
from poolserve.schemas.messages import steps as kinds
from tests.support.ports import run_in_numpy

ADAPTIVE = kinds.AdaptiveWindows(size=5, windows=3)


def pad(counts, value, dilation=1):
    return kinds.PadStep(pad=[(0, 0), (0, 0), counts], value=value, dilations=[1, 1, dilation])


def same(extent, stride, odd_cell):
    return kinds.SamePadding(extent=extent, stride=stride, odd_cell=odd_cell)


def pool(operator, size):
    return kinds.OperatorStep(operator=operator, params={"kernel_size": size})


@pytest.fixture(params=["fixed size", "varying size"])
def run(request):
    def run(steps, cells, index_dtype=None):
        size = len(cells) if request.param == "fixed size" else "W"
        ends = Ends("float64", ["N", 1, size], (), index_dtype=index_dtype, axis_names={2: "w"})
        outputs = run_in_numpy(steps, ends, [np.array([[cells]], "float64")])
        return [output.ravel().tolist() for output in outputs]

    return run


@pytest.mark.parametrize(
    ("step", "cells", "wanted"),
    [
        (pad((1, 2), 0), [5, 6], [0, 5, 6, 0, 0]),
        (pad((1, 2), "edge"), [5, 6], [5, 5, 6, 6, 6]),
        (pad((2, 1), "edge", dilation=2), [0, 1, 2, 3], [0, 1, 0, 1, 2, 3, 2]),
        (pad(same(3, 2, "last"), 0), [5, 6], [5, 6, 0]),
        (pad(same(3, 2, "first"), 0), [5, 6], [0, 5, 6]),
        (pad(same(1, 3, "last"), 0), [5, 6], [5, 6]),
        (kinds.SliceStep(slice=[1, 1, 3]), range(7), [0, 3, 6]),
        (
            kinds.TakeStep(take=2, of=kinds.SlidingWindows(kernel=3, stride=2, dilation=1), length=3),
            range(5),
            [0, 1, 2, 2, 3, 4],
        ),
        (kinds.TakeStep(take=2, of=ADAPTIVE, length=3), range(6), [0, 1, 5, 1, 2, 3, 3, 4, 5]),
        (kinds.TakeStep(take=2, of=ADAPTIVE, length=3, repeats=True), range(5), [0, 1, 1, 1, 2, 3, 3, 4, 4]),
        (kinds.ScaleStep(scale=(9, 4)), [4, 8], [9, 18]),
        (kinds.PowerStep(power=(3, 1), absolute=True), [-2, 3], [8, 27]),
        (kinds.PowerStep(power=(1, 2)), [0, 4], [0, 2]),
    ],
)
def test_a_step_gives_the_cells_that_it_describes(run, step, cells, wanted):
    assert run([step], list(cells)) == [wanted]


def test_a_scale_divides_by_each_windows_count(run):
    steps = [pool("torch.nn.AvgPool1d", 1), kinds.ScaleStep(scale=(6, 1), counts={2: ADAPTIVE})]
    assert run(steps, [1, 1, 1]) == [[3, 2, 3]]


def test_dividing_by_ones_leaves_the_padding_out(run):
    steps = [pad((1, 0), 0), pool("torch.nn.AvgPool1d", 3), kinds.OnesStep(divide_by_ones=2, pooled_axes=[2])]
    assert run(steps, [3, 6]) == [[pytest.approx(4.5)]]


def test_the_first_of_equal_maxima_is_located(run):
    steps = [pool("torch.nn.MaxPool1d", 3), kinds.LocateStep(locate=1, lengths={2: 3})]
    maxima, indices = run(steps, [2, 7, 7, 9, 1, 4], index_dtype="int64")
    assert maxima == [7, 9]
    assert indices == [1, 3]


@pytest.mark.parametrize(
    ("counts", "dilation", "is_gathered"),
    [((16, 16), 1, False), ((0, 17), 1, True), ((1, 1), 2, True), (same(3, 2, "last"), 1, True)],
)
def test_only_short_plain_edges_are_joined(counts, dilation, is_gathered):
    assert gathers_edges(counts, dilation) == is_gathered
