"""Make some pooling easier: afterwards its windows need no padding, or lie side by side, or are small.

Each rewrite returns the steps that it needs, and the pooling that is left to do.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from poolserve.core.layers.canonical import IDENTITY, declared_after
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.translation.spec import WHOLE, PooledAxis, PoolingSpec, constant_weight
from poolserve.schemas.messages.steps import EDGE, AdaptiveWindows, PadStep, SamePadding, SlidingWindows, TakeStep
from poolserve.schemas.operator.geometry import Rounding, Sliding, WindowLimit
from poolserve.schemas.operator.parameters import json_number

Pad = tuple[int, int] | SamePadding

_NO_PAD = (0, 0)
_LONGEST_PAD = 4096  # or the axis's size. A longer one is cut down to the taps that matter, at the given size only.
_MOST_STAGES = 32


class Rewrite(NamedTuple):
    """Pooling as a pad, then any takes, then simpler pooling, and then a multiplication."""

    pad: PadStep
    takes: tuple[TakeStep, ...]
    rest: PoolingSpec
    factor: Fraction = Fraction(1)


def pad_counted_cells(spec: PoolingSpec) -> Rewrite:
    """Turn the padding that an average counts into real cells, so that only real cells are left to count.

    Under ceil, a kernel of 3 with stride 2 and a counted pad of 1 reaches 2 cells past an axis of 6. After a pad of
    (1, 1), what is left is an average of real cells whose last window hangs over by 1.
    """
    pads: dict[int, Pad] = {}
    axes = {}
    for dim, axis in spec.pooled.items():
        window = axis.canonical
        if axis.divisor is not Divisor.PADDED:
            continue
        if axis.is_whole or not isinstance(window, Sliding):
            continue  # its weight is a constant, which needs no padding
        after = min(declared_after(axis.window, axis.lowered), window.after)
        pads[dim] = (window.before, after)
        sizes = tuple(window.before + size + after for size in axis.sizes)
        axes[dim] = PooledAxis(window._replace(before=0, after=window.after - after), sizes, Divisor.REAL)
    return Rewrite(_pad_step(spec, pads), (), spec.with_axes(axes))


def pad_all_cells(spec: PoolingSpec) -> Rewrite | None:
    """Turn all padding into real cells, and leave a plain maximum or sum. The weights must be constant.

    An average of 3 cells with a counted pad of (1, 1) becomes that pad, a sum of 3 with no pad, and a factor of 1/3.
    """
    if not spec.has_constant_weight:
        return None
    pads: dict[int, Pad] = {}
    axes = {}
    for dim, axis in spec.pooled.items():
        window = axis.canonical
        if not isinstance(window, Sliding):
            axes[dim] = axis.without_divisor()
            continue
        if not axis.varies:
            window = _without_idle_taps(window, axis.lowered.out)
        sizes = tuple(window.padded_size(size) for size in axis.sizes)
        if axis.varies and sizes[0] - axis.size > max(_LONGEST_PAD, axis.size):
            return None
        pads[dim] = _pad_of(window)
        axes[dim] = PooledAxis(Sliding(window.kernel, window.stride, window.dilation), sizes)
    factor = Fraction(1, constant_weight(spec.pooled.values()))
    return Rewrite(_pad_step(spec, pads), (), spec.with_axes(axes), factor)


def _pad_of(window: Sliding) -> Pad:
    if window.rounding is Rounding.SAME_LOWER:
        return SamePadding(extent=window.extent, stride=window.stride, odd_cell="first")
    if window.rounding is Rounding.SAME_UPPER:
        return SamePadding(extent=window.extent, stride=window.stride, odd_cell="last")
    return window.before, window.after


def _without_idle_taps(window: Sliding, count: int) -> Sliding:
    """Drop the taps that lie on the padding in each of `count` windows.

    Two windows of 101 taps, with stride 1 and a pad of (50, 50), become windows of 3 taps with a pad of (1, 1).
    """
    travel = (count - 1) * window.stride
    leading = max(window.before - travel, 0) // window.dilation
    trailing = max(window.after - travel, 0) // window.dilation
    if leading + trailing >= window.kernel:
        return window
    return window._replace(
        kernel=window.kernel - leading - trailing,
        before=window.before - leading * window.dilation,
        after=window.after - trailing * window.dilation,
    )


def _pad_step(spec: PoolingSpec, pads: dict[int, Pad]) -> PadStep:
    """Return the step that adds these pads to the spec's axes, with cells that change no window's result."""
    all_pads = [pads.get(dim, _NO_PAD) for dim in range(len(spec.axes))]
    if not spec.repeats_cells:
        value = json_number(spec.fill) if isinstance(spec.fill, float) else spec.fill
        return PadStep(pad=all_pads, value=value)
    dilations = [1] * len(spec.axes)
    for dim, axis in spec.pooled.items():
        if isinstance(axis.canonical, Sliding) and all_pads[dim] != _NO_PAD:
            dilations[dim] = axis.canonical.dilation
    if max(dilations) == 1:
        return PadStep(pad=all_pads, value=EDGE)
    return PadStep(pad=all_pads, value=EDGE, dilations=dilations)


def gather_windows(spec: PoolingSpec) -> Rewrite | None:
    """Pad, and then put each window's cells side by side, so that the windows tile.

    For a kernel of 3 with stride 2, the cells `a b c d e` become `a b c c d e`, for a kernel of 3 with stride 3.
    """
    padded = pad_all_cells(spec)
    if not padded:
        return None
    unpadded = padded.rest
    pads = dict(enumerate(padded.pad.pad))
    takes = []
    axes = {}
    for dim, axis in unpadded.pooled.items():
        if _already_tiles(axis, needs_indices=unpadded.indexing is not None):
            continue
        window = axis.canonical
        if isinstance(window, Sliding):
            sliding = SlidingWindows(kernel=window.kernel, stride=window.stride, dilation=window.dilation)
            take = TakeStep(take=dim, of=sliding, length=window.kernel)
        elif axis.varies:
            return None  # the longest adaptive window, and so the kernel, would depend on the size
        else:
            if axis.has_short_windows and not unpadded.repeats_cells:
                pads[dim] = (0, 1)  # the cell that fills them up
            adaptive = AdaptiveWindows(size=axis.size, windows=axis.lowered.out)
            take = TakeStep(take=dim, of=adaptive, length=axis.longest_window, repeats=unpadded.repeats_cells)
        takes.append(take)
        sizes = tuple(count * take.length for count in axis.after_pooling().sizes)
        axes[dim] = PooledAxis(Sliding(take.length, stride=take.length), sizes)
    return Rewrite(_pad_step(unpadded, pads), tuple(takes), unpadded.with_axes(axes), padded.factor)


def _already_tiles(axis: PooledAxis, needs_indices: bool) -> bool:
    """Return whether an axis needs no gathering."""
    if axis.is_idle:
        return True
    if not axis.is_tiling:
        return False
    if axis.varies:
        return not needs_indices  # cells left over at the end do no harm, except to the search for indices
    return axis.canonical == WHOLE or axis.lowered.out * axis.lowered.kernel == axis.size


class Stages(NamedTuple):
    specs: list[PoolingSpec]  # each pools the output of the one before
    skips: list[int]  # at the end, every n-th output is kept along each axis


def split_into_stages(spec: PoolingSpec, limit: WindowLimit) -> Stages | None:
    """Split a plain maximum or sum with no padding into several, whose kernels and strides are within the limit."""
    chains = {}
    skips = [1] * len(spec.axes)
    for dim, axis in spec.pooled.items():
        window = Sliding(axis.size, stride=axis.size) if axis.is_whole else axis.canonical
        if not isinstance(window, Sliding) or window.dilation > 1:
            return None
        chains[dim], skips[dim] = _split_window(window, limit, may_overlap=spec.reduction is Reduction.MAX)

    specs = []
    sizes = {dim: axis.sizes for dim, axis in spec.pooled.items()}
    for depth in range(max(map(len, chains.values()))):
        axes = {}
        for dim, chain in chains.items():
            axes[dim] = PooledAxis(chain[depth] if depth < len(chain) else IDENTITY, sizes[dim])
            sizes[dim] = axes[dim].after_pooling().sizes
        specs.append(spec.with_axes(axes))
    return Stages(specs, skips)


def _split_window(window: Sliding, limit: WindowLimit, may_overlap: bool) -> tuple[list[Sliding], int]:
    """Return a chain of small windows, and n such that every n-th of its outputs is that of the large window.

    Kernel `a` with stride `s`, and then kernel `b` with stride `t`, is kernel `a + (b - 1) * s` with stride `s * t`.
    A sum must see each cell once, so its first windows tile: under a limit of 7, a sum of 12 with stride 12 becomes 6,
    then 2. Those of a maximum may overlap: a maximum of 13 with stride 1 becomes 7, then 7.
    """
    kernel = window.kernel
    stride = window.stride
    chain: list[Sliding] = []
    while not limit.allows(kernel, stride) and len(chain) < _MOST_STAGES:
        tile = _largest_divisor(math.gcd(kernel, stride), limit.largest_tile)
        if tile > 1:
            chain.append(Sliding(tile, stride=tile))
            kernel //= tile
            stride //= tile
        elif may_overlap and kernel > limit.kernel:
            chain.append(Sliding(limit.kernel))
            kernel -= limit.kernel - 1
        else:
            break
    last_stride = stride
    if limit.stride is not None:
        last_stride = _largest_divisor(stride, min(limit.stride, kernel))
    chain.append(Sliding(kernel, last_stride))
    return chain, stride // last_stride


def _largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(limit, 0, -1) if number % divisor == 0)
