"""What `check` needs from a model format. A new format implements `Reader`, and is listed in `checking.READERS`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from poolserve.schemas.messages.findings import Finding, Unknown
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note
from poolserve.schemas.targets import ModelFormat, Target


@dataclass
class FoundLayer:
    """One pooling layer of a model, as a call of an operator. A reader may subclass it to remember more."""

    name: str
    op_type: str  # what the model itself calls this kind of layer
    operator: str  # poolserve's name for that, which need not be in the registry
    params: dict[str, Any]
    input: TensorSpec | None  # None if its rank or its dtype is not known
    may_grow: bool = False  # it is within a loop, whose later turns can have other sizes
    notes: list[Note] = field(default_factory=list)
    unknown_because: Unknown | None = None
    reason: str = ""  # `unknown_because` as a sentence

    def mark_unknown(self, cause: Unknown, reason: str) -> None:
        """Record that the layer cannot be judged, and why."""
        self.unknown_because = cause
        self.reason = reason

    @property
    def key(self) -> str:
        """A text that is equal for layers that get the same answer, whatever their names."""
        call = [self.op_type, self.operator, self.params, str(self.input)]
        return json.dumps([call, self.may_grow, str(self.notes), self.unknown_because, self.reason])

    @property
    def ported_input(self) -> TensorSpec:
        """The input that a port has to take: in a loop, one of any size."""
        assert self.input
        if self.may_grow:
            return TensorSpec(shape=[None] * len(self.input.shape), dtype=self.input.dtype)
        return self.input


class ReadModel(Protocol):
    """A model that a reader has read."""

    @property
    def format(self) -> ModelFormat:
        """Its reader's key in `checking.READERS`."""

    @property
    def inputs(self) -> Mapping[str, list[int | None] | None]:
        """Each input's shape. A size that varies is None, and so is a shape whose rank is not known."""

    @property
    def assumed_batch(self) -> Sequence[str]:
        """The inputs whose batch varies, and is shown as 1."""

    @property
    def layers(self) -> Sequence[FoundLayer]:
        """The pooling layers, in the order in which they run."""

    def unexamined(self) -> list[str]:
        """Describe each part that may be pooling, but could not be read as a layer."""


class Objections(NamedTuple):
    """What a target has against a model in the format that it reads."""

    findings: list[Finding]  # one for each layer, with its `objections` filled in
    to_model: list[Note]  # those that concern no single layer


ModelT = TypeVar("ModelT", bound=ReadModel)


class Reader(Protocol[ModelT]):
    """One model format. Every reader is imported for every model, so each imports its libraries only when it reads."""

    description: str  # of what it takes; it follows "model must be" in an error

    def takes(self, source: object) -> bool:
        """Return whether `source`, a path or a live object, is meant for this reader."""

    def read(self, source: Any, example_input: Any) -> ModelT:
        """Find the pooling layers of a source that this reader takes. `example_input` is as `check` was given it."""

    def objections(self, model: ModelT, findings: list[Finding], target: Target) -> Objections:
        """Say why the model cannot go as it is to a target that reads this format.

        A format that no target reads can inherit this, which objects to nothing.
        """
        return Objections(findings, to_model=[])
