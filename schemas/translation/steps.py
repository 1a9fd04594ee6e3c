"""The steps of a translation."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from poolserve.kernels.plan import Shape
from poolserve.schemas.operator.rules import Record


class OperatorStep(Record):
    operator: str
    params: dict[str, Any]


class CastStep(Record):
    cast: str = Field(description="Convert the tensor, but not its indices, to this dtype.")


class TransposeStep(Record):
    transpose: list[int]


class ReshapeStep(Record):
    reshape: list[int] = Field(description="Reshape the tensor and any indices, in C order.")


Step = OperatorStep | CastStep | TransposeStep | ReshapeStep


def simplified(steps: Iterable[tuple[Shape, Step]]) -> list[Step]:
    """From steps with their inputs' shapes: join neighbouring reshapes or transposes, and drop idle ones."""
    kept: list[tuple[Shape, Step]] = []
    for shape, step in steps:
        if isinstance(step, ReshapeStep | TransposeStep) and kept and type(kept[-1][1]) is type(step):
            shape, earlier = kept.pop()
            if isinstance(step, TransposeStep) and isinstance(earlier, TransposeStep):
                step = TransposeStep(transpose=[earlier.transpose[dim] for dim in step.transpose])
        if step not in (ReshapeStep(reshape=list(shape)), TransposeStep(transpose=list(range(len(shape))))):
            kept.append((shape, step))
    return [step for _, step in kept]
