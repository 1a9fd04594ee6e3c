"""The reply of `check`."""

from typing import Any

from pydantic import Field

from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.words import Word
from poolserve.schemas.operator.rules import Note, Record, Violation


class LayerVerdict(Word):
    """What `check` says of one layer, from the best to the worst."""

    VALID = "valid"  # and no target was named
    EXACT = "exact"
    APPROXIMATE = "approximate"
    UNKNOWN = "unknown"
    IMPOSSIBLE = "impossible"
    INVALID = "invalid"


class Unknown(Word):
    """Why a layer's verdict is `unknown`."""

    INPUT_TYPE = "input-type"  # its input's rank or dtype cannot be worked out
    INPUT_SIZE = "input-size"  # its input's sizes vary, and its port depends on them
    RUN_TIME_PARAMETER = "run-time-parameter"  # a parameter is not stored with the layer
    UNSUPPORTED = "unsupported"  # poolserve lacks the operator, or this use of it


class Finding(Record):
    """One pooling layer of a model, with its verdict and its port."""

    name: str
    op_type: str
    operator: str
    params: dict[str, Any]
    input: TensorSpec | None
    output: TensorSpec | None = None
    verdict: LayerVerdict = LayerVerdict.UNKNOWN
    unknown_because: Unknown | None = None
    steps: list[Step] = Field(default_factory=list)
    reason: str = ""
    code: str | None = None
    any_size: bool = False
    caveats: list[Caveat] = Field(default_factory=list)
    violations: list[Violation] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)
    objections: list[Note] | None = Field(
        None, description="For a target that reads the model's format: why the layer cannot stay as it is."
    )


class Report(Record):
    """Every pooling layer of a model, in the order in which they run."""

    inputs: dict[str, list[int | None] | None] = Field(default_factory=dict)
    assumed_batch: list[str] = Field(default_factory=list)
    layers: list[Finding]
    unexamined: list[str] = Field(default_factory=list, description="What may be pooling, but is in no pooling node.")
    objections: list[Note] | None = Field(
        None, description="For a target that reads the model's format: what it has against the whole model."
    )

    @property
    def needs_rewriting(self) -> bool:
        """Whether a target that reads the model's own format objects to the model or to one of its layers."""
        return bool(self.objections) or any(layer.objections for layer in self.layers)
