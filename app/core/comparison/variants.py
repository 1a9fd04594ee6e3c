"""A way in which another implementation may have computed a layer, and its result."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from poolserve.kernels import cpu
from poolserve.kernels.dtypes import DTYPES, float_limits, is_float
from poolserve.kernels.plan import Array, Axis, Divisor, Indexing, Norm, Plan, Reduction, Shape
from poolserve.schemas.operator.geometry import Windows, ceil_div

NARROW = {name: DTYPES[name] for name in ("float16", "bfloat16")}
MOST_SUMMED_TAPS = 4096
_MOST_CACHED_CELLS = 4096

Fill = Literal["constant", "edge", "reflect"]  # as NumPy names them
Stage = Literal["input", "output", "all", "sum"]


@dataclass(frozen=True)
class LayerVariant:
    windows: tuple[Windows, ...]
    input_shape: Shape
    start: int  # the first pooled axis
    reduction: Reduction
    divisor: Divisor | int | None  # None counts every tap, also past the padding
    norm: Norm | None = None
    negates: bool = False  # which makes a maximum the minimum
    fill: Fill | None = None  # what takes part in place of the padding
    fills_overhang: bool = False
    narrow: tuple[str, Stage] | None = None
    nan: Literal["dropped", "zero", "uncounted"] | None = None
    clamps: bool = False  # -inf to the lowest finite value
    written: str | None = None  # the layout of its output, if that is another

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(_lowered, self.windows, self.input_shape[self.start :]))

    @property
    def stop(self) -> int:
        return self.start + len(self.windows)

    @property
    def channels_last(self) -> bool:
        return self.stop < len(self.input_shape)

    @cached_property
    def output_shape(self) -> Shape:
        return self.around(self.input_shape, [axis.out for axis in self.axes])

    def around(self, shape: Shape, sizes: list[int]) -> Shape:
        return (*shape[: self.start], *sizes, *shape[self.stop :])

    @property
    def sums(self) -> bool:
        return self.reduction in (Reduction.AVG, Reduction.LP)

    def plan(self, x: Array, axes: tuple[Axis, ...], indexing: Indexing | None = None) -> Plan:
        divisor = math.prod(axis.kernel for axis in axes) if self.divisor is None else self.divisor
        shape = self.around(x.shape, [axis.out for axis in axes])
        make = _small_plan if x.size + math.prod(shape) < _MOST_CACHED_CELLS else Plan
        return make(self.reduction, x.dtype, x.shape, shape, axes, self.channels_last, divisor, indexing, self.norm)


# A plan keeps its prepared kernel, and preparing takes far longer than pooling a few cells.
_small_plan = lru_cache(1024)(Plan)


@lru_cache(4096)
def _lowered(window: Windows, size: int) -> Axis:
    return window.lower(size)


def evaluate(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """On all of the input or on a part, which `axes` describe. A narrow result is left unrounded."""
    if variant.sums and not is_float(x.dtype):
        x = x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)
    if variant.narrow and variant.narrow[1] != "output":
        x = rounded(x, variant.narrow[0])
    if variant.nan == "uncounted":
        plain = replace(variant, nan=None, narrow=None)
        counted = evaluate(replace(plain, divisor=Divisor.REAL), (x == x).astype(x.dtype), axes)
        return evaluate(plain, np.where(x == x, x, 0), axes) / counted
    if variant.nan:
        x = np.where(x == x, x, x.dtype.type(-np.inf if variant.nan == "dropped" else 0))
    if variant.fill:
        x, axes = _padded(variant, x, axes, variant.fill, variant.fills_overhang)
    if variant.narrow and variant.narrow[1] == "sum":
        return _summed_narrowly(variant, x, axes)
    if variant.negates:
        return _negated(cpu.run(variant.plan(x, axes), _negated(x))[0])
    y = cpu.run(variant.plan(x, axes), x)[0]
    if not variant.clamps:
        return y
    lowest = float_limits(NARROW[variant.narrow[0]] if variant.narrow else y.dtype).min
    return np.where(y == -np.inf, y.dtype.type(lowest), y)


def rounded(x: Array, name: str) -> Array:
    return x.astype(NARROW[name]).astype(np.result_type(x.dtype, np.float32))


def _negated(x: Array) -> Array:
    return -x if is_float(x.dtype) else ~x


def _padded(
    variant: LayerVariant, x: Array, axes: tuple[Axis, ...], fill: Fill, overhang: bool
) -> tuple[Array, tuple[Axis, ...]]:
    reaches = [max((axis.out - 1) * axis.stride + axis.extent - axis.pad_before - axis.size, 0) for axis in axes]
    pads = [
        (axis.pad_before, reach if overhang else min(axis.pad_after, reach))
        for axis, reach in zip(axes, reaches, strict=True)
    ]
    x = np.pad(x, [(0, 0)] * variant.start + pads + [(0, 0)] * (x.ndim - variant.stop), fill)
    sizes = x.shape[variant.start : variant.stop]
    return x, tuple(replace(axis, size=size, pad_before=0, pad_after=0) for axis, size in zip(axes, sizes, strict=True))


def _summed_narrowly(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Tap by tap in row-major order, with each partial sum rounded."""
    assert variant.narrow
    cells, _ = _padded(variant, x, axes, "constant", overhang=True)
    dims = tuple(range(variant.start, variant.stop))
    windows: Any = sliding_window_view(cells.astype(NARROW[variant.narrow[0]]), [axis.extent for axis in axes], dims)
    starts = [slice(0, axis.out * axis.stride, axis.stride) for axis in axes]
    taps = [slice(None, None, axis.dilation) for axis in axes]
    windows = windows[(*[slice(None)] * variant.start, *starts, ..., *taps)]
    total: Array = np.zeros(windows.shape[: x.ndim], windows.dtype)
    if total.size == 1:  # as nearly every candidate is first tried
        total[...] = windows.cumsum(dtype=total.dtype)[-1]
    else:
        for tap in np.ndindex(windows.shape[x.ndim :]):
            total += windows[(..., *tap)]
    total = total.astype(np.float32)
    divisor = variant.plan(x, axes).divisor
    if isinstance(divisor, int):
        return total / divisor
    for at, axis in enumerate(axes):
        total /= np.maximum(axis.counted(divisor), 1).reshape(-1, *[1] * (x.ndim - variant.start - at - 1))
    return total


def cropped(
    variant: LayerVariant, cell: Shape, side: int
) -> tuple[tuple[slice, ...], tuple[slice, ...], tuple[Axis, ...]]:
    """A few outputs of one plane around `cell`: their part of the input and of the output, and axes for those parts."""
    inputs = [slice(at, at + 1) for at in cell]
    outputs, axes = inputs.copy(), []
    for dim, axis in enumerate(variant.axes, variant.start):
        inputs[dim], outputs[dim], part = _part_of(axis, cell[dim], side, variant.fill == "reflect")
        axes.append(part)
    return tuple(inputs), tuple(outputs), tuple(axes)


def _part_of(axis: Axis, at: int, side: int, mirrors: bool) -> tuple[slice, slice, Axis]:
    if axis.adaptive:
        low, high = at * axis.size // axis.out, ceil_div((at + 1) * axis.size, axis.out)
        return slice(low, high), slice(at, at + 1), Axis.whole(high - low)
    side += mirrors * (1 + axis.extent // axis.stride)  # an edge needs cells to mirror
    first = min(max(at - side // 2, 0), max(axis.out - side, 0))
    out, start = min(side, axis.out), first * axis.stride - axis.pad_before
    end = start + (out - 1) * axis.stride + axis.extent
    low, high = max(start, 0), min(end, axis.size)
    if high - low <= axis.extent * mirrors:
        return slice(None), slice(None), axis
    # What no window of the part shows is left out, so that more parts share a prepared kernel.
    after, stride = min(axis.pad_after, end - high), axis.stride if out > 1 else 1
    part = Axis(high - low, out, axis.kernel, stride, axis.dilation, low - start, after)
    return slice(low, high), slice(first, first + out), part
