"""Write a variant's padding out as cells, since the kernels never let padding take part in a window."""

import math
from dataclasses import replace

import numpy as np

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array, Axis, Shape
from poolserve.porting.comparison.variants.variant import Fill, Variant

MOST_FILLED_AT_ONCE = 1 << 19  # cells, unless one plane has more


def filled(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> tuple[Array, tuple[Axis, ...]]:
    """Return `x` with the variant's fill around it, and axes that have no padding left.

    With a padding of 1 and `Fill.EDGE`, [4, 5, 6] becomes [4, 4, 5, 6, 6]. `x` comes from `prepared_input`.
    """
    assert variant.fill
    widths = [(0, 0)] * x.ndim
    widths[variant.pooled] = [_fill_widths(axis, variant.fills_overhang) for axis in axes]
    if variant.fill is Fill.ZEROS and variant.takes_minimum:
        x = np.pad(x, widths, constant_values=order_reversed(np.zeros((), x.dtype)))
    else:
        x = np.pad(x, widths, variant.fill.value)
    sizes = x.shape[variant.pooled]
    unpadded = [replace(axis, size=size, pad_before=0, pad_after=0) for axis, size in zip(axes, sizes, strict=True)]
    return x, tuple(unpadded)


def filled_plane_cells(variant: Variant, shape: Shape, axes: tuple[Axis, ...], fills_overhang: bool) -> int:
    """Return the cells of one plane with its padding written out, and with any channels that come last."""
    sizes = [axis.size + sum(_fill_widths(axis, fills_overhang)) for axis in axes]
    return math.prod(sizes) * math.prod(shape[variant.after_pooled :])


def order_reversed(x: Array) -> Array:
    """Return cells whose maximum lies where the minimum of `x` does. Doing it twice gives `x` back."""
    if is_float(x.dtype):
        return -x
    return ~x  # negating would overflow the lowest integer


def _fill_widths(axis: Axis, fills_overhang: bool) -> tuple[int, int]:
    """Return how many cells to add before and after an axis. Padding that no window reaches is left out."""
    after = max(axis.past_end, 0)
    if not fills_overhang:
        after -= axis.overhang
    return axis.pad_before, after
