"""Check a call against its operator's rules, to answer a question or before computing it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from numpy.typing import DTypeLike
from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from poolserve.kernels.plan import Plan
from poolserve.schemas import OPERATORS
from poolserve.schemas.explanation import Resolved, explain
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, Record, Violation, closest, show


class UnknownOperator(LookupError):
    pass


class TensorSpec(Record):
    shape: list[StrictInt] = Field(examples=[[1, 3, 32, 32]])
    dtype: str = Field(examples=["float32"])


STRICT = "Hold Ascend's limits in every case. If false, those that its document states conditionally are only notes."
Strict = Annotated[StrictBool, Field(description=STRICT)]
Params = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given, dict[str, Any] | None)]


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


def find_operator(name: str) -> type[Operator]:
    if name in OPERATORS:
        return OPERATORS[name]
    endings = [known for known in OPERATORS if known.lower().endswith(f".{name.lower()}")]
    raise UnknownOperator(f"there is no operator {show(name)}; the closest is {closest(name, endings or OPERATORS)}")


def plan_for(
    operator: str, params: Mapping[str, Any], shape: Iterable[int], dtype: DTypeLike, strict: bool = True
) -> Plan:
    """The plan of a call, or a `RuleError` with the violations that `validate` gives."""
    return Review(find_operator(operator), params, shape, dtype, strict=strict).plan()


def validate(operator: str, request: ValidateRequest) -> Verdict:
    shape, dtype = (request.input.shape, request.input.dtype) if request.input else (None, None)
    found = Review(find_operator(operator), request.params, shape, dtype, advice=True, strict=request.strict)
    verdict = Verdict(
        valid=not found.violations, violations=found.violations, unchecked=found.unchecked, notes=found.notes
    )
    if verdict.valid and request.input:
        plan = found.plan()
        verdict.output = TensorSpec(shape=list(plan.output_shape), dtype=found.x.dtype)
        if plan.index_dtype is not None:
            verdict.indices = TensorSpec(shape=list(plan.output_shape), dtype=plan.index_dtype.name)
        verdict.resolved = explain(found.x, plan)
    return verdict
