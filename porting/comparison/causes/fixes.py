"""Put a candidate into words: what the other side did, and what it must be given instead."""

from typing import NamedTuple

from poolserve.kernels.plan import Divisor
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.causes.cause import Candidate, Change
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.messages.comparison import FoundCause
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import show


class Fix(NamedTuple):
    text: str
    params: Json  # those of the operator that the text names


def describe(candidate: Candidate, case: Case) -> FoundCause:
    """Return the reply's entry for a candidate that reproduces the observed output."""
    texts = []
    params: Json = {}
    before = case.meant
    for change in candidate:
        fix = _fix(change, before, case)
        if fix.text not in texts:
            texts.append(fix.text)
        params |= fix.params
        before = change.variant
    return FoundCause(
        kinds=[change.cause.kind for change in candidate],
        message=_message(candidate),
        fix="; ".join(texts),
        fix_operator=case.signature.operator if params else None,
        fix_params=params,
    )


def _message(candidate: Candidate) -> str:
    if len(candidate) == 1:
        return candidate[0].message
    return ", and ".join(change.message_beside_others or change.message for change in candidate)


def _fix(change: Change, before: Variant, case: Case) -> Fix:
    """Return what undoes a change that was made to `before`: in the operator's parameters, or else in words."""
    if change.cause.is_parameter:
        params = _changed_parameters(change, before, case)
        if params:
            return Fix(", ".join(f"{name}={show(value)}" for name, value in params.items()), params)
    return Fix(change.cause.advice(case.meant, case.x.dtype), {})


def _changed_parameters(change: Change, before: Variant, case: Case) -> Json:
    """Return the parameters that a change affects, with the values that were meant.

    If it rounds the size up, torch's spelling differs only in `ceil_mode`, which gives `{"ceil_mode": False}`.
    """
    meant = _spelled(case.operator, case.meant)
    old = _spelled(case.operator, before)
    new = _spelled(case.operator, change.variant)
    return {name: value for name, value in meant.items() if old.get(name) != new.get(name)}


def _spelled(operator: type[Operator], variant: Variant) -> Json:
    """Return the operator's parameters that come nearest to a variant. There are none unless its windows slide."""
    windows = []
    for window, axis in zip(variant.windows, variant.axes, strict=True):
        if isinstance(window, Sliding):
            windows.append(window._replace(before=axis.pad_before, after=axis.pad_after))
    if not windows or operator.is_only_adaptive():
        return {}
    divisor = variant.divisor or Divisor.PADDED
    params = operator.spell(WindowSpec(variant.reduction, windows, variant.channels_last, divisor))
    return {name: params[name] for name in operator.parameters() if name in params}
