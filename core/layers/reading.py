"""Choose the operator that a text means. If frameworks read the same text differently, it is refused."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from poolserve.core.layers import assumptions, canonical, parsing, prints
from poolserve.core.layers.arguments import WrittenCall
from poolserve.core.layers.refusals import ambiguous
from poolserve.core.sizes import Sizes, dims_text, review_at_any_size
from poolserve.kernels.plan import Plan
from poolserve.schemas.names import Spelling, readings
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Json, plain
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, RuleError, listed, show


class TextReading(NamedTuple):
    """A text, and the operator that was chosen for it."""

    parsed: parsing.ParsedText
    could_be_printed: bool
    spelling: Spelling
    params: Json

    @property
    def operator(self) -> str:
        return self.spelling.model.name

    def notes_for(self, shape: Sizes | None) -> list[Note]:
        """Return the notes on what was left out of the text, or assumed about it, for an input of this shape."""
        notes = [*self.parsed.notes, *assumptions.on_library(self.parsed.call.name, self.spelling.name)]
        if self.could_be_printed:
            notes += assumptions.on_unprinted_options(self.spelling.model, self.params, shape)
        return notes


class _Candidate(NamedTuple):
    """One operator that a call could mean."""

    spelling: Spelling
    params: Json
    broken_rules: int


class _Meaning(NamedTuple):
    """What a candidate computes at any size."""

    identity: Hashable  # equal for candidates that give the same results
    description: str


def read_text(text: str, further_params: Mapping[str, Any]) -> TextReading:
    """Read a name, a line of code or a print. Raises `UnknownOperator` or `RuleError`."""
    parsed = parsing.parse(text)
    could_be_printed = prints.could_be_printed(parsed)
    call = parsed.call
    if could_be_printed:
        call = prints.as_it_was_made(call)
    chosen = _choose(text, call, plain(further_params))
    return TextReading(parsed, could_be_printed, chosen.spelling, chosen.params)


def _choose(text: str, call: WrittenCall, further_params: Json) -> _Candidate:
    """Return the first candidate that breaks the fewest rules. All that break none must agree.

    Both torch and MindSpore have `nn.MaxPool2d`. With `(3, 2, "same")` only MindSpore's is valid, and with `(3, 2)`
    both are and agree. With `(3)` their default strides differ, so that is refused.
    """
    candidates = []
    errors = []
    for spelling in readings(call.name):
        try:
            params = call.params(spelling, further_params)
        except RuleError as error:
            errors.append(error)
            continue
        violations = Review(spelling.model, params).violations
        candidates.append(_Candidate(spelling, params, len(violations)))

    valid = [candidate for candidate in candidates if candidate.broken_rules == 0]
    if errors and not valid:
        raise errors[0]
    if len(valid) > 1:
        _check_agreement(text, valid)
    return min(candidates, key=lambda candidate: candidate.broken_rules)


def _check_agreement(text: str, candidates: list[_Candidate]) -> None:
    """Refuse the text unless all candidates compute the same."""
    descriptions: dict[Hashable, str] = {}
    for candidate in candidates:
        meaning = _meaning_of(candidate)
        descriptions.setdefault(meaning.identity, f"{candidate.spelling.name} has {meaning.description}")
    if len(descriptions) == 1:
        return
    first = candidates[0]
    arguments = ", ".join(f"{name}={show(value)}" for name, value in first.params.items())
    raise ambiguous(
        f"{show(text)} is ambiguous: {listed(descriptions.values(), 'and')}."
        f" Name one, such as {first.spelling.name}({arguments})"
    )


def _meaning_of(candidate: _Candidate) -> _Meaning:
    model = candidate.spelling.model
    # An `output_size` is the same for every candidate, and would fit only one size of input.
    params = {name: value for name, value in candidate.params.items() if name not in model.call_parameters}
    review = review_at_any_size(model, params)
    if review.violations:
        return _Meaning(model.name, "other rules")
    plan = review.plan()
    return _Meaning(canonical.meaning_of(review.x, plan), _description_of(review.x, plan))


def _description_of(x: Input, plan: Plan) -> str:
    """Describe a valid call, such as "kernel 3x3, stride 2x2, padding 0x0, channels last"."""
    parts = [
        "kernel " + dims_text([axis.kernel for axis in x.axes]),
        "stride " + dims_text([axis.stride for axis in x.axes]),
        "padding " + dims_text([axis.pad_before for axis in x.axes]),
    ]
    if plan.channels_last:
        parts.append("channels last")
    if plan.indexing:
        parts.append("indices")
    return ", ".join(parts)
