"""Every way to a gradient against the oracle, with the tensors hard against unreadable pages."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolserve.kernels import cpu
from poolserve.kernels.cpu import gradient, program
from poolserve.kernels.cpu.gradient import average, blocks, tables
from poolserve.kernels.plan import Axis, Divisor, Indexing, Norm, PositionError, Reduction, covering
from tests.kernels.cpu.test_loops import GUARD, QUICK, fenced
from tests.support import memory, oracle
from tests.support.extremes import random_plan
from tests.support.strategies import (
    FLOATS,
    axes,
    fixed_axis,
    inputs,
    make_gradient,
    make_input,
    make_plan,
    make_positions,
    plans,
)


def backward(plan, x, grad, parts=1):
    """`x` is unpooling's indices. Shares run last to first, so that an overrun would spoil the next."""
    plan = replace(plan, backward=True)
    arrays = [fenced(each.shape, each.dtype) for each in (grad, x)] + [fenced(plan.input_shape, plan.dtype)]
    (source, _), (other, _), (result, _) = arrays
    source[...], other[...] = grad, x
    for part in reversed(range(parts)):
        cpu.fill(plan, source, result, other, part, parts)
    assert all((guard == GUARD).all() for _, guard in arrays)
    assert (source.tobytes(), other.tobytes()) == (grad.tobytes(), x.tobytes())
    return result


def use(patch, reduction, method=None, block_cells=None):
    usual = gradient._METHODS[reduction]
    patch.setitem(gradient._METHODS, reduction, (method or usual[0], block_cells or usual[1]))


def spread_if_it_can(plan):
    return way if (way := average.SpreadSums(plan)).seconds < math.inf else average.WindowedSums(plan)


@given(axes(60))
def test_the_windows_over_a_cell_are_those_that_hold_it(axis):
    first, count = covering(axis, axis.lattice, np.arange(axis.size))
    for cell in range(axis.size):
        holding = [o for o in range(axis.out) if cell in oracle.taps(axis, o)[0]]
        assert [first[cell] + n * axis.lattice.period for n in range(count[cell])] == holding
    assert count.max() <= axis.most_windows


@pytest.mark.parametrize("reduction", ["max", "avg", "lp"])
@pytest.mark.parametrize("dtype", FLOATS)
@QUICK
@given(data=st.data(), parts=st.sampled_from([1, 2, 5]))
def test_gradients_match_the_oracle(reduction, dtype, data, parts):
    plan = data.draw(plans(reduction, dtype))
    x, grad = data.draw(inputs(plan)), make_gradient(plan, parts, data.draw(st.booleans()))
    check = oracle.expect_gradient(plan, x, grad)
    with pytest.MonkeyPatch.context() as patch:
        # Small blocks and bands give small tensors the seams of large ones.
        if cells := data.draw(st.sampled_from([0, 20, 300])):
            use(patch, plan.reduction, block_cells=cells)
            patch.setattr(blocks, "WINDOWS_PER_BAND", 1)
            patch.setattr(tables, "CELLS_AT_ONCE", cells)
        check(backward(plan, x, grad, parts))
        if reduction == "max":
            patch.setattr(program, "contest_for", lambda _: None)
            check(backward(plan, x, grad))
        for method in (spread_if_it_can, average.WindowedSums) if reduction == "avg" else ():
            use(patch, plan.reduction, method)
            check(backward(plan, x, grad))


@pytest.mark.parametrize(("reduction", "dtype"), [("max", "float32"), ("max", "bfloat16"), ("avg", "float32")])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 1, 1), (3, 2, 1), (3, 3, 0), (7, 1, 3)])
@pytest.mark.parametrize(("rank", "channels"), [(1, None), (2, None), (3, None), (2, 3), (2, 20)])
def test_common_windows_at_every_tail(reduction, dtype, kernel, stride, pad, rank, channels):
    for width in 3, 15, 16, 17, 31, 32, 33, 67:
        sizes = (4, 7, width)[-rank:]
        plan = make_plan(reduction, dtype, [fixed_axis(size, kernel, stride, pad) for size in sizes], 3, channels)
        x, grad = make_input(plan, width, "ties" if width % 2 else "plain"), make_gradient(plan, width)
        oracle.expect_gradient(plan, x, grad)(backward(plan, x, grad, 2))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("power", [np.inf, -np.inf])
def test_an_infinite_norm_passes_its_gradient_to_one_cell_with_its_sign(dtype, power):
    sides = [fixed_axis(9, 2, 2, ceil=True), fixed_axis(40, 3, 2, ceil=True)]
    plan = make_plan("lp", dtype, sides, 3, norm=Norm(power, absolute=True, rescale=False))
    x, grad = make_input(plan, 1, "special"), make_gradient(plan)
    oracle.expect_gradient(plan, x, grad)(backward(plan, x, grad))


@pytest.mark.parametrize("dtype", FLOATS)
@QUICK
@given(data=st.data(), parts=st.integers(1, 3))
def test_unpooling_takes_its_gradient_from_its_indices(dtype, data, parts):
    plan = data.draw(plans("unpool", dtype))
    positions, grad = make_positions(plan), make_gradient(plan)
    oracle.expect_gradient(plan, positions, grad)(backward(plan, positions, grad, parts))


@pytest.mark.parametrize("position", [-1, 4, 2**62])
def test_unpooling_refuses_an_index_outside_its_plane(position):
    plan = make_plan("unpool", "float32", [Axis(2, 4)], outer=2, indexing=Indexing())
    with pytest.raises(PositionError, match=f"holds {position}, but only 0 to 3"):
        backward(plan, np.array([[0, position], [0, 1]]), np.ones((2, 4), np.float32))


LARGE = {
    "many planes": ([fixed_axis(90, 3, 2, 1)] * 2, 400, None),
    "one plane": ([fixed_axis(1200, 9, 1, 4)] * 2, 1, None),
    "channels last": ([fixed_axis(200, 3, 1, 1)] * 2, 1, 32),
    "one row": ([fixed_axis(2_000_000, 40, 3, 20)], 1, None),
}


@pytest.mark.parametrize("reduction", ["max", "avg", "lp"])
@pytest.mark.parametrize("name", LARGE)
def test_the_bits_do_not_depend_on_the_number_of_shares(reduction, name):
    options = {"norm": Norm(2.0, absolute=True, rescale=False)} if reduction == "lp" else {"divisor": Divisor.REAL}
    plan = make_plan(reduction, "float32", *LARGE[name], **options)
    x, grad = make_input(plan), make_gradient(plan)
    assert cpu.most_parts(replace(plan, backward=True)) > 2
    whole = backward(plan, x, grad)
    assert all(backward(plan, x, grad, parts).tobytes() == whole.tobytes() for parts in (2, 3, 64))
    # The sum of x times its gradient is that of the output times its own, as all three are homogeneous.
    assert np.vdot(x.astype(float), whole) == pytest.approx(np.vdot(cpu.run(plan, x)[0].astype(float), grad), abs=0.02)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 1), (3, 2), (31, 1), (31, 2)])
@pytest.mark.parametrize("reduction", ["max", "avg"])
def test_a_gradient_reaches_only_its_own_window(reduction, kernel, stride, poison):
    plan = make_plan(reduction, "float32", [fixed_axis(100, kernel, stride)] * 2)
    x, grad = make_input(plan), np.zeros(plan.output_shape, np.float32)
    grad[0, 20, 30] = poison
    window = np.zeros(x.shape, bool)
    window[0, 20 * stride :, 30 * stride :][:kernel, :kernel] = True
    np.testing.assert_array_equal(
        backward(plan, x, grad) != 0, window & (x == x[window].max() if reduction == "max" else True)
    )


def test_a_cell_that_wins_thousands_of_windows_keeps_its_precision():
    plan = make_plan("max", "float32", [fixed_axis(300, 299, 1, 149)] * 2)
    x = np.zeros(plan.input_shape, np.float32)
    x[0, 150, 150] = 1
    result = backward(plan, x, np.full(plan.output_shape, 0.1, np.float32))
    assert result[0, 150, 150] == pytest.approx(299**2 / 10, rel=2e-7)


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize(("kernel", "dilation", "pad"), [(10**9 + 1, 1, 5 * 10**8), (3, 10**9, 10**9)])
def test_huge_windows_need_no_huge_memory(reduction, kernel, dilation, pad):
    plan = make_plan(reduction, "float32", [fixed_axis(4, kernel, 1, pad, dilation=dilation)] * 3, divisor=Divisor.REAL)
    x, grad = make_input(plan), make_gradient(plan)
    oracle.expect_gradient(plan, x, grad)(backward(plan, x, grad))


def extreme_gradients(cells, count):
    rng = random.Random(cells)
    found = (random_plan(rng, cells) for _ in range(count))
    return [replace(plan, backward=True) for plan in found if plan.dtype.name in FLOATS]


@pytest.mark.parametrize("cells", [10**3, 10**5, 10**7])
def test_scratch_and_work_follow_the_tensors(cells):
    for plan in extreme_gradients(cells, 200):
        total = plan.input_size + plan.output_size
        assert cpu.scratch_bytes(plan) <= (5 << 20) + 200 * total, plan
        assert cpu.estimate_seconds(plan) <= 2e-3 + 600e-9 * total, plan


def test_a_gradient_allocates_no_more_than_it_declares():
    usual = [make_plan(reduction, "float16", *LARGE[name]) for name in LARGE for reduction in ("max", "avg")]
    for plan in [replace(plan, backward=True) for plan in usual] + extreme_gradients(500_000, 16):
        x, grad, result = make_input(plan), make_gradient(plan), np.empty(plan.input_shape, plan.dtype)
        cpu.compile_for(plan)
        with memory.traced() as used:
            cpu.fill(plan, grad, result, x)
        assert used.peak < cpu.scratch_bytes(plan) + (2 << 20), plan


def test_only_floats_have_a_gradient():
    with pytest.raises(ValueError, match="no kernel computes"):
        make_plan(Reduction.MAX, "int32", [Axis(2, 2)], backward=True)
