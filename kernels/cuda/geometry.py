"""From a thread's number to its window, in 64 bits. Where windows lie comes from the plan's own functions."""

from collections import namedtuple
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numba.cuda.extending import register_jitable

from poolserve.kernels.cuda.primitives import high_product
from poolserve.kernels.plan import Axis, Shape, real_taps, taps_before

register_jitable(taps_before)
register_jitable(real_taps)


class Divider(NamedTuple):
    """Divides any number below 2**63 exactly, by a multiplication: a GPU has no instruction to divide."""

    value: int
    magic: np.uint64
    shift: int

    @classmethod
    def by(cls, value: int) -> "Divider":
        bits = (value - 1).bit_length()
        return cls(value, np.uint64(-(-(2 ** (63 + bits)) // value)), bits - 1)


@register_jitable
def divide(number: int, divider: Divider) -> tuple[int, int]:
    if divider.value == 1:
        return number, 0
    quotient = high_product(np.uint64(number), divider.magic) >> divider.shift
    return quotient, number - quotient * divider.value


class Numbering(NamedTuple):
    """An `Indexing`, with the sizes of the input's planes."""

    plane: Divider
    layer: Divider
    row: Divider
    depth: int
    height: int
    whole_tensor: bool
    column_major: bool


@register_jitable
def index_of(offset: int, numbering: Numbering) -> int:
    _, cell = divide(offset, numbering.plane)
    origin = offset - cell if numbering.whole_tensor else 0
    if numbering.column_major:
        d, rest = divide(cell, numbering.layer)
        h, w = divide(rest, numbering.row)
        cell = d + numbering.depth * (h + numbering.height * w)
    return origin + cell


AxisTuple: Any = namedtuple("AxisTuple", [field.name for field in fields(Axis)])  # type: ignore[misc]


class Walk(NamedTuple):
    """An axis, and how it lies in memory."""

    axis: Any  # an AxisTuple, since a kernel takes no dataclass
    windows: Divider
    pitch: int  # between cells
    step: int  # between a thread's taps


class Sweep(NamedTuple):
    """One pass over a (planes, depth, height, width, channels) source.

    Its threads form a (planes at a time, depth windows, height windows, width windows, shares, channels) grid.
    """

    threads: int
    outputs: int
    walks: tuple[Walk, ...]
    shares: Divider  # the threads that share a window along its width, each with an output of its own
    in_order: bool  # each share is a run of taps; otherwise shares take taps in turn, so that reads coalesce
    channels: Divider
    channel_step: int
    plane_size: int
    grid_size: int  # the source cells in the planes that the grid covers at a time
    last_plane: int  # its offset in the source
    counts_padding: bool  # in a window's weight, which is otherwise its number of real cells


@register_jitable
def locate(walk: Walk, window: int, counts_padding: bool) -> tuple[int, int, float]:
    axis = walk.axis
    first, taps = real_taps(axis, window)
    weight = taps_before(axis, window, axis.size + axis.pad_after) if counts_padding and not axis.adaptive else taps
    return first * walk.pitch, taps, np.float64(weight)


@register_jitable
def share_of(taps: int, share: int, sweep: Sweep) -> tuple[int, int]:
    """Return how many of a window's taps come before this share's first, and how many the share has."""
    each, left_over = divide(taps, sweep.shares)
    return share * each + min(share, left_over) if sweep.in_order else share, each + (share < left_over)


@register_jitable
def find_window(thread: int, sweep: Sweep) -> tuple[int, int, Shape, float]:
    """Return a thread's window: its first plane's offset, its first tap's within a plane, its taps, its weight."""
    depth, height, width = sweep.walks
    rest, channel = divide(thread, sweep.channels)
    rest, share = divide(rest, sweep.shares)
    rest, w = divide(rest, width.windows)
    rest, h = divide(rest, height.windows)
    plane, d = divide(rest, depth.windows)
    d_first, d_taps, d_weight = locate(depth, d, sweep.counts_padding)
    h_first, h_taps, h_weight = locate(height, h, sweep.counts_padding)
    w_first, w_taps, w_weight = locate(width, w, sweep.counts_padding)
    if sweep.shares.value > 1:
        skipped, w_taps = share_of(w_taps, share, sweep)
        w_first += skipped * width.axis.dilation * width.pitch
    first = d_first + h_first + w_first + channel * sweep.channel_step
    taps = (d_taps if h_taps > 0 and w_taps > 0 else 0), h_taps, w_taps
    return plane * sweep.plane_size, first, taps, d_weight * h_weight * w_weight
