"""Whether a port can leave its framework: MindSpore's for ONNX, for example, and TensorFlow's for LiteRT."""

from poolserve.porting.codegen import gathers_edges
from poolserve.porting.steps import pads_with_constant
from poolserve.porting.translation.port import Port
from poolserve.schemas.messages.steps import EDGE, LocateStep, PadStep, Step, TakeStep
from poolserve.schemas.targets import Quirk


def export_obstacles(port: Port) -> list[str]:
    """Return a message for each part of a port that its framework's exporter is known to get wrong."""
    messages = []
    for call in port.calls:
        if message := call.operator.export_obstacle(call.x):
            messages.append(message)
    for step in port.steps:
        if part := _unexportable_part(port, step):
            messages.append(port.target.framework.not_exported(part))
    return messages


def _unexportable_part(port: Port, step: Step) -> str | None:
    quirks = port.target.quirks
    if Quirk.EXPORTS_ONLY_ZERO_PADS in quirks and pads_with_constant(step) and step.value != 0:
        return "a pad other than 0"
    if Quirk.EXPORTS_ONLY_CONSTANT_POSITIONS in quirks and _computes_positions(port, step):
        return "positions that are worked out at run time"
    return None


def _computes_positions(port: Port, step: Step) -> bool:
    if isinstance(step, LocateStep):
        return True
    return any(port.spec.pooled[dim].varies for dim in _gathered_dims(step))


def _gathered_dims(step: Step) -> list[int]:
    """Return the axes along which a step's code picks cells by their positions."""
    if isinstance(step, TakeStep):
        return [step.take]
    if isinstance(step, PadStep) and step.value == EDGE:
        dilations = step.dilations or [1] * len(step.pad)
        return [dim for dim, pad in enumerate(step.pad) if gathers_edges(pad, dilations[dim])]
    return []
