"""A translation's steps as code that runs. What a step means is written once, in `script`, for every target."""

from collections.abc import Sequence

from poolserve.schemas.translation.code.dialects import DIALECTS
from poolserve.schemas.translation.code.graph import GraphWriter
from poolserve.schemas.translation.code.python import PythonWriter
from poolserve.schemas.translation.code.script import Script
from poolserve.schemas.translation.code.writer import Ends
from poolserve.schemas.translation.steps import Step

__all__ = ["Ends", "write"]


def write(steps: Sequence[Step], ends: Ends, operator: str) -> str:
    """Code for the framework that `operator` belongs to."""
    family = operator.rpartition(".")[0].split(".")
    writer = GraphWriter(ends) if "onnx" in family else PythonWriter(ends, DIALECTS[family[0]])
    return Script(writer).source(steps)
