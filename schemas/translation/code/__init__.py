"""A translation's steps as code that runs. What a step means is written once, in `script`, for every target."""

from collections.abc import Sequence

from poolserve.schemas.frameworks import ascend_onnx
from poolserve.schemas.translation.code.dialects import DIALECTS
from poolserve.schemas.translation.code.graph import OPSET, GraphWriter
from poolserve.schemas.translation.code.python import PythonWriter
from poolserve.schemas.translation.code.script import Script
from poolserve.schemas.translation.code.writer import Ends
from poolserve.schemas.translation.steps import OperatorStep, Step

__all__ = ["Ends", "write"]


def write(steps: Sequence[Step], ends: Ends, operator: str, opset: int | None = None) -> str:
    """Code for the framework that `operator` belongs to. `opset` is for an ONNX model, and otherwise its newest."""
    family = operator.rpartition(".")[0].split(".")
    # ONNX Runtime lacks the newest version of this one.
    needs_older = any(isinstance(step, OperatorStep) and step.operator == "onnx.GlobalLpPool" for step in steps)
    newest = ascend_onnx.OPSETS[-1] if "ascend" in family else OPSET - needs_older
    writer = GraphWriter(ends, opset or newest) if "onnx" in family else PythonWriter(ends, DIALECTS[family[0]])
    return Script(writer).source(steps)
