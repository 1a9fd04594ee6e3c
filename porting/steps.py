"""The steps of a translation. Each is known by its first field, and none grows with the size of the tensor."""

from collections.abc import Iterable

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
    match step:
        case PadStep(pad=pads, dilations=dilations):
            return dilations is not None or any(isinstance(pad, SamePadding) for pad in pads)
        case TakeStep() | SliceStep() | OnesStep() | LocateStep() | IndexStep():
            return True
    return False


def repeats_cells(step: Step) -> bool:
    """Return whether a step puts a cell into one window more than once."""
    return (isinstance(step, PadStep) and step.value == EDGE) or (isinstance(step, TakeStep) and step.repeats)


def joined(steps: Iterable[Step]) -> list[Step]:
    """The same work, with neighbours that one step can do made one, and idle steps left out."""
    kept: list[Step] = []
    for step in steps:
        while kept and (both := _as_one(kept[-1], step)):
            step, _ = both, kept.pop()
        if not _is_idle(step):
            kept.append(step)
    return kept


def _as_one(first: Step, second: Step) -> Step | None:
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
            left = [axis for place, axis in enumerate(order) if place not in removed]
            return SqueezeStep(squeeze=sorted(order[place] for place in removed)) if left == sorted(left) else None
    return None


def _is_idle(step: Step) -> bool:
    match step:
        case TransposeStep(transpose=order):
            return order == sorted(order)
        case PadStep(pad=pads):
            return all(pad == (0, 0) for pad in pads)
        case SliceStep(slice=skips):
            return max(skips) == 1
        case PowerStep():
            return step == PowerStep(power=(1, 1))
        case SqueezeStep(squeeze=[]) | UnsqueezeStep(unsqueeze=[]):
            return True
    return step == ScaleStep(scale=(1, 1))
