"""Hypothesis strategies for plans and their inputs, shared by the back ends' tests."""

import math

import numpy as np
from hypothesis import strategies as st

from poolserve.kernels.plan import Axis, Divisor, Indexing, Norm, Plan, Reduction

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = [*FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]


def make_plan(reduction, dtype, axes, outer=1, channels=None, **options):
    last = () if channels is None else (channels,)
    shapes = [(outer, *(getattr(axis, side) for axis in axes), *last) for side in ("size", "out")]
    return Plan(Reduction(reduction), np.dtype(dtype), *shapes, tuple(axes), channels is not None, **options)


def fixed_axis(size, kernel, stride=1, before=0, after=None, dilation=1, ceil=False):
    after = before if after is None else after
    room = size + before + after - dilation * (kernel - 1) - 1 + (stride - 1) * ceil
    return Axis(size, max(room // stride + 1, 1), kernel, stride, dilation, before, after)


@st.composite
def axes(draw, largest, adaptive=True):
    size = draw(st.integers(1, largest))
    style = draw(st.sampled_from(["small"] * 4 + ["any"] * 3 + ["whole"] + ["adaptive"] * adaptive))
    if style == "whole":
        return Axis.whole(size)
    if style == "adaptive":
        return Axis.spread(size, draw(st.integers(1, size + 3)))
    kernel = draw(st.integers(1, 3 if style == "small" else size + 2))
    stride = draw(st.integers(1, 2 if style == "small" else 9))
    dilation = 1 if style == "small" else draw(st.sampled_from([1, 1, 1, 2, 3, 5]))
    before, after = draw(st.integers(0, kernel)), draw(st.integers(0, kernel))
    return fixed_axis(size, kernel, stride, before, after, dilation, draw(st.booleans()))


@st.composite
def plans(draw, reduction, dtype, indices=False, largest=(150, 40, 9), most_planes=5, most_channels=40):
    """`largest` bounds the axes of plans with one, two and three of them."""
    rank = draw(st.integers(1, 3))
    pooled = [draw(axes(largest[rank - 1], adaptive=reduction in ("max", "avg"))) for _ in range(rank)]
    channels = None if indices or reduction == "unpool" else draw(st.none() | st.integers(1, most_channels))
    options = {}
    if reduction == "unpool":
        pooled = [Axis(axis.size, axis.size + draw(st.integers(1, 4))) for axis in pooled]
        options["indexing"] = Indexing(whole_tensor=draw(st.booleans()))
    elif indices:
        index_dtype = np.dtype(draw(st.sampled_from(["int64", "int32"])))
        options["indexing"] = Indexing(index_dtype, draw(st.booleans()), draw(st.booleans()))
    elif reduction == "max" and dtype == "float16":
        options["empty_maximum"] = draw(st.sampled_from([None, -65504.0]))
    elif reduction == "avg":
        options["divisor"] = draw(st.sampled_from([*Divisor, *Divisor, 1, 7, -3]))
        options["through_float16"] = dtype == "float32" and draw(st.integers(0, 5)) == 5
    elif reduction == "lp":
        options["norm"] = Norm(
            draw(st.sampled_from([1.0, 2.0, 3.0, 4.0, 5.0, 1.5])), draw(st.booleans()), draw(st.booleans())
        )
    return make_plan(reduction, dtype, pooled, draw(st.integers(1, most_planes)), channels, **options)


def make_input(plan, seed=0, style="plain"):
    """`ties` draws from a few values; `special` adds NaN of both signs, infinities, zeros and extremes."""
    rng, shape, dtype = np.random.default_rng(seed), plan.input_shape, plan.dtype
    if dtype.name in FLOATS:
        x = rng.standard_normal(shape).astype(dtype)
        large = 1e30 if dtype.itemsize > 2 and plan.reduction is not Reduction.LP else 1e3
        specials, low = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, large], -np.inf
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        x, specials = rng.integers(low, high, shape, dtype, endpoint=True), [low, high, high - 1]
    if plan.reduction is Reduction.LP and not plan.norm.absolute:
        # An odd power's sum that cancels is too ill-conditioned to compare after the root.
        x = abs(x) * (rng.choice([-1, 1]) if plan.norm.power % 2 else np.sign(x)).astype(dtype)
    if style == "ties" and plan.reduction is Reduction.MAX:
        return rng.choice(np.array([low, low, 0, -0.0 if dtype.name in FLOATS else 1], dtype), shape)
    if style == "special":
        chosen = rng.random(shape) < rng.choice([0.003, 0.05, 0.3])
        x[chosen] = rng.choice(np.array(specials, dtype), chosen.sum())
    return x


def make_gradient(plan, seed=0, special=False):
    rng = np.random.default_rng(seed)
    gradient = rng.standard_normal(plan.output_shape).astype(plan.dtype)
    gradient[(rng.random(gradient.shape) < 0.02) & special] = np.nan
    return gradient


def make_positions(plan, seed=0):
    plane = math.prod(axis.out for axis in plan.axes)
    return np.random.default_rng(seed).integers(
        0, plane * (plan.outer if plan.indexing.whole_tensor else 1), plan.input_shape
    )


def inputs(plan):
    return st.builds(make_input, st.just(plan), st.integers(0, 2**16), st.sampled_from(["plain", "special", "ties"]))
