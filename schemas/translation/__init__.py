"""Translate one operator's parameters into another's.

There is no table of pairs. The source's plan becomes lines, one for each pooled axis (`lines`). The tensor is
arranged for the target (`layouts`), which spells guesses (`spellings`) that are lowered and compared (`matching`).
Failing one step, the work is divided (`routes`, `chains`).
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Literal

from pydantic import Field

from poolserve.kernels.plan import Plan, Reduction
from poolserve.schemas.operator.common_rules import nearest_dtype
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Level, Record, listed
from poolserve.schemas.translation import reasons, routes, unpooling
from poolserve.schemas.translation.layouts import Dims
from poolserve.schemas.translation.lines import Line, lines_of, term_of
from poolserve.schemas.translation.matching import Goal, Match
from poolserve.schemas.translation.steps import CastStep, OperatorStep, ReshapeStep, Step, TransposeStep, simplified
from poolserve.schemas.validation import Params, Strict, TensorSpec, find_operator

__all__ = [
    "CastStep",
    "OperatorStep",
    "ReshapeStep",
    "Step",
    "TranslateRequest",
    "Translation",
    "TransposeStep",
    "translate",
]


class TranslateRequest(Record):
    source: str = Field(examples=["torch.nn.MaxPool2d"])
    target: str = Field(examples=["onnx.MaxPool"])
    params: Params = Field(default_factory=dict, examples=[{"kernel_size": 3, "stride": 2, "ceil_mode": True}])
    input: TensorSpec
    strict: Strict = True


class Translation(Record):
    verdict: Literal["exact", "approximate", "impossible"]
    steps: list[Step]
    reason: str


def translate(request: TranslateRequest) -> Translation:
    """Raises `RuleError` if the source's own call is not valid."""
    source, target = find_operator(request.source), find_operator(request.target)
    call = request.params, request.input.shape, request.input.dtype
    review = Review(source, *call, strict=request.strict)
    plan, x = review.plan(), review.x
    if source is target and not Review(source, *call).violations:
        step = OperatorStep(operator=target.name, params=request.params)
        return Translation(verdict="exact", steps=[step], reason="The target is the source.")
    lines = lines_of(x, plan)
    if not (goal := _goal(plan, lines, target, request.strict)):
        theirs = listed(reasons.NOUNS[reduction] for reduction in target.reductions)
        reason = f"The source computes {reasons.NOUNS[plan.reduction]}, but {target.name} computes {theirs}."
        return Translation(verdict="impossible", steps=[], reason=reason)
    dims: Dims = (*x.shape[: x.dims.start], *lines, *x.shape[x.dims.stop :])
    matches = unpooling.route(goal, plan, x) if plan.reduction is Reduction.UNPOOL else routes.route(goal, plan, dims)
    if not matches:
        return Translation(verdict="impossible", steps=[], reason=reasons.obstacle(goal, dims))
    differences = list(reasons.differences(goal, plan, matches))
    summed = " with the same divisor, so only rounding can differ" * (plan.reduction in (Reduction.AVG, Reduction.LP))
    sentences = differences or [f"Each output cell comes from the same input cells{summed}."]
    return Translation(
        verdict="approximate" if differences else "exact",
        steps=_steps(goal, plan, matches),
        reason=" ".join(dict.fromkeys([*sentences, *reasons.remarks(goal, plan, matches)])),
    )


def _goal(plan: Plan, lines: Sequence[Line], target: type[Operator], strict: bool) -> Goal | None:
    """The target's own reduction, or another that comes to the same here: a signed 1-norm is a sum, for one."""
    term, able = term_of(plan, lines), [plan.reduction]
    if plan.reduction is not Reduction.UNPOOL and term == (1, False):
        able += [Reduction.AVG, Reduction.LP, *[Reduction.MAX] * all(line.copies for line in lines)]
    reduction = next((reduction for reduction in able if reduction in target.reductions), None)
    dtype = plan.dtype.name if plan.dtype.name in target.dtypes else nearest_dtype(plan.dtype.name, target.dtypes)
    has_limits = any(rule.level is Level.LIMIT for rule in target.rules)
    return Goal(target, reduction, term, dtype, strict=strict or not has_limits) if reduction else None


def _steps(goal: Goal, plan: Plan, matches: Sequence[Match]) -> list[Step]:
    def casts(*dtypes: str) -> list[Step]:
        return [CastStep(cast=dtype) for earlier, dtype in pairwise(dtypes) if dtype != earlier]

    calls = [one.layout.around(OperatorStep(operator=goal.target.name, params=one.params)) for one in matches]
    before = casts(plan.dtype.name, *["float16"] * plan.through_float16, goal.dtype)
    return before + simplified(chain(*calls)) + casts(goal.dtype, plan.dtype.name)
