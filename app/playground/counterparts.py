"""The same layer in each other framework: the best of the translations to its operators."""

from poolserve.app.playground.commands import keywords
from poolserve.schemas import OPERATORS
from poolserve.schemas.base import Operator
from poolserve.schemas.rules import Record
from poolserve.schemas.translation import OperatorStep, Step, TranslateRequest, Translation, translate
from poolserve.schemas.validation import TensorSpec

_VERDICTS = ("exact", "approximate", "impossible")


class Counterpart(Record):
    framework: str
    verdict: str
    steps: list[str]
    reason: str


def find(name: str, params: dict[str, object], x: TensorSpec, strict: bool) -> list[Counterpart]:
    source = OPERATORS[name]
    frameworks: dict[str, list[tuple[type[Operator], Translation]]] = {}
    for target in OPERATORS.values():
        if target.framework.name != source.framework.name:
            request = TranslateRequest(source=name, target=target.name, params=params, input=x, strict=strict)
            frameworks.setdefault(target.framework.name, []).append((target, translate(request)))
    best = {key: min(found, key=lambda each: _distance(source, *each))[1] for key, found in frameworks.items()}
    return [
        Counterpart(framework=key, verdict=each.verdict, steps=list(map(_as_code, each.steps)), reason=each.reason)
        for key, each in best.items()
    ]


def _distance(source: type[Operator], target: type[Operator], translation: Translation) -> tuple[int, ...]:
    """The last two favour an operator of the source's kind, as a lucky match would not survive another shape."""
    other_reduction = set(source.reductions).isdisjoint(target.reductions)
    other_windows = (None in source.roundings) != (None in target.roundings)
    return _VERDICTS.index(translation.verdict), len(translation.steps), other_reduction, other_windows


def _as_code(step: Step) -> str:
    if isinstance(step, OperatorStep):
        return f"{step.operator}({', '.join(keywords(step.params))})"
    ((verb, value),) = step
    return f"{verb} to {value}"
