"""Questions about a port's steps, and how to shorten a list of them. `schemas.messages.steps` declares the steps."""

from collections.abc import Iterable
from typing import TypeGuard

from poolserve.kernels.dtypes import float_limits
from poolserve.schemas.messages.steps import (
    EDGE,
    IndexStep,
    LocateStep,
    OnesStep,
    PadStep,
    PowerStep,
    ReduceStep,
    ReshapeStep,
    SamePadding,
    ScaleStep,
    SliceStep,
    SqueezeStep,
    Step,
    TakeStep,
    TransposeStep,
    UnsqueezeStep,
)


def reads_sizes(step: Step) -> bool:
    """Return whether a step may need the tensor's sizes, and so has arithmetic to do at run time if they vary."""
    if isinstance(step, PadStep):
        return step.dilations is not None or any(isinstance(pad, SamePadding) for pad in step.pad)
    return isinstance(step, TakeStep | SliceStep | OnesStep | LocateStep | IndexStep)


def repeats_cells(step: Step) -> bool:
    """Return whether a step puts a cell into one window more than once."""
    if isinstance(step, PadStep):
        return step.value == EDGE
    return isinstance(step, TakeStep) and step.repeats


def pads_with_constant(step: Step) -> TypeGuard[PadStep]:
    """Return whether a step pads with a number, and not with the input's own cells."""
    return isinstance(step, PadStep) and step.value != EDGE


def starts_with_padding(step: Step) -> bool:
    """Return whether a step may put a constant before the cells, where it would win a tie."""
    if not pads_with_constant(step):
        return False
    return any(isinstance(pad, SamePadding) or pad[0] > 0 for pad in step.pad)


def outgrows_float16(step: Step) -> bool:
    """Return whether a step can leave the range of float16, although the port's input and output lie within it."""
    match step:
        case PowerStep(power=power):
            return power != (1, 1)
        case ReduceStep(reduce=kind):
            return kind != "max"  # TensorFlow sums in the tensor's own type
        case ScaleStep(scale=(numerator, denominator)):
            limits = float_limits("float16")
            return not float(limits.smallest_normal) <= abs(numerator / denominator) <= float(limits.max)
    return False


def is_idle(step: Step) -> bool:
    """Return whether a step changes nothing."""
    match step:
        case TransposeStep(transpose=order):
            return order == sorted(order)
        case PadStep(pad=pads):
            return all(pad == (0, 0) for pad in pads)
        case SliceStep(slice=skips):
            return max(skips) == 1
        case PowerStep():
            return step.power == (1, 1) and not step.absolute and not step.flat_at_zero
        case ScaleStep():
            return step.scale == (1, 1) and not step.counts
        case SqueezeStep(squeeze=[]) | UnsqueezeStep(unsqueeze=[]):
            return True
    return False


def simplify_steps(steps: Iterable[Step]) -> list[Step]:
    """Return steps that do the same, with neighbours merged where one step can do both, and without idle ones.

    A transpose to [0, 2, 3, 1] and then one to [0, 3, 1, 2] merge into [0, 1, 2, 3], which is idle.
    """
    simplified: list[Step] = []
    for step in steps:
        while simplified:
            merged = _merge(simplified[-1], step)
            if merged is None:
                break
            simplified.pop()
            step = merged
        if not is_idle(step):
            simplified.append(step)
    return simplified


def _merge(first: Step, second: Step) -> Step | None:
    """Return one step that does the work of two, if there is one."""
    match first, second:
        case TransposeStep(transpose=earlier), TransposeStep(transpose=later):
            return TransposeStep(transpose=[earlier[axis] for axis in later])
        case ReshapeStep(), ReshapeStep():
            return second
        case SqueezeStep(squeeze=removed), UnsqueezeStep(unsqueeze=added) if removed == added:
            return SqueezeStep(squeeze=[])
        case ReduceStep(reduce=kind, axes=axes, keepdims=True), SqueezeStep(squeeze=removed) if removed == axes:
            return ReduceStep(reduce=kind, axes=axes, keepdims=False)
        case TransposeStep(transpose=order), SqueezeStep(squeeze=removed):
            remaining = [axis for place, axis in enumerate(order) if place not in removed]
            if remaining == sorted(remaining):  # the transpose moves only axes that then go
                return SqueezeStep(squeeze=sorted(order[place] for place in removed))
    return None
