"""The same layer in each other framework: the best of the translations to its operators."""

from poolserve.app.playground.commands import keywords
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import Record
from poolserve.schemas.translation import OperatorStep, Step, TranslateRequest, Translation, ranking, translate
from poolserve.schemas.validation import TensorSpec


class Counterpart(Record):
    framework: str
    verdict: str
    steps: list[str]
    reason: str


def find(name: str, params: dict[str, object], x: TensorSpec, strict: bool) -> list[Counterpart]:
    frameworks: dict[str, dict[str, Translation]] = {}
    for target in OPERATORS.values():
        if target.framework.name != OPERATORS[name].framework.name:
            request = TranslateRequest(source=name, target=target.name, params=params, input=x, strict=strict)
            frameworks.setdefault(target.framework.name, {})[target.name] = translate(request)
    best = {framework: ranking.best(name, found) for framework, found in frameworks.items()}
    return [
        Counterpart(framework=key, verdict=each.verdict, steps=list(map(_as_code, each.steps)), reason=each.reason)
        for key, each in best.items()
    ]


def _as_code(step: Step) -> str:
    if isinstance(step, OperatorStep):
        return f"{step.operator}({', '.join(keywords(step.params))})"
    ((verb, value),) = step
    return f"{verb} to {value}"
