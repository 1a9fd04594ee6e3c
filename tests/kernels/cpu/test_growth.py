"""Whatever the geometry, a job's scratch space and work stay within a constant of its input plus its output."""

import random

import numpy as np
import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.core.devices.cpu import count_parts
from poolserve.kernels import cpu
from poolserve.kernels.cpu import program
from poolserve.kernels.cpu.loops import footprint
from poolserve.kernels.cpu.loops.cellwise import CELLWISE
from poolserve.kernels.cpu.loops.separable import SEPARABLE
from poolserve.kernels.plan import Axis, Divisor
from tests.support import memory
from tests.support.extremes import NAMED, random_plan
from tests.support.strategies import fixed_axis, make_input, make_plan

MIB = 1 << 20
SECONDS_PER_CELL, READS_PER_CELL = 400e-9, 200


def cells_under(axis, start, end):
    if axis.adaptive:
        return -(-end * axis.size // axis.out) - start * axis.size // axis.out
    low, high = start * axis.stride - axis.pad_before, (end - 1) * axis.stride - axis.pad_before + axis.extent
    return np.maximum(np.minimum(high, axis.size) - np.maximum(low, 0), 0)


def cells_read(chosen, parts):
    """Counted from the tiles that a tiled kernel will really visit, not from its estimate."""
    details, total = chosen.setup.details, 0
    if chosen.kernel is SEPARABLE:
        tile, first = (details.slices, details.rows, details.columns), 0 if details.sweeps_depth else 1
    else:
        tile, first = [details.tile[details.axes.index(at)] for at in range(3)], details.axes[0]
    for box in (chosen.share(part, parts) for part in range(parts)):
        cells = float(box.plane_end - box.plane_start) * chosen.shape.inner
        for at, (axis, outputs) in enumerate(zip(chosen.shape.axes, tile, strict=True)):
            start, end = box[2 + 2 * at : 4 + 2 * at]
            starts = np.arange(start, end, outputs)
            ends = np.minimum(starts + outputs, end)
            under = np.minimum(cells_under(axis, starts, ends), axis.size)
            # Only the first sweep reads the input, and it skips the cells between taps.
            cells *= (np.minimum(under, (ends - starts) * axis.most_taps) if at == first else under).sum()
        total += cells
    return total


def check_growth(plan):
    chosen, cells = program.Program(plan), plan.input_size + plan.output_size
    tensors = cells * plan.dtype.itemsize
    assert chosen.scratch_bytes <= min(max(64 * MIB, tensors / 12), 4 * MIB + 16 * tensors), plan
    assert chosen.seconds <= 1e-3 + SECONDS_PER_CELL * cells, plan
    if chosen.kernel in (SEPARABLE, CELLWISE):
        assert cells_read(chosen, min(count_parts(plan, 4), 16)) <= 10**6 + READS_PER_CELL * cells, plan


@pytest.mark.parametrize("cells", [10**3, 10**5, 10**7, 10**8])
def test_scratch_and_work_follow_the_tensors(cells):
    rng = random.Random(cells)
    for _ in range(400):
        check_growth(random_plan(rng, cells))


@pytest.mark.parametrize(("operator", "params", "shape", "dtype"), NAMED)
def test_the_reported_requests(operator, params, shape, dtype):
    check_growth(plan_for(operator, params, shape, np.dtype(dtype)))


@pytest.mark.parametrize(
    "axes",
    [
        [fixed_axis(1, 1, 1, 0, 4_000_000)],
        [fixed_axis(3, 300_000, 1, 2_000_000, dilation=7)],
        [fixed_axis(1000, 2_000_000, 1, 1_999_999)],
    ],
)
def test_a_job_allocates_no_more_than_it_declares(axes):
    plan = make_plan("avg", "float32", axes)
    x, output = make_input(plan), np.empty(plan.output_shape, plan.dtype)
    cpu.compile_for(plan)
    with memory.traced() as used:
        cpu.fill(plan, x, output)
    assert used.peak < cpu.scratch_bytes(plan) + 2 * MIB < output.nbytes


def test_a_window_of_a_million_cells_in_little_scratch_space(monkeypatch):
    monkeypatch.setattr(footprint, "SCRATCH_BYTES", MIB)
    axis = fixed_axis(10**6, 10**6 + 1, 1, 500_000)
    plan = make_plan("avg", "float32", [axis], divisor=Divisor.REAL)
    x, (first, count) = make_input(plan) + 3, axis.windows()
    sums = np.r_[0, x.cumsum(dtype=np.float64)]
    np.testing.assert_allclose(cpu.run(plan, x)[0][0], (sums[first + count] - sums[first]) / count, 2e-6)
    assert (plan.memo["cpu"].kernel, cpu.scratch_bytes(plan) <= MIB) == (CELLWISE, True)


def test_one_axis_that_stretches_while_another_shrinks():
    plan = make_plan("max", "float32", [Axis.spread(2, 100_001), Axis.whole(100_000)])
    x = make_input(plan)
    first, second = x[0].max(axis=1)
    assert cpu.run(plan, x)[0].ravel().tolist() == [first] * 50_000 + [max(first, second)] + [second] * 50_000
    check_growth(plan)
