"""A layer as people have it: under any of its names, as a call in text, or as a live object."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from poolserve.kernels import forking
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import Note

# Gives what was left out of a text or assumed about it, for an input's shape, or for None if that is unknown.
NotesFor = Callable[[Sequence[int | str | None] | None], list[Note]]


def resolve(layer: object, params: Mapping[str, Any] = {}) -> tuple[str, dict[str, Any], NotesFor]:
    """Return the operator's name, all its parameters, and the notes on how it was read, which the user must be shown.

    Raises `UnknownOperator`, or `RuleError` for text that is unclear.

    The operator may be one that `OPERATORS` does not list, such as `mindspore.ops.MaxPool`. `find_operator` and
    `describe` know those too.
    """
    if type(layer) is str and layer in OPERATORS:
        return layer, dict(params), _no_notes
    with forking.postponed():
        from poolserve.core.layers import reading  # which a plain name does without

    if isinstance(layer, str):
        return reading.of_text(layer, params)
    return *reading.of_object(layer, params), _no_notes


def _no_notes(shape: object) -> list[Note]:
    return []


def likeliest(text: str) -> str:
    """An operator that a name or a call could mean, by which to read the text of further parameters."""
    if text in OPERATORS:
        return text
    with forking.postponed():
        from poolserve.core.layers import parsing
        from poolserve.schemas import names

    return names.readings(parsing.parse(text).call.name)[0].model.name
