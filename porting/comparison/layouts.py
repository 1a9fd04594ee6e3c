"""The layouts in which another implementation may have read its input and written its output."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from poolserve.kernels.plan import Array, Reduction, Shape
from poolserve.porting.comparison.variants import LayerVariant

# How an output may be written. The last keeps the order of its cells, but is labelled with the turned shape.
TURNED, BLOCKED, SQUEEZED, RELABELLED = "turned", "blocked", "squeezed", "relabelled"
BLOCKS = (16, 32, 8)  # Ascend's C0, by the dtype


def options(variant: LayerVariant) -> Iterator[tuple[str, dict[str, Any]]]:
    shape, is_last = variant.input_shape, variant.channels_last
    own, other = ("last", "first") if is_last else ("first", "last")
    yield "the values agree, but the shapes differ in axes of size 1", {"written": SQUEEZED}
    if not (is_last or variant.start):
        return
    yield f"the values agree, but are written with the channels {other}", {"written": TURNED}
    yield "the values agree, but are written in Ascend's NC1HWC0, with the channels in blocks", {"written": BLOCKED}
    if variant.reduction is not Reduction.UNPOOL:
        start = variant.start + (1 if is_last else -1)
        yield f"the input is taken to have its channels {other}, so other axes are pooled", {"start": start}
        moved = _turned(shape, variant.start, is_last)
        message = f"the input's memory is read and written with its channels {other}, but it has them {own}"
        yield message, {"start": start, "input_shape": moved, "written": RELABELLED}


def _turned(shape: Shape, start: int, is_last: bool) -> Shape:
    """With the channels at the other end of the pooled axes."""
    if is_last:
        return (*shape[:start], shape[-1], *shape[start:-1])
    return (*shape[: start - 1], *shape[start:], shape[start - 1])


def _without_units(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _blocked(variant: LayerVariant, block: int) -> tuple[Shape, int]:
    """The shape in NC1HWC0, and the channels."""
    shape = variant.output_shape
    *batch, channels = (*shape[: variant.start], *shape[variant.stop :])
    return (*batch, -(-channels // block), *shape[variant.start : variant.stop], block), channels


def labels(variant: LayerVariant, keeps_axes: bool) -> list[Shape]:
    """The shapes that the variant's output can come in. Each may also come flat, as a raw dump does."""
    shape, is_last = variant.output_shape, variant.channels_last
    if variant.written == BLOCKED:
        return [_blocked(variant, block)[0] for block in BLOCKS]
    own = shape if keeps_axes or any(axis.out != 1 for axis in variant.axes) else variant.around(shape, [])
    return [_turned(shape, variant.start, is_last), own] if variant.written in (TURNED, RELABELLED) else [own]


def fitting(variant: LayerVariant, observed: Shape, keeps_axes: bool) -> Shape | None:
    """The one of those that the observed output has."""
    if min(variant.output_shape[variant.start : variant.stop]) < 0:
        return None
    for label in labels(variant, keeps_axes):
        is_flat = observed == (math.prod(label),)
        if observed == label or is_flat or (variant.written and _without_units(observed) == _without_units(label)):
            return label
    return None


def pooled_sizes(variant: LayerVariant, observed: Shape) -> Shape:
    """Of an output that is observed in the variant's layout. They are empty if its rank does not fit."""
    shape, start, stop = variant.input_shape, variant.start, variant.stop
    if len(observed) != len(shape) + (variant.written == BLOCKED):
        return ()
    if variant.written == BLOCKED:
        return observed[start - stop - 1 : -1]
    if variant.written in (TURNED, RELABELLED):
        turned_back = _turned(observed, start + (1 if variant.channels_last else -1), not variant.channels_last)
        if turned_back[:start] + turned_back[stop:] == shape[:start] + shape[stop:]:
            return turned_back[start:stop]
    return observed[start:stop]


def arranged(variant: LayerVariant, observed: Array, label: Shape) -> Array:
    """The observed output in the variant's own shape. It is a view, unless the channels are in blocks."""
    shape, start, is_last = variant.output_shape, variant.start, variant.channels_last
    if variant.written == BLOCKED:
        at, channels = len(label) - len(variant.windows) - 2, _blocked(variant, label[-1])[1]
        joined = np.moveaxis(observed.reshape(label), -1, at + 1).reshape(*label[:at], -1, *label[at + 1 : -1])
        return np.moveaxis(joined[(*[slice(None)] * at, slice(channels))], at, -1 if is_last else at)
    if variant.written != TURNED:
        return observed.reshape(shape)
    turned = observed.reshape(_turned(shape, start, is_last))
    return np.moveaxis(turned, start, -1) if is_last else np.moveaxis(turned, -1, start - 1)


def has_stray_cells(variant: LayerVariant, observed: Array, label: Shape) -> bool:
    """Return whether the last block of NC1HWC0 holds anything but zeros after the last channel."""
    if variant.written != BLOCKED:
        return False
    block = label[-1]
    used = _blocked(variant, block)[1] % block
    if not used:
        return False
    last_block = np.moveaxis(observed.reshape(label), len(label) - len(variant.windows) - 2, 0)[-1]
    return bool((last_block[..., used:] != 0).any())
