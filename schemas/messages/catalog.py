"""The replies of `operators` and `describe`."""

from typing import Any

from pydantic import Field

from poolserve.kernels.plan import Reduction
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Level, Record


class OperatorSummary(Record):
    name: str
    framework: str
    summary: str
    reductions: list[Reduction]
    source: str
    takes_indices: bool


class OperatorList(Record):
    operators: list[OperatorSummary]


class RuleInfo(Record):
    id: str
    description: str
    params: list[str]
    level: Level = Field(description="A `limit` is a violation, or only a note if `strict` is false.")
    error_type: str | None
    source: str


class ExampleCall(TensorSpec):
    params: dict[str, Any]
    indices: list[int] | None = Field(description="Unpooling's second tensor, flat.")


class OperatorInfo(OperatorSummary):
    dtypes: list[str]
    ranks: list[int]
    parameters: dict[str, Any] = Field(description="The JSON schema of `params`.")
    example: ExampleCall
    rules: list[RuleInfo]
