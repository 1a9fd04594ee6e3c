"""Match an observed output's shape to a variant's, and arrange its cells as the variant gives them.

An output of (1, 3, 4, 5) is written as (1, 4, 5, 3) if it is transposed, and as (1, 1, 4, 5, 16) if it is blocked.
A raw dump has no shape, so each of these may also come flat.
"""

import math

import numpy as np

from poolserve.kernels.plan import Array, Shape
from poolserve.porting.comparison.variants.variant import OutputLayout, Variant
from poolserve.schemas.operator.geometry import ceil_div

_BLOCK_SIZES = (16, 32, 8)  # Ascend's C0, which depends on the dtype
_WITH_TRANSPOSED_SHAPE = (OutputLayout.TRANSPOSED, OutputLayout.RELABELLED)


def transposed_shape(shape: Shape, first_pooled: int, channels_last: bool) -> Shape:
    """Move the channels to the other end of the pooled axes: (1, 3, 4, 5) becomes (1, 4, 5, 3)."""
    if channels_last:
        return (*shape[:first_pooled], shape[-1], *shape[first_pooled:-1])
    return (*shape[: first_pooled - 1], *shape[first_pooled:], shape[first_pooled - 1])


def first_pooled_if_transposed(variant: Variant) -> int:
    """Return the number of the first pooled axis once the channels are at the other end."""
    if variant.channels_last:
        return variant.first_pooled + 1
    return variant.first_pooled - 1


def written_shape(variant: Variant, observed_shape: Shape, keeps_pooled_axes: bool) -> Shape | None:
    """Return the shape in which the variant would have written the observed output, or None if it cannot have."""
    if min(variant.output_shape[variant.pooled]) < 0:
        return None
    ignores_ones = variant.output_layout is not OutputLayout.SAME
    for shape in _possible_shapes(variant, keeps_pooled_axes):
        if observed_shape in (shape, (math.prod(shape),)):
            return shape
        if ignores_ones and _without_ones(observed_shape) == _without_ones(shape):
            return shape
    return None


def pooled_sizes(variant: Variant, observed_shape: Shape) -> Shape:
    """Return the sizes of the pooled axes of an output in the variant's layout. They are empty if its rank is wrong."""
    rank = len(variant.input_shape)
    if variant.output_layout is OutputLayout.BLOCKED:
        if len(observed_shape) != rank + 1:
            return ()
        return observed_shape[-len(variant.windows) - 1 : -1]
    if len(observed_shape) != rank:
        return ()
    if variant.output_layout in _WITH_TRANSPOSED_SHAPE:
        restored = transposed_shape(observed_shape, first_pooled_if_transposed(variant), not variant.channels_last)
        if _unpooled_sizes(variant, restored) == _unpooled_sizes(variant, variant.input_shape):
            return restored[variant.pooled]
    return observed_shape[variant.pooled]


def arranged(variant: Variant, observed: Array, shape: Shape) -> Array | None:
    """Return observed values or indices, which were written in `shape`, in the variant's own output shape.

    Return None if some cells are left over. The result is a view, unless the channels are in blocks.
    """
    if variant.output_layout is OutputLayout.BLOCKED:
        return _unblocked(variant, observed.reshape(shape))
    if variant.output_layout is not OutputLayout.TRANSPOSED:
        return observed.reshape(variant.output_shape)
    transposed = observed.reshape(transposed_shape(variant.output_shape, variant.first_pooled, variant.channels_last))
    if variant.channels_last:
        return np.moveaxis(transposed, variant.first_pooled, -1)
    return np.moveaxis(transposed, -1, variant.first_pooled - 1)


def _possible_shapes(variant: Variant, keeps_pooled_axes: bool) -> list[Shape]:
    shape = variant.output_shape
    if variant.output_layout is OutputLayout.BLOCKED:
        *batch, channels = _unpooled_sizes(variant, shape)
        return [(*batch, ceil_div(channels, block), *shape[variant.pooled], block) for block in _BLOCK_SIZES]
    plain = shape
    if not keeps_pooled_axes and all(axis.out == 1 for axis in variant.axes):
        plain = _unpooled_sizes(variant, shape)
    if variant.output_layout in _WITH_TRANSPOSED_SHAPE:
        return [transposed_shape(shape, variant.first_pooled, variant.channels_last), plain]
    return [plain]


def _unblocked(variant: Variant, blocked: Array) -> Array | None:
    """Join the blocks of NC1HWC0 into one axis of channels. Return None unless only zeros follow the last channel."""
    *batch, channels = _unpooled_sizes(variant, variant.output_shape)
    channel_axis = len(batch)
    used_of_last_block = channels % blocked.shape[-1]
    if used_of_last_block:
        last_block = np.moveaxis(blocked, channel_axis, 0)[-1]
        if (last_block[..., used_of_last_block:] != 0).any():
            return None
    joined = np.moveaxis(blocked, -1, channel_axis + 1).reshape(*batch, -1, *variant.output_shape[variant.pooled])
    whole_batch = (slice(None),) * len(batch)
    channels_first = joined[(*whole_batch, slice(channels))]
    if variant.channels_last:
        return np.moveaxis(channels_first, channel_axis, -1)
    return channels_first


def _unpooled_sizes(variant: Variant, shape: Shape) -> Shape:
    """Return the sizes of the batch and the channels."""
    return variant.with_pooled_sizes(shape, ())


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
