"""The kernels against the oracle. test_cuda.py runs this on the simulator; to use a GPU, name this file to pytest."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poolserve.kernels.cuda import passes, runtime, schedule
from poolserve.kernels.cuda.geometry import Divider, divide
from poolserve.kernels.plan import Axis, Divisor, Indexing, Norm, PositionError
from tests.support import oracle
from tests.support.strategies import (
    DTYPES,
    FLOATS,
    fixed_axis,
    inputs,
    make_gradient,
    make_input,
    make_plan,
    make_positions,
    plans,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # simulated kernels meet NaN in NumPy

KINDS = [
    *((reduction, dtype, False) for reduction in ("avg", "lp") for dtype in FLOATS),
    *(("max", dtype, indices) for dtype in DTYPES for indices in (False, True)),
    *(("unpool", dtype, False) for dtype in ("int8", *FLOATS)),
]
# Between them they take every route: unrolled, looped, separable and shared, with lanes as planes and as channels.
WINDOWS = {
    "small": [fixed_axis(5, 3, 2, 1), fixed_axis(7, 3, 1, 1)],
    "small and partly empty": [fixed_axis(3, 2, 1, 2), fixed_axis(4, 2, 2, 3), fixed_axis(3, 3, 2, 3)],
    "dilated": [fixed_axis(6, 2, 1, 1, dilation=3), fixed_axis(9, 4, 2, 2, dilation=2, ceil=True)],
    "separable": [fixed_axis(9, 7, 2, 3), fixed_axis(8, 7, 3, 7)],
    "separable in 3-D": [fixed_axis(5, 5, 2, 2), Axis(2, 2), Axis.spread(25, 2)],
    "shared": [fixed_axis(90, 40, 30, 41, dilation=2)],
    "global": [Axis.whole(7), Axis.whole(7)],
    "huge kernel": [fixed_axis(4, 10**9, 1, 10**9 // 2)] * 3,
}
OPTIONS = {
    "max": {"reduction": "max", "empty_maximum": -65504.0},
    "indices": {"reduction": "max", "indexing": Indexing(np.dtype("int32"), whole_tensor=True, column_major=True)},
    "avg": {"reduction": "avg"},
    "real avg": {"reduction": "avg", "divisor": Divisor.REAL},
    "overridden avg": {"reduction": "avg", "divisor": -3},
    "norm": {"reduction": "lp", "norm": Norm(3.0, absolute=True, rescale=True)},
}


@pytest.fixture(scope="module")
def worker():
    return runtime.Worker(budget=2**34)


def run(worker, plan, x, positions=None, parts=1):
    output = np.full(plan.output_shape, 77, plan.dtype)
    indices = None if plan.index_dtype is None else np.full(plan.output_shape, 77, plan.index_dtype)
    for part in range(parts):
        worker.fill(plan, x, output, indices if positions is None else positions, part, parts)
    return output, indices


@pytest.mark.parametrize(("reduction", "dtype", "indices"), KINDS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_matches_the_oracle(worker, reduction, dtype, indices, data):
    plan = data.draw(plans(reduction, dtype, indices, largest=(80, 12, 5), most_channels=8))
    x, parts = data.draw(inputs(plan)), data.draw(st.integers(1, runtime.most_parts(plan)))
    positions = make_positions(plan) if reduction == "unpool" else None
    oracle.assert_matches(plan, x, run(worker, plan, x, positions, parts), positions)


def check_gradient(worker, plan, x, parts=1):
    """For unpooling, `x` is the indices."""
    grad, result = make_gradient(plan, parts, special=parts > 1), np.full(plan.input_shape, 77, plan.dtype)
    for part in range(parts):
        worker.fill(replace(plan, backward=True), grad, result, x, part, parts)
    oracle.expect_gradient(plan, x, grad)(result)


@pytest.mark.parametrize("reduction", ["max", "avg", "lp", "unpool"])
@pytest.mark.parametrize("dtype", FLOATS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_gradients_match_the_oracle(worker, reduction, dtype, data):
    plan = data.draw(plans(reduction, dtype, largest=(80, 12, 5), most_channels=8))
    x = make_positions(plan) if reduction == "unpool" else data.draw(inputs(plan))
    check_gradient(worker, plan, x, data.draw(st.integers(1, runtime.most_parts(plan))))


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kind", OPTIONS)
def test_the_gradient_of_every_route(worker, kind, window):
    plan = make_plan(dtype="float32", axes=WINDOWS[window], outer=2, **OPTIONS[kind])
    check_gradient(worker, plan, make_input(plan, 1, "ties"))


@pytest.mark.parametrize("style", ["special", "ties"])
@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kind", OPTIONS)
def test_every_route(worker, kind, window, style):
    for outer, channels in [(5, None)] + [(1, 3), (2, 4)] * (kind != "indices"):
        plan = make_plan(dtype="float32", axes=WINDOWS[window], outer=outer, channels=channels, **OPTIONS[kind])
        x = make_input(plan, outer, style)
        oracle.assert_matches(plan, x, run(worker, plan, x))


@pytest.mark.parametrize("power", [np.inf, -np.inf])
@pytest.mark.parametrize("style", ["plain", "special"])
@pytest.mark.parametrize("axes", [WINDOWS["small"], [fixed_axis(9, 7, 2, 3)] * 2, [fixed_axis(50, 40, 30, 38)]])
def test_infinite_norms(worker, axes, style, power):
    plan = make_plan("lp", "float16", axes, 2, 4, norm=Norm(power, absolute=True, rescale=False))
    x = make_input(plan, 1, style)
    oracle.assert_matches(plan, x, run(worker, plan, x))
    check_gradient(worker, plan, x)


@pytest.mark.parametrize(("outer", "channels"), [(37, None), (11, 4)])
def test_a_thread_goes_on_to_further_planes(worker, monkeypatch, outer, channels):
    monkeypatch.setattr(schedule, "FULL_GPU", 8)
    plan = make_plan("max", "int16", WINDOWS["small"], outer, channels)
    assert runtime.schedule_for(plan, outer).launches[0].threads < plan.output_size / 16
    oracle.assert_matches(plan, x := make_input(plan), run(worker, plan, x))


def test_a_long_sum_keeps_its_precision(worker):
    plan = make_plan("avg", "float32", [Axis.whole(20_000)])
    assert len(passes.choose_passes(plan, 1)) > 2
    oracle.assert_matches(plan, x := np.full(plan.input_shape, 0.1, np.float32), run(worker, plan, x))


def test_tensors_larger_than_the_staging_buffer(worker, monkeypatch):
    monkeypatch.setattr(runtime, "STAGING_BYTES", 64)
    plan = make_plan("max", "float16", WINDOWS["small"], 3, indexing=Indexing(np.dtype("int32")))
    oracle.assert_matches(plan, x := make_input(plan), run(worker, plan, x))


def test_offsets_and_indices_past_32_bits(worker):
    """Only the corners of the 4 GiB plane are read, so only they are ever touched."""
    side = 2**16 + 8
    plan = make_plan(
        "max", "uint8", [fixed_axis(side, 1, side - 1), fixed_axis(side, 2, side - 2)], indexing=Indexing()
    )
    job, corners = runtime.schedule_for(plan, 1), [0, side - 2, side * (side - 1), side * side - 2]
    worker.reserve(job.nbytes)
    for value, corner in enumerate(corners, 1):
        worker.upload(np.array([0, value], np.uint8), schedule.Region(job.x.offset + corner, 2, plan.dtype))
    runtime.enqueue(job, worker.buffer, worker.stream)
    worker.download(job.output, output := np.empty(4, np.uint8))
    worker.download(job.other, indices := np.empty(4, np.int64))
    assert output.tolist() == [1, 2, 3, 4]
    assert indices.tolist() == [corner + 1 for corner in corners]


@given(st.integers(0, 2**63 - 1), st.integers(1, 2**62), st.integers(0, 62))
def test_division_by_multiplication_is_exact(number, divisor, shift):
    divisor = max(divisor >> shift, 1)
    for near in number, number // divisor * divisor, max(number // divisor * divisor - 1, 0):
        assert divide(near, Divider.by(divisor)) == divmod(near, divisor)


@pytest.mark.parametrize("position", [-1, 4, 2**62])
def test_unpooling_refuses_an_index_outside_the_output(worker, position):
    plan = make_plan("unpool", "float32", [Axis(2, 4)], 2, indexing=Indexing())
    with pytest.raises(PositionError, match=f"holds {position}, but only 0 to 3"):
        run(worker, plan, make_input(plan), np.array([[0, 3], [position, 1]]))


def test_buffers_are_reused_within_the_budget():
    worker, small, large = runtime.Worker(4096), *(make_plan("max", "int8", [Axis(n, n)]) for n in (100, 3000))
    run(worker, small, x := make_input(small))
    buffer = worker.buffer
    with pytest.raises(MemoryError, match="may use 4096"):
        run(worker, large, make_input(large))
    oracle.assert_matches(small, x, run(worker, small, x))
    assert worker.buffer is buffer
