"""Choose what a layer means. Where frameworks read the same text differently, it is refused."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from poolserve.core.layers import assumptions, live, parsing
from poolserve.core.layers.assumptions import Sizes
from poolserve.core.layers.source import refusal
from poolserve.core.sizes import review_of
from poolserve.kernels import forking
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import Spelling, readings, spellings
from poolserve.schemas.operator.parameters import Json, plain
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, RuleError, listed, show


class Reading(NamedTuple):
    spelling: Spelling
    params: Json


def of_object(layer: object, params: Mapping[str, Any]) -> tuple[str, Json]:
    name, own = live.read(layer)
    return name, parsing.WrittenCall(name, (), plain(own)).params(spellings()[name], plain(params))


def of_text(text: str, params: Mapping[str, Any]) -> tuple[str, Json, Callable[[Sizes | None], list[Note]]]:
    parsed = parsing.parse(text)
    is_printed = assumptions.is_printed(parsed)
    call = _without_added_axis(parsed.call) if is_printed else parsed.call
    chosen = _choose(text, call, plain(params))
    model = chosen.spelling.model

    def notes_for(shape: Sizes | None) -> list[Note]:
        notes = [*parsed.notes, *assumptions.on_library(call.name, chosen.spelling.name)]
        if is_printed:
            notes += assumptions.on_unprinted_options(model, chosen.params, shape)
        return notes

    return model.name, chosen.params, notes_for


def _without_added_axis(printed: parsing.WrittenCall) -> parsing.WrittenCall:
    """Return a print of MindSpore's 1-D layer as it was made: it shows `kernel_size=3` as `(1, 3)`."""
    if not printed.name.endswith("1d") or "pad_mode" not in printed.keywords:
        return printed
    keywords = dict(printed.keywords)
    for name, value in printed.keywords.items():
        if isinstance(value, list) and len(value) > 1 and all(size == 1 for size in value[:-1]):
            keywords[name] = value[-1]
    return printed._replace(keywords=keywords)


def _choose(text: str, call: parsing.WrittenCall, params: Json) -> Reading:
    """Return the reading that breaks the fewest rules. Those that break none must agree."""
    found = []
    errors = []
    for spelling in readings(call.name):
        try:
            found.append(Reading(spelling, call.params(spelling, params)))
        except RuleError as error:
            errors.append(error)
    faults = [len(Review(each.spelling.model, each.params).violations) for each in found]
    if errors and 0 not in faults:
        raise errors[0]
    takers = [each for each, count in zip(found, faults, strict=True) if count == 0]
    if len(takers) > 1:
        _check_agreement(text, takers)
    return found[faults.index(min(faults))]


def _check_agreement(text: str, takers: list[Reading]) -> None:
    meanings: dict[Hashable, tuple[Reading, str]] = {}
    for reading in takers:
        meaning, words = _meaning(reading)
        meanings.setdefault(meaning, (reading, words))
    if len(meanings) > 1:
        ways = listed((f"{reading.spelling.name} has {words}" for reading, words in meanings.values()), "and")
        arguments = ", ".join(f"{name}={show(value)}" for name, value in takers[0].params.items())
        example = f"{takers[0].spelling.name}({arguments})"
        raise refusal("layer-ambiguous", f"{show(text)} is ambiguous: {ways}. Name one, such as {example}")


def _meaning(reading: Reading) -> tuple[Hashable, str]:
    """What it computes at any size, and that in words."""
    with forking.postponed():
        from poolserve.core.lines import (
            Line,  # slow to import, and seldom needed
            division,
        )

    model = reading.spelling.model
    rank = model.rank or len(model.example.shape) - 2
    # An `output_size` is the same in every reading, and would fit only one size of input.
    params = {name: value for name, value in reading.params.items() if name not in model.call_parameters}
    review = review_of(model, params, TensorSpec(shape=[None] * (rank + 2), dtype=model.example.dtype), True)
    if review.violations:
        return model.name, "other rules"
    x, plan = review.x, review.plan()
    divisor, factor = division(x, plan)
    lines = [Line(window, (size, size), divisor) for window, size in zip(x.windows, x.sizes, strict=True)]
    weights = [line.weight for line in lines] if divisor else None
    meaning = plan.channels_last, plan.indexing is None, factor, str(weights), *(line.form for line in lines)
    sizes = {name: "x".join(str(getattr(axis, name)) for axis in x.axes) for name in ("kernel", "stride", "pad_before")}
    words = f"kernel {sizes['kernel']}, stride {sizes['stride']}, padding {sizes['pad_before']}"
    return meaning, words + ", channels last" * plan.channels_last + ", indices" * bool(plan.indexing)
