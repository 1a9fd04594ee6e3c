"""Whether a port can leave its framework: MindSpore's for ONNX, and TensorFlow's for LiteRT."""

from collections.abc import Iterator, Sequence

from poolserve.core.lines import Assignment
from poolserve.porting.codegen.cells import MOST_COPIES
from poolserve.schemas.frameworks.mindspore import MINDSPORE, not_exported
from poolserve.schemas.messages.steps import EDGE, LocateStep, PadStep, SamePadding, Step, TakeStep
from poolserve.schemas.operator.review import Review


def obstacles(prefix: str, steps: Sequence[Step], calls: Sequence[Review], work: Assignment) -> Iterator[str]:
    """Yield a message for each part of a port that its framework's exporter is known to get wrong."""
    for call in calls:
        if message := call.operator.export_obstacle(call.x):
            yield message
    if prefix != MINDSPORE.prefix:
        return
    for step in steps:
        if isinstance(step, PadStep) and step.value not in (0, EDGE):
            yield not_exported("a pad other than 0")
        elif isinstance(step, LocateStep) or any(work.lines[axis].varies for axis in _gathered_axes(step)):
            yield not_exported("positions that are worked out at run time")


def _gathered_axes(step: Step) -> Iterator[int]:
    if isinstance(step, TakeStep):
        yield step.take
    elif isinstance(step, PadStep) and step.value == EDGE:
        for axis, pad in enumerate(step.pad):
            is_dilated = step.dilations is not None and step.dilations[axis] > 1
            if is_dilated or isinstance(pad, SamePadding) or max(pad) > MOST_COPIES:
                yield axis
