"""Follows a tensor's shape through the steps, so that a size which is fixed can be written as a number."""

from collections.abc import Sequence

from poolserve.core.sizes import output_shape, review_of
from poolserve.porting.codegen.expressions import Sizes
from poolserve.schemas.messages import steps as kinds
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.geometry import Rounding, Sliding, ceil_div

# The steps that read the sizes of their input.
_SizedStep = kinds.PadStep | kinds.TakeStep | kinds.SliceStep | kinds.OnesStep | kinds.LocateStep


def known_sizes(shape: Sequence[int | str | None]) -> Sizes:
    """Return a shape with None for each size that varies: ["N", 3, -1] gives (None, 3, None)."""
    return tuple(size if isinstance(size, int) and not varies(size) else None for size in shape)


def steps_to_follow(steps: Sequence[kinds.Step]) -> Sequence[kinds.Step]:
    """Return the steps up to the last one that needs a shape.

    Of a pad, a pool and a scale, that is the pad alone. This saves working out the pool's shape, which is slow.
    """
    for position in reversed(range(len(steps))):
        if _needs_shape(steps[position]):
            return steps[: position + 1]
    return []


def _needs_shape(step: kinds.Step) -> bool:
    if isinstance(step, kinds.OperatorStep):
        return "output_shape" in step.params
    return isinstance(step, _SizedStep)


def shape_after(step: kinds.Step, shape: Sizes, dtype: str) -> Sizes:
    """Return the shape of a step's result. A pad of (1, 2) on each axis of (None, 8) gives (None, 11)."""
    match step:
        case kinds.OperatorStep():
            return _shape_after_operator(step, shape, dtype)
        case kinds.TransposeStep(transpose=order):
            return tuple(shape[axis] for axis in order)
        case kinds.ReshapeStep(reshape=sizes):
            return known_sizes(sizes)
        case kinds.UnsqueezeStep(unsqueeze=added):
            old_sizes = iter(shape)
            rank = len(shape) + len(added)
            return tuple(1 if axis in added else next(old_sizes) for axis in range(rank))
        case kinds.SqueezeStep(squeeze=removed) | kinds.ReduceStep(axes=removed, keepdims=False):
            return tuple(size for axis, size in enumerate(shape) if axis not in removed)
        case kinds.ReduceStep(axes=reduced):
            return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        case kinds.PadStep() | kinds.SliceStep() | kinds.TakeStep():
            return tuple(_size_after(step, axis, size) for axis, size in enumerate(shape))
    return shape


def _shape_after_operator(step: kinds.OperatorStep, shape: Sizes, dtype: str) -> Sizes:
    output_shape_asked = step.params.get("output_shape")
    if output_shape_asked:  # it names one batch, but the port takes any
        return (*shape[:2], *output_shape_asked[2:])
    spec = TensorSpec(shape=list(shape), dtype=dtype)
    review = review_of(find_operator(step.operator), step.params, spec, strict=False)
    return known_sizes(output_shape(review, spec))


def _size_after(step: kinds.PadStep | kinds.SliceStep | kinds.TakeStep, axis: int, size: int | None) -> int | None:
    """Return an axis's size after a step that adds or moves cells. One that varies, or is empty, stays so."""
    if not size:
        return size
    if isinstance(step, kinds.PadStep):
        return _padded_size(size, step.pad[axis])
    if isinstance(step, kinds.SliceStep):
        return ceil_div(size, step.slice[axis])
    if axis == step.take:
        return _window_count(size, step) * step.length
    return size


def _padded_size(size: int, pad: tuple[int, int] | kinds.SamePadding) -> int:
    if isinstance(pad, tuple):
        return size + sum(pad)
    return Sliding(pad.extent, pad.stride, rounding=Rounding.SAME_UPPER).padded_size(size)


def _window_count(size: int, step: kinds.TakeStep) -> int:
    windows = step.of
    if isinstance(windows, kinds.AdaptiveWindows):
        return windows.windows
    return Sliding(windows.kernel, windows.stride, windows.dilation).lower(size).out
