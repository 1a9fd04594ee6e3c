"""A way in which another implementation may have computed a layer, and its result."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from poolserve.kernels import cpu
from poolserve.kernels.dtypes import DTYPES, float_limits, is_float
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Axis, Divisor, Indexing, Norm, Plan, Reduction, Shape
from poolserve.schemas.operator.geometry import Windows, ceil_div, cells

NARROW = {name: DTYPES[name] for name in ("float16", "bfloat16", "float32")}
MOST_SUMMED_TAPS = 4096
MOST_PADDED_AT_ONCE = 1 << 19  # cells, unless one plane has more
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
    nan_result: float | None = None  # what is written in place of a result of NaN
    clamps: bool = False  # -inf to the lowest finite value
    written: str | None = None  # the layout of its output, if that is another

    def changed(self, **fields: Any) -> "LayerVariant":
        """As `dataclasses.replace`, which would take a quarter of a search's time."""
        new = object.__new__(LayerVariant)
        own = vars(self)
        vars(new).update({name: own[name] for name in FIELDS}, **fields)
        return new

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

    @cached_property
    def taps(self) -> int:
        """The most terms that one window's sum can have."""
        if self.fill or (self.norm and self.norm.rescale):
            return math.prod(max(axis.most_taps, min(axis.kernel, 2 * axis.size + 8)) for axis in self.axes)
        return math.prod(axis.most_taps for axis in self.axes)

    @property
    def narrow_result(self) -> str | None:
        """The narrow dtype to which its result is rounded, if there is one."""
        if self.narrow and self.narrow[1] != "input":
            return self.narrow[0]
        return None

    def plan(self, x: Array, axes: tuple[Axis, ...], indexing: Indexing | None = None) -> Plan:
        divisor = math.prod(axis.kernel for axis in axes) if self.divisor is None else self.divisor
        shape = self.around(x.shape, [axis.out for axis in axes])
        make = _small_plan if x.size + math.prod(shape) < _MOST_CACHED_CELLS else Plan
        return make(self.reduction, x.dtype, x.shape, shape, axes, self.channels_last, divisor, indexing, self.norm)


FIELDS = tuple(LayerVariant.__annotations__)

# A plan keeps its prepared kernel, and preparing takes far longer than pooling a few cells.
_small_plan = lru_cache(1024)(Plan)


@lru_cache(4096)
def _lowered(window: Windows, size: int) -> Axis:
    return window.lower(size)


def evaluate(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Pool all of the input or a part, which `axes` describe. A narrow result is left unrounded."""
    y = _pooled(variant, x, axes)
    if variant.nan_result is not None:
        y[y != y] = variant.nan_result
    if variant.clamps:
        y[y == -np.inf] = float_limits(NARROW[variant.narrow[0]] if variant.narrow else y.dtype).min
    return y


def _pooled(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    if variant.nan == "uncounted":
        counting = variant.changed(nan=None, narrow=None, divisor=Divisor.REAL)
        counted = _pooled(counting, (x == x).astype(x.dtype), axes)
        return _pooled(variant.changed(nan="zero"), x, axes) / counted
    x = as_seen(variant, x)
    if not variant.fill:
        return _reduced(variant, x, axes)
    group = max(MOST_PADDED_AT_ONCE // padded_plane_cells(variant, x.shape, axes, variant.fills_overhang), 1)
    planes = x.reshape(-1, *x.shape[variant.start :])
    flat = variant.changed(input_shape=planes.shape, start=1)
    results = [_reduced(flat, *padded(flat, planes[at : at + group], axes)) for at in range(0, len(planes), group)]
    return np.concatenate(results).reshape(variant.around(x.shape, [axis.out for axis in axes]))


def _reduced(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    if variant.narrow and variant.narrow[1] == "sum":
        return _summed_narrowly(variant, x, axes)
    y = cpu.run(variant.plan(x, axes), x)[0]
    return _negated(y) if variant.negates else y


def as_seen(variant: LayerVariant, x: Array) -> Array:
    """Return the cells that the variant reduces. They are negated for a minimum, which is then their maximum."""
    if variant.sums and not is_float(x.dtype):
        x = x.astype(np.promote_types(x.dtype, np.float32))
    if variant.narrow and variant.narrow[1] != "output":
        x = rounded(x, variant.narrow[0])
    if variant.negates:
        x = _negated(x)
    if variant.nan:
        x = np.where(x == x, x, x.dtype.type(-np.inf if variant.nan == "dropped" else 0))
    return x


def rounded(x: Array, name: str) -> Array:
    return x.astype(NARROW[name]).astype(np.result_type(x.dtype, np.float32))


def _negated(x: Array) -> Array:
    return -x if is_float(x.dtype) else ~x


def _fill_widths(axes: tuple[Axis, ...], overhang: bool) -> list[tuple[int, int]]:
    """Return how many cells of padding the windows reach, before and after each axis."""
    widths = []
    for axis in axes:
        reach = max((axis.out - 1) * axis.stride + axis.extent - axis.pad_before - axis.size, 0)
        widths.append((axis.pad_before, reach if overhang else min(axis.pad_after, reach)))
    return widths


def padded_plane_cells(variant: LayerVariant, shape: Shape, axes: tuple[Axis, ...], overhang: bool) -> int:
    """Return the cells of one plane with its padding written out, and with any channels that come last."""
    sizes = [axis.size + sum(widths) for axis, widths in zip(axes, _fill_widths(axes, overhang), strict=True)]
    return math.prod(sizes) * math.prod(shape[variant.stop :])


def padded(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> tuple[Array, tuple[Axis, ...]]:
    """Write out the variant's fill around what `as_seen` gave. The axes that are returned have no padding left."""
    widths = [(0, 0)] * x.ndim
    widths[variant.start : variant.stop] = _fill_widths(axes, variant.fills_overhang)
    if variant.fill == "constant" and variant.negates:
        x = np.pad(x, widths, constant_values=_negated(np.zeros((), x.dtype)))
    else:
        x = np.pad(x, widths, variant.fill or "constant")
    sizes = x.shape[variant.start : variant.stop]
    return x, tuple(replace(axis, size=size, pad_before=0, pad_after=0) for axis, size in zip(axes, sizes, strict=True))


def _tap_slices(axis: Axis) -> list[tuple[slice, slice]]:
    """For each tap that ever lies on the input, return the windows in which it does, and its cells there."""
    slices = []
    for tap in range(axis.kernel):
        offset = tap * axis.dilation - axis.pad_before
        first = max(ceil_div(-offset, axis.stride), 0)
        stop = min(ceil_div(axis.size - offset, axis.stride), axis.out)
        if first < stop:
            on_input = slice(first * axis.stride + offset, (stop - 1) * axis.stride + offset + 1, axis.stride)
            slices.append((slice(first, stop), on_input))
    return slices


def _summed_narrowly(variant: LayerVariant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Average tap by tap in row-major order, with each partial sum rounded. Padding adds nothing, so it is skipped."""
    assert variant.narrow
    narrow = x.astype(NARROW[variant.narrow[0]])
    outer = (slice(None),) * variant.start
    total: Array = np.zeros(variant.around(x.shape, [axis.out for axis in axes]), narrow.dtype)
    if total.size == 1:  # as nearly every candidate is first tried
        taps = [cells(axis, 0) for axis in axes]
        if all(taps):
            window = narrow[(*outer, *(slice(each.start, each.stop, each.step) for each in taps))]
            total[...] = window.cumsum(dtype=total.dtype)[-1]
    else:
        for tap in itertools.product(*map(_tap_slices, axes)):
            outputs, inputs = zip(*tap, strict=True)
            total[(*outer, *outputs)] += narrow[(*outer, *inputs)]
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
