"""The reply of `check`."""

from typing import Any

from pydantic import Field

from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note, Record, Violation


class Finding(Record):
    name: str
    op_type: str
    operator: str
    params: dict[str, Any]
    input: TensorSpec | None
    output: TensorSpec | None = None
    verdict: str = "unknown"
    steps: list[Step] = Field(default_factory=list)
    reason: str = ""
    code: str | None = None
    any_size: bool = False
    caveats: list[Caveat] = Field(default_factory=list)
    violations: list[Violation] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)
    objections: list[Note] | None = Field(None, description="For an ONNX target: why the node cannot stay as it is.")

    def as_it_is(self) -> "Finding":
        """Return the finding for a node that its target takes without a port."""
        kept = {"verdict": "exact", "reason": "The target takes it as it is.", "steps": [], "objections": []}
        caveats = [each for each in self.caveats if each.id == "width"]  # the one that is about the node itself
        code = self.code if self.verdict == "exact" else None
        return self.model_copy(update=kept | {"caveats": caveats, "code": code})


class Report(Record):
    inputs: dict[str, list[int | None] | None] = Field(default_factory=dict)
    assumed_batch: list[str] = Field(default_factory=list)
    layers: list[Finding]
    unexamined: list[str] = Field(default_factory=list, description="What may be pooling, but is in no pooling node.")
    objections: list[Note] | None = Field(
        None, description="For an ONNX target: what it has against the model as a whole, such as its opset."
    )

    @property
    def needs_rewriting(self) -> bool:
        """Whether a target that reads the model's own format objects to the model or to one of its layers."""
        return bool(self.objections) or any(layer.objections for layer in self.layers)
