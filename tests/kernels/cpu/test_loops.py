"""Every CPU kernel against the oracle, with the input and the outputs hard against unreadable pages."""

import ctypes
import mmap
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolserve.kernels import cpu
from poolserve.kernels.cpu import program
from poolserve.kernels.cpu.lanes.indices import Contest, contest_for
from poolserve.kernels.cpu.loops import footprint
from poolserve.kernels.cpu.loops.cellwise import CELLWISE
from poolserve.kernels.cpu.loops.narrow import CONTEST, NARROW, blocking, strips
from poolserve.kernels.cpu.loops.separable import SEPARABLE, tiling
from poolserve.kernels.cpu.loops.stacked import STACKED
from poolserve.kernels.cpu.loops.wide import WIDE
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.plan import Axis, Divisor, Indexing, Norm, PositionError
from tests.support import memory, oracle
from tests.support.strategies import DTYPES, FLOATS, fixed_axis, inputs, make_input, make_plan, make_positions, plans

GUARD = 0xA5
KINDS = [
    *(("max", dtype, indices) for dtype in DTYPES for indices in (False, True)),
    *((reduction, dtype, False) for reduction in ("avg", "lp") for dtype in FLOATS),
]
QUICK = settings(max_examples=settings().max_examples * 2 // 5)


def fenced(shape, dtype):
    """An array that ends where an unreadable page starts, and the guard bytes before it."""
    size = int(np.prod(shape)) * dtype.itemsize
    room = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    pages[:] = GUARD
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + room), mmap.PAGESIZE, 0) == 0
    return pages[room - size : room].view(dtype).reshape(shape), pages[: room - size]


def run_fenced(plan, x, parts):
    """Shares run last to first, so that one which wrote past its end would spoil the next."""
    arrays = [fenced(plan.input_shape, plan.dtype), fenced(plan.output_shape, plan.dtype)]
    arrays += [fenced(plan.output_shape, plan.index_dtype)] if plan.indexing else []
    source, output, *indices = (array for array, _ in arrays)
    source[...] = x
    for part in reversed(range(parts)):
        cpu.fill(plan, source, output, *indices, part=part, parts=parts)
    assert all((guard == GUARD).all() for _, guard in arrays)
    assert source.tobytes() == x.tobytes()
    return output, *(indices or [None])


def only(cut, lanes, usual=strips.cuts):
    """Fewer lanes, which redo a job with NaN, have other cuts."""
    return lambda shape, asked: [cut] if asked.count == lanes.count else usual(shape, asked)


def check_each_kernel(plan, x, parts):
    """Every kernel that can run the plan, and every cut into strips. Returns both."""
    lanes, expected, ran = program.Program(plan).lanes, oracle.expect(plan, x), []
    lanes = lanes.exact if isinstance(lanes, Contest) else lanes
    choices = program.candidates(plan, lanes, [*program.kernels_for(lanes), CELLWISE])
    choices += program.candidates(plan, contest) if (contest := contest_for(lanes)) else []
    for choice in (choice for choice in choices if choice.cycles < np.inf):
        for cut in list(strips.cuts(choice.shape, choice.lanes)) if choice.kernel in (NARROW, CONTEST) else [None]:
            with mock.patch.object(strips, "cuts", only(cut, choice.lanes)):
                plan.memo["cpu"] = program.Program(plan, choice)
                expected(run_fenced(plan, x, parts))
            ran += [choice.kernel, cut] if cut else [choice.kernel]
    assert SEPARABLE in ran or footprint.SCRATCH_BYTES < 1 << 20
    return ran


def cuts_among(ran):
    return [cut for cut in ran if isinstance(cut, strips.Cut)]


@pytest.mark.parametrize(("reduction", "dtype", "indices"), KINDS)
@QUICK
@given(data=st.data(), parts=st.sampled_from([1, 1, 2, 3, 7]))
def test_kernels_match_the_oracle(reduction, dtype, indices, data, parts):
    plan = data.draw(plans(reduction, dtype, indices))
    with pytest.MonkeyPatch.context() as patch:
        # Small tiles give small tensors the seams of large ones.
        if tile_bytes := data.draw(st.sampled_from([0, 0, 64, 512, 2048])):
            patch.setattr(blocking, "BLOCK_BYTES", tile_bytes)
            for name in "ROW_BYTES", "BLOCK_BYTES", "TILE_BYTES":
                patch.setattr(tiling, name, tile_bytes)
            patch.setattr(tiling, "WINDOWS_PER_TILE", 1)
        # With little scratch space, tiles become smaller than their windows.
        if scratch_bytes := data.draw(st.sampled_from([0, 0, 300, 2000, 8000])):
            patch.setattr(footprint, "SCRATCH_BYTES", scratch_bytes)
        check_each_kernel(plan, data.draw(inputs(plan)), parts)


@pytest.mark.parametrize(("reduction", "dtype"), [("max", "float32"), ("max", "float16"), ("avg", "float32")])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad"), [(2, 2, 0), (2, 1, 1), (3, 1, 1), (3, 2, 1), (3, 3, 0), (5, 1, 2)]
)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unrolled_windows_at_every_tail(reduction, dtype, kernel, stride, pad, rank, monkeypatch):
    for width in [*range(3, 19), 31, 32, 33, 63, 65, 67]:
        # Several blocks, as the last one leaves its edges to the general loop.
        monkeypatch.setattr(blocking, "BLOCK_BYTES", 40 * width * (1 + width % 3) ** 2)
        sizes = 4, (3, 17, 18, 6)[width % 4], width
        plan = make_plan(
            reduction, dtype, [fixed_axis(size, kernel, stride, pad) for size in sizes[-rank:]], outer=6 - rank
        )
        for style in "plain", "special":  # a NaN has a float32 maximum redone on other lanes
            assert NARROW in check_each_kernel(plan, make_input(plan, width, style), 1 + width % 2)


@pytest.mark.skipif(not (target.AVX512 or target.AVX2), reason="only x86 has a flag for NaN")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 1, 1), (3, 2, 1), (4, 3, 0)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_indices_in_a_vector_of_their_own_at_every_tail(dtype, kernel, stride, pad, rank):
    for width in 4, 7, 8, 9, 16, 17, 33, 67:
        axes = [fixed_axis(size, kernel, stride, pad) for size in (4, 7, width)[-rank:]]
        plan = make_plan("max", dtype, axes, 3, indexing=Indexing())
        for style in "ties", "special":
            assert CONTEST in check_each_kernel(plan, make_input(plan, width, style), 1 + width % 3)


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize(("kernel", "dilation"), [(2, 1), (3, 1), (5, 1), (3, 2), (3, 12)])
@pytest.mark.parametrize("channels", [None, 2])
def test_rows_of_stride_1_with_divisors_that_vary_at_the_edges(reduction, kernel, dilation, channels):
    cuts = []
    for size in 13, 16, 28, 41:
        axes = [fixed_axis(size, kernel, 1, kernel // 2 * dilation, dilation=dilation)] * 2
        plan = make_plan(reduction, "float32", axes, 9, channels, divisor=Divisor.REAL)
        cuts += cuts_among(check_each_kernel(plan, make_input(plan, size), 2))
    assert any(run.taps for cut in cuts for run in cut.runs) == target.SHIFTS_BY_LOADS


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize(("rows", "stride"), [(3, 1), (4, 1), (7, 1), (5, 2), (6, 2), (7, 2), (13, 4)])
@pytest.mark.parametrize("width", [3, 20, 45])
def test_tall_windows_that_share_their_rows(reduction, rows, stride, width):
    for height in 29, 30, 47, 64:
        axes = [fixed_axis(3, 2), fixed_axis(height, rows, stride, rows // 2), fixed_axis(width, 2, 1, 1)]
        plan = make_plan(reduction, "float32", axes[height % 2 :], 2, divisor=Divisor.REAL)
        assert NARROW in check_each_kernel(plan, make_input(plan, height), 1)


@pytest.mark.parametrize(("reduction", "indexing"), [("max", None), ("max", Indexing()), ("avg", None)])
@pytest.mark.parametrize("stride", [1, 2])
def test_short_rows_share_a_strip(reduction, indexing, stride):
    for height in 6, 7, 8, 40, 41:
        axes = [fixed_axis(height, 3, stride, 1), fixed_axis(2, 2, 2, 1)]
        plan = make_plan(reduction, "float32", axes, 5, indexing=indexing, divisor=Divisor.REAL)
        assert any(cut.rows > 1 for cut in cuts_among(check_each_kernel(plan, make_input(plan, height), 2)))


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize("taps", [7, 8, 11, 13])
def test_spare_lanes_take_more_taps(reduction, taps):
    plan = make_plan(reduction, "float32", [fixed_axis(5, 2), fixed_axis(70, taps, 6, 3, ceil=True)], 3)
    assert any(cut.folds for cut in cuts_among(check_each_kernel(plan, make_input(plan, taps), 2)))


TILED = {
    "several bands": ([fixed_axis(300, 21, 1, 10), fixed_axis(20, 7, 1, 3)], None),
    "several column tiles": ([fixed_axis(2, 2), fixed_axis(5000, 70, 3, 30)], None),
    "every doubling level": ([fixed_axis(1500, 255, 1, 127)], None),
    "dilated sweeps": ([fixed_axis(90, 9, 2, 5, dilation=3), fixed_axis(60, 6, 1, 2, dilation=4)], None),
    "swept depth": ([fixed_axis(30, 9, 1, 4), fixed_axis(12, 7, 1, 3), fixed_axis(9, 3, 2, 1)], None),
    "swept width": ([fixed_axis(6, 3, 2, 1), fixed_axis(50, 11, 1, 5)], 200),
    "a few channels": ([fixed_axis(9, 3), fixed_axis(900, 31, 2, 15)], 3),
    "long adaptive row": ([Axis.spread(9001, 5000)], None),
}


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize("name", TILED)
def test_seams_between_tiles(name, reduction):
    axes, channels = TILED[name]
    plan = make_plan(reduction, "float32", axes, 2, channels, divisor=Divisor.REAL)
    check_each_kernel(plan, make_input(plan), 3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8"])
def test_global_pooling_at_every_tail(dtype):
    for cells in [*range(1, 70), 127, 128, 129, 255, 256, 257, 321, 600]:
        plan = make_plan("max", dtype, [Axis.whole(cells)], outer=70)
        assert WIDE in check_each_kernel(plan, make_input(plan, cells), 2)


@pytest.mark.parametrize(
    ("reduction", "dtype"), [("max", "uint8"), ("max", "float16"), ("max", "float32"), ("avg", "float64")]
)
@pytest.mark.parametrize("planes", [1, 15, 16, 17, 70, 130])
@pytest.mark.parametrize("height", [4, 11])
def test_stacked_planes_at_every_tail(reduction, dtype, planes, height):
    axes = [fixed_axis(height, 7, 1, 3), fixed_axis(13, 9, 1, 2)]
    plan = make_plan(reduction, dtype, axes, planes, divisor=Divisor.REAL)
    assert STACKED in check_each_kernel(plan, make_input(plan, planes, "special"), 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad"), [(2, 2, 0), (3, 1, 1), (3, 2, 1), (5, 1, 2), (7, 1, 3), (1, 1, 0)]
)
@pytest.mark.parametrize("indexing", [None, Indexing()])
def test_a_single_nan_is_never_dropped(dtype, kernel, stride, pad, indexing):
    plan = make_plan("max", dtype, [fixed_axis(size, kernel, stride, pad) for size in (7, 18)], indexing=indexing)
    for cell in [*range(18), *range(18, 126, 17), 125]:
        x = make_input(plan)
        x.flat[cell] = np.nan
        check_each_kernel(plan, x, 1)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("padded_axis", [0, -1])
def test_shares_that_lie_wholly_on_the_padding(rank, padded_axis):
    axes = [fixed_axis(3, 2)] * rank
    axes[padded_axis] = fixed_axis(3, 2, 1, 6)
    plan = make_plan("avg", "float32", axes)
    check_each_kernel(plan, make_input(plan), 14)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_a_cell_affects_only_its_own_windows(poison):
    plan = make_plan("avg", "float32", [fixed_axis(100, 31, 1, 15)] * 2, divisor=Divisor.REAL)
    x = np.ones(plan.input_shape, np.float32)
    x[0, 40, 50] = poison
    untouched = np.ones(plan.output_shape, bool)
    untouched[0, 25:56, 35:66] = False
    np.testing.assert_array_equal(cpu.run(plan, x)[0] == 1, untouched)


@pytest.mark.parametrize("channels", [None, 3, 32])
@pytest.mark.parametrize(
    "axes", [[Axis.whole(700)] * 2, [Axis.whole(500)] * 2, [fixed_axis(9000, 8000), fixed_axis(20, 2)]]
)
def test_long_sums_stay_accurate(axes, channels):
    plan = make_plan("avg", "float32", axes, channels=channels)
    np.testing.assert_allclose(cpu.run(plan, np.full(plan.input_shape, 0.1, np.float32))[0], 0.1, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(all="ignore")
def test_every_16_bit_float_survives_and_rounds_to_even(dtype):
    def check(plan, expected):
        np.testing.assert_array_equal(oracle.plain(cpu.run(plan, x[None])[0][0]), oracle.plain(expected))

    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    for reduction in "max", "avg":
        check(make_plan(reduction, dtype, [Axis(x.size, x.size)]), x)
    sums = x[:-1].astype(np.float32) + x[1:].astype(np.float32)
    for divisor in 1, 2, 3, 6:
        check(make_plan("avg", dtype, [fixed_axis(x.size, 2)], divisor=divisor), (sums / divisor).astype(dtype))


@pytest.mark.parametrize("power", [0.5, 1.5, 3.0, 4.0, 5.0, 7.0, 7.3, -1.0, -2.0, -2.5])
@pytest.mark.parametrize(("dtype", "decades", "tolerance"), [("float64", 40, 1e-12), ("float32", 37, 2e-7)])
def test_powers_over_the_whole_range(power, dtype, decades, tolerance):
    limits = np.finfo(dtype)
    x = np.r_[
        np.logspace(-decades, decades, 300),
        -np.logspace(-3, 3, 9),
        0.0,
        np.inf,
        -np.inf,
        np.nan,
        limits.smallest_subnormal,
        limits.max / 2,
    ].astype(dtype)
    plan = make_plan("lp", dtype, [Axis(x.size, x.size)], norm=Norm(power, absolute=False, rescale=False))
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float64) ** power) ** (1 / power)
    np.testing.assert_allclose(cpu.run(plan, x[None])[0][0], expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("power", [np.inf, -np.inf])
def test_infinite_powers_pick_a_magnitude(dtype, power):
    axes = [fixed_axis(9, 2, 2, ceil=True), fixed_axis(40, 3, 2, ceil=True)]
    plan = make_plan("lp", dtype, axes, 3, norm=Norm(power, absolute=True, rescale=False))
    check_each_kernel(plan, make_input(plan, 1, "special"), 2)


def test_the_first_zero_wins_and_keeps_its_sign():
    plan = make_plan("max", "float32", [Axis.whole(3)], outer=2, indexing=Indexing())
    output, indices = cpu.run(plan, np.array([[-1, -0.0, 0.0], [0.0, -0.0, -1]], np.float32))
    assert (np.signbit(output).ravel().tolist(), indices.ravel().tolist()) == ([True, False], [1, 0])


@pytest.mark.parametrize("reduction", ["max", "avg"])
@pytest.mark.parametrize(("kernel", "dilation", "pad"), [(10**9 + 1, 1, 5 * 10**8), (3, 10**9, 10**9)])
def test_huge_windows_need_no_huge_memory(reduction, kernel, dilation, pad):
    plan = make_plan(reduction, "float32", [fixed_axis(4, kernel, 1, pad, dilation=dilation)] * 3)
    x = make_input(plan)
    check_each_kernel(plan, x, 1)  # this also loads the code, whose memory is not the job's
    plan.memo.clear()
    with memory.traced() as used:
        cpu.run(plan, x)
    assert used.peak < 1 << 20


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@QUICK
@given(data=st.data(), parts=st.integers(1, 3))
def test_unpooling_matches_the_oracle(dtype, data, parts):
    plan = data.draw(plans("unpool", dtype))
    x, positions, (output, guard) = make_input(plan), make_positions(plan), fenced(plan.output_shape, plan.dtype)
    for part in range(parts):
        cpu.fill(plan, x, output, positions, part, parts)
    oracle.assert_matches(plan, x, (output, None), positions)
    assert (guard == GUARD).all()


@pytest.mark.parametrize("position", [-1, 4, 2**62])
def test_unpooling_refuses_an_index_outside_its_plane(position):
    plan = make_plan("unpool", "float32", [Axis(2, 4)], outer=2, indexing=Indexing())
    with pytest.raises(PositionError, match=f"holds {position}, but only 0 to 3"):
        cpu.run(plan, np.ones((2, 2), np.float32), np.array([[0, position], [0, 1]]))


def test_run_takes_any_memory_and_byte_order():
    plan = make_plan("max", "float32", [fixed_axis(9, 3, 2)] * 2, outer=2)
    x = make_input(plan)
    for form in np.asfortranarray(x), x.astype(">f4"), np.repeat(x, 2, axis=2)[..., ::2], np.broadcast_to(x, x.shape):
        oracle.assert_matches(plan, x, cpu.run(plan, form))


def test_arrays_that_do_not_fit_the_plan_are_refused():
    plan = make_plan("max", "float32", [fixed_axis(8, 2, 2)], indexing=Indexing())
    x, output = make_input(plan), np.empty(4, np.float32)
    with pytest.raises(ValueError, match="shape"):
        cpu.run(plan, x[:, :4])
    with pytest.raises(ValueError, match="only for unpooling"):
        cpu.run(plan, x, np.zeros(1, np.int64))
    with pytest.raises(TypeError, match="int32"):
        cpu.run(plan, x.astype(np.int32))
    for indices in None, np.empty(3, np.int64), np.empty(4, np.int32), np.empty(8, np.int64)[::2]:
        with pytest.raises(ValueError, match="4 int64"):
            cpu.fill(plan, x, output, indices)


def test_an_empty_batch_gives_an_empty_output():
    plan = make_plan("max", "float32", [fixed_axis(4, 2, 2)], outer=0, indexing=Indexing())
    assert [array.shape for array in cpu.run(plan, make_input(plan))] == [(0, 2), (0, 2)]
