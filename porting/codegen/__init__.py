"""Writes a port's steps as code that runs: a Python function `pool`, or a script that builds an ONNX `model`.

There are two halves, so that a new step needs no code for each target, and a new target none for each step.

    steps/          breaks each step into operations, such as PAD and TAKE, in the same way for every target
    operations.py   lists those operations
    writer.py       declares a writer, which turns the operations into code and collects it
    python.py       is the writer for Python frameworks; dialects.py has each framework's templates
    graph.py        is the writer for ONNX; nodes.py holds its nodes, and ascend.py narrows it to Ascend's nodes

Both halves pass `Expression`s around (expressions.py). shapes.py follows the tensor's shape from step to step, so that
a fixed size is written as a number. text.py lays out Python source.

For example, `PadStep(pad=[(0, 0), (0, 0), (1, 2)], value=0)` becomes one `Operation.PAD`. That is
`torch.nn.functional.pad(x, (1, 2), value=0)` in torch, and a Pad node in ONNX.

- For a new step, add a case to steps/script.py, and one to shapes.py if it changes the shape.
- For a new operation, add a member to `Operation`, a template to each dialect and a method to `GraphWriter`.
- For a new Python framework, add a member to `CodeWriter` (schemas/targets.py) and a dialect to `DIALECTS`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolserve.porting.codegen.ascend import AscendWriter
from poolserve.porting.codegen.dialects import DIALECTS
from poolserve.porting.codegen.graph import GraphWriter
from poolserve.porting.codegen.python import PythonWriter
from poolserve.porting.codegen.steps.cells import gathers_edges
from poolserve.porting.codegen.steps.script import Script
from poolserve.porting.codegen.writer import Ends, Writer
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import OperatorStep, Step
from poolserve.schemas.targets import CodeWriter, Target

__all__ = ["Ends", "PortCode", "gathers_edges", "write_code"]


class PortCode(NamedTuple):
    text: str
    caveats: list[Caveat]  # those that come from how the steps had to be written


def write_code(steps: Sequence[Step], ends: Ends, target: Target, opset: int | None = None) -> PortCode:
    """Return the steps as code for the target. Sizes that `ends` fixes become constants.

    An ONNX model has `opset`, from 7 on, or else the target's newest.
    """
    writer = new_writer(steps, ends, target, opset)
    text = Script(writer).source(steps)
    return PortCode(text, writer.caveats())


def new_writer(steps: Sequence[Step], ends: Ends, target: Target, opset: int | None = None) -> Writer:
    """Return an empty writer of the kind that the target names."""
    if target.writer in DIALECTS:
        return PythonWriter(ends, DIALECTS[target.writer])
    if opset is None:
        operator_names = {step.operator for step in steps if isinstance(step, OperatorStep)}
        opset = target.newest_opset_with(operator_names)
    if target.writer is CodeWriter.ASCEND_ONNX:
        return AscendWriter(ends, opset, steps)
    assert target.writer is CodeWriter.ONNX, f"{target.writer} has no dialect"
    return GraphWriter(ends, opset)
