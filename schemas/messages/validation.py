"""The request and the reply of `validate`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from poolserve.schemas.messages.explanation import Resolved
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note, Record, Violation

STRICT = "Hold Ascend's limits in every case. If false, those that its document states conditionally are only notes."
Strict = Annotated[StrictBool, Field(description=STRICT)]


def _empty_if_null(params: object) -> object:
    return {} if params is None else params


Params = Annotated[dict[str, Any], BeforeValidator(_empty_if_null, json_schema_input_type=dict[str, Any] | None)]


class ValidateRequest(Record):
    params: Params = Field(default_factory=dict)
    input: TensorSpec | None = None
    strict: Strict = True


class Verdict(Record):
    valid: bool
    violations: list[Violation]
    output: TensorSpec | None = None
    indices: TensorSpec | None = None
    resolved: Resolved | None = None
    unchecked: list[str] = Field(description="The rules that need an `input`, if none was given.")
    notes: list[Note]
