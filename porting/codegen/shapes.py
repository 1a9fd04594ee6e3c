"""Follows a tensor's shape through the steps, so that a size which is fixed can be written as a number."""

from collections.abc import Sequence

from poolserve.core.sizes import output_shape, review_of
from poolserve.porting.codegen.expressions import Sizes
from poolserve.schemas.messages import steps as kinds
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.geometry import Rounding, Sliding, ceil_div


def known_sizes(shape: Sequence[int | str | None]) -> Sizes:
    """Return a shape with None for each size that varies."""
    return tuple(size if isinstance(size, int) and not varies(size) else None for size in shape)


def steps_to_follow(steps: Sequence[kinds.Step]) -> Sequence[kinds.Step]:
    """Return the steps up to the last one that needs a shape. Most ports need none after their operator."""
    for end in range(len(steps), 0, -1):
        step = steps[end - 1]
        if isinstance(step, kinds.OperatorStep) and "output_shape" in step.params:
            return steps[:end]
        if isinstance(step, kinds.PadStep | kinds.TakeStep | kinds.SliceStep | kinds.OnesStep | kinds.LocateStep):
            return steps[:end]
    return []


def shape_after(step: kinds.Step, shape: Sizes, dtype: str) -> Sizes:
    """Return the shape of a step's result."""
    match step:
        case kinds.OperatorStep(params={"output_shape": [_, _, *plane]}):  # it names a batch, which may vary
            return (*shape[:2], *plane)
        case kinds.OperatorStep():
            spec = TensorSpec(shape=list(shape), dtype=dtype)
            review = review_of(find_operator(step.operator), step.params, spec, strict=False)
            return known_sizes(output_shape(review, spec))
        case kinds.TransposeStep(transpose=order):
            return tuple(shape[axis] for axis in order)
        case kinds.ReshapeStep(reshape=sizes):
            return known_sizes(sizes)
        case kinds.UnsqueezeStep(unsqueeze=added):
            others = iter(shape)
            return tuple(1 if axis in added else next(others) for axis in range(len(shape) + len(added)))
        case kinds.SqueezeStep(squeeze=removed) | kinds.ReduceStep(axes=removed, keepdims=False):
            return tuple(size for axis, size in enumerate(shape) if axis not in removed)
        case kinds.ReduceStep(axes=reduced):
            return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        case kinds.PadStep(pad=pads):
            return tuple(size and _padded_size(size, pad) for size, pad in zip(shape, pads, strict=True))
        case kinds.SliceStep(slice=skips):
            return tuple(size and ceil_div(size, skip) for size, skip in zip(shape, skips, strict=True))
        case kinds.TakeStep(take=axis):
            size = shape[axis]
            return (*shape[:axis], size and _window_count(size, step) * step.length, *shape[axis + 1 :])
    return shape


def _padded_size(size: int, pad: tuple[int, int] | kinds.SamePadding) -> int:
    if isinstance(pad, tuple):
        return size + sum(pad)
    axis = Sliding(pad.extent, pad.stride, rounding=Rounding.SAME_UPPER).lower(size)
    return size + axis.pad_before + axis.pad_after


def _window_count(size: int, step: kinds.TakeStep) -> int:
    windows = step.of
    if isinstance(windows, kinds.AdaptiveWindows):
        return windows.windows
    return Sliding(windows.kernel, windows.stride, windows.dilation).lower(size).out
