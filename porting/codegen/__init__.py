"""A translation's steps as code that runs. What a step means is written once, in `script`, for every target."""

from collections.abc import Sequence
from typing import NamedTuple

from poolserve.porting.codegen.ascend import AscendWriter
from poolserve.porting.codegen.cells import gathers_edges
from poolserve.porting.codegen.dialects import DIALECTS
from poolserve.porting.codegen.graph import GraphWriter
from poolserve.porting.codegen.python import PythonWriter
from poolserve.porting.codegen.script import Script
from poolserve.porting.codegen.writer import Ends, Writer
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep, Step
from poolserve.schemas.targets import CodeWriter, Target, find_target

__all__ = ["Ends", "PortCode", "gathers_edges", "write", "write_code", "write_with_caveats"]


class PortCode(NamedTuple):
    text: str
    caveats: list[Caveat]  # those that come from how the steps had to be written


def write_code(steps: Sequence[Step], ends: Ends, target: Target, opset: int | None = None) -> PortCode:
    """Return the steps as code for the target. Sizes that `ends` fixes become constants.

    An ONNX model has `opset`, from 7 on, or else the target's newest.
    """
    writer = _writer(steps, ends, target, opset)
    text = Script(writer).source(steps)
    return PortCode(text, writer.caveats())


def write(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None = None) -> str:
    return write_with_caveats(steps, ends, operator, opset).text


def write_with_caveats(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None = None) -> PortCode:
    return write_code(steps, ends, find_target(operator), opset)


def _writer(steps: Sequence[Step], ends: Ends, target: Target, opset: int | None) -> Writer:
    if target.writer in DIALECTS:
        return PythonWriter(ends, DIALECTS[target.writer])
    assert target.opsets
    newest = target.opsets[-1]
    if target.writer is CodeWriter.ASCEND_ONNX:
        return AscendWriter(ends, opset or newest, steps)
    if any(isinstance(step, OperatorStep) and step.operator == "onnx.GlobalLpPool" for step in steps):
        newest -= 1  # ONNX Runtime lacks its newest version
    return GraphWriter(ends, opset or newest)
