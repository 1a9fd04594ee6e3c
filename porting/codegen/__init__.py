"""A translation's steps as code that runs. What a step means is written once, in `script`, for every target."""

from collections.abc import Sequence
from typing import NamedTuple

from poolserve.porting.codegen.ascend import AscendWriter
from poolserve.porting.codegen.dialects import DIALECTS
from poolserve.porting.codegen.graph import OPSET, GraphWriter
from poolserve.porting.codegen.python import PythonWriter
from poolserve.porting.codegen.script import Script
from poolserve.porting.codegen.writer import Ends, Writer
from poolserve.schemas.frameworks import ascend_onnx
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep, Step

__all__ = ["Ends", "PortCode", "write", "write_with_caveats"]


class PortCode(NamedTuple):
    text: str
    caveats: list[Caveat]  # those that come from how the steps had to be written


def write(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None = None) -> str:
    """Return code for the framework that `operator` belongs to.

    An ONNX model has `opset`, from 7 on, or else the target's newest. Sizes that `ends` fixes become constants.
    """
    return write_with_caveats(steps, ends, operator, opset).text


def write_with_caveats(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None = None) -> PortCode:
    writer = _writer(steps, ends, operator, opset)
    text = Script(writer).source(steps)
    return PortCode(text, writer.caveats())


def _writer(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None) -> Writer:
    if operator.startswith("ascend.onnx."):
        return AscendWriter(ends, opset or ascend_onnx.OPSETS[-1], steps)
    if not operator.startswith("onnx."):
        return PythonWriter(ends, DIALECTS[operator.partition(".")[0]])
    newest = OPSET
    if any(isinstance(step, OperatorStep) and step.operator == "onnx.GlobalLpPool" for step in steps):
        newest -= 1  # ONNX Runtime lacks its newest version
    return GraphWriter(ends, opset or newest)
