"""Compute what a variant gives: change the input, pool it with the usual kernels, and change the result."""

import itertools
import math
from functools import lru_cache

import numpy as np

from poolserve.kernels import cpu
from poolserve.kernels.dtypes import DType, float_limits, is_float
from poolserve.kernels.plan import Array, Axis, Divisor, Indexing, Plan
from poolserve.porting.comparison.variants.filling import (
    MOST_FILLED_AT_ONCE,
    filled,
    filled_plane_cells,
    order_reversed,
)
from poolserve.porting.comparison.variants.variant import NanInput, Stage, Variant, kernel_cells
from poolserve.schemas.operator.geometry import ceil_div, cells

_MOST_CELLS_OF_CACHED_PLAN = 4096

# A plan keeps its prepared kernel, and preparing takes far longer than pooling a few cells.
_cached_plan = lru_cache(1024)(Plan)


def evaluate(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Return the variant's output for `x`, which is the whole input or a part. `axes` lay the windows over it.

    A narrow result is left unrounded, so that `closeness` can allow for any way to round it.
    """
    y = _pool(variant, x, axes)
    if variant.nan_result is not None:
        y[y != y] = variant.nan_result
    if variant.clamps_infinity:
        dtype = variant.narrowing.dtype if variant.narrowing else y.dtype
        y[y == -np.inf] = float_limits(dtype).min
    return y


def prepared_input(variant: Variant, x: Array) -> Array:
    """Return the cells that the kernel is to reduce. For a minimum, their order is reversed."""
    if variant.sums and not is_float(x.dtype):
        x = x.astype(np.promote_types(x.dtype, np.float32))
    if variant.narrowing and variant.narrowing.stage is not Stage.OUTPUT:
        x = rounded(x, variant.narrowing.dtype)
    if variant.takes_minimum:
        x = order_reversed(x)
    if variant.nan_input is not NanInput.KEPT:
        stand_in = -np.inf if variant.nan_input is NanInput.DROPPED else 0
        x = np.where(x == x, x, x.dtype.type(stand_in))
    return x


def rounded(x: Array, narrow: DType) -> Array:
    """Round to a narrow dtype, and return the result in at least float32."""
    return x.astype(narrow).astype(np.result_type(x.dtype, np.float32))


def plan_of(variant: Variant, x: Array, axes: tuple[Axis, ...], indexing: Indexing | None = None) -> Plan:
    """Return the plan that reduces `x` as the variant does."""
    output_shape = variant.with_pooled_sizes(x.shape, [axis.out for axis in axes])
    is_small = x.size + math.prod(output_shape) < _MOST_CELLS_OF_CACHED_PLAN
    make_plan = _cached_plan if is_small else Plan
    divisor = _divisor(variant, axes)
    return make_plan(
        variant.reduction, x.dtype, x.shape, output_shape, axes, variant.channels_last, divisor, indexing, variant.norm
    )


def _divisor(variant: Variant, axes: tuple[Axis, ...]) -> Divisor | int:
    if variant.divisor is None:
        return kernel_cells(axes)
    return variant.divisor


def _pool(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    if variant.nan_input is NanInput.UNCOUNTED:
        return _average_without_nan(variant, x, axes)
    x = prepared_input(variant, x)
    if variant.fill:
        return _reduce_filled(variant, x, axes)
    return _reduce(variant, x, axes)


def _average_without_nan(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Average with 0 for NaN, and divide by the share of cells that are numbers: [4, NaN] gives 2 / 0.5."""
    counting = variant._replace(nan_input=NanInput.KEPT, narrowing=None, divisor=Divisor.REAL)
    share_of_numbers = _pool(counting, (x == x).astype(x.dtype), axes)
    return _pool(variant._replace(nan_input=NanInput.ZERO), x, axes) / share_of_numbers


def _reduce_filled(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Write out the padding and reduce, a few planes at a time so that the copies stay small."""
    plane_cells = filled_plane_cells(variant, x.shape, axes, variant.fills_overhang)
    group_size = max(MOST_FILLED_AT_ONCE // plane_cells, 1)
    planes = x.reshape(-1, *x.shape[variant.first_pooled :])
    on_planes = variant._replace(input_shape=planes.shape, first_pooled=1)
    results = []
    for start in range(0, len(planes), group_size):
        group = planes[start : start + group_size]
        results.append(_reduce(on_planes, *filled(on_planes, group, axes)))
    output_shape = variant.with_pooled_sizes(x.shape, [axis.out for axis in axes])
    return np.concatenate(results).reshape(output_shape)


def _reduce(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    if variant.sums_narrowly:
        return _average_narrowly(variant, x, axes)
    y, _ = cpu.run(plan_of(variant, x, axes), x)
    if variant.takes_minimum:
        return order_reversed(y)
    return y


def _average_narrowly(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Average with each partial sum rounded, which no kernel does. In float16, 2048 + 1 + 1 stays 2048."""
    assert variant.narrowing
    sums = _sum_tap_by_tap(variant, x.astype(variant.narrowing.dtype), axes).astype(np.float32)
    divisor = _divisor(variant, axes)
    if isinstance(divisor, int):
        return sums / divisor
    for dim, axis in enumerate(axes, variant.first_pooled):
        counts = np.maximum(axis.counted(divisor), 1)
        sums /= along(counts, dim, x.ndim)
    return sums


def _sum_tap_by_tap(variant: Variant, x: Array, axes: tuple[Axis, ...]) -> Array:
    """Sum each window in row-major order, in the dtype of `x`. Padding adds nothing, so it is skipped."""
    leading = (slice(None),) * variant.first_pooled
    sums: Array = np.zeros(variant.with_pooled_sizes(x.shape, [axis.out for axis in axes]), x.dtype)
    if sums.size == 1:
        # Nearly every candidate is first tried on one window, and one call for it is far quicker than the loop.
        window = [cells(axis, 0) for axis in axes]
        if all(window):
            slices = [slice(taps.start, taps.stop, taps.step) for taps in window]
            sums[...] = x[(*leading, *slices)].cumsum(dtype=x.dtype)[-1]
        return sums
    for tap in itertools.product(*map(_tap_slices, axes)):
        outputs, inputs = zip(*tap, strict=True)
        sums[(*leading, *outputs)] += x[(*leading, *inputs)]
    return sums


def _tap_slices(axis: Axis) -> list[tuple[slice, slice]]:
    """Return, for each tap that ever lies on the input, the windows in which it does and its cells there."""
    slices = []
    for tap in range(axis.kernel):
        offset = tap * axis.dilation - axis.pad_before
        first = max(ceil_div(-offset, axis.stride), 0)
        stop = min(ceil_div(axis.size - offset, axis.stride), axis.out)
        if first < stop:
            on_input = slice(first * axis.stride + offset, (stop - 1) * axis.stride + offset + 1, axis.stride)
            slices.append((slice(first, stop), on_input))
    return slices


def along(values: Array, dim: int, ndim: int) -> Array:
    """Shape a vector so that it broadcasts along one axis of an array with `ndim` axes."""
    later_axes = (1,) * (ndim - dim - 1)
    return values.reshape(-1, *later_axes)
