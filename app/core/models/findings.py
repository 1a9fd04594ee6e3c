"""Judges one pooling layer of a model: whether it is legal, and what it becomes in a target."""

from typing import Any

from pydantic import Field

from poolserve.app.core.models.onnx_layers import PoolingNode
from poolserve.schemas import OPERATORS, validation
from poolserve.schemas.operator.rules import Note, Record, Violation
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.translation import Caveat, Step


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


def judge(backend: Any, layer: PoolingNode, target: str | None) -> Finding:
    """`backend` is `poolserve` itself or a client."""
    operator, params, x = layer.operator, layer.params, layer.input
    found = Finding(name=layer.name, op_type=layer.op_type, operator=operator, params=params, input=x)
    if operator not in OPERATORS:
        found.reason = f"poolserve has no operator {operator}."
        return found
    if params.keys() <= OPERATORS[operator].parameters().keys():
        verdict = backend.validate(operator, **dict(x or {}), **params)
    else:  # as a keyword, an unknown attribute could be taken for one of the call's own options
        verdict = validation.validate(operator, validation.ValidateRequest(params=params, input=x))
    found.output, found.violations, found.notes = verdict.output, verdict.violations, verdict.notes
    if not verdict.valid:
        found.verdict = "invalid"
    elif x is None:
        found.reason = "Its shapes are not known. Give the shape of any input that has a ? in it."
    elif target:
        found = found.model_copy(update=dict(backend.translate(operator, target, **dict(x), **params)))
    else:
        found.verdict = "valid"
    return found
