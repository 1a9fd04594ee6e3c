"""A layer as people have it: under any of its names, as a call in text, or as a live object."""

from collections.abc import Mapping
from typing import Any

from poolserve.schemas import OPERATORS


def resolve(layer: object, params: Mapping[str, Any] = {}) -> tuple[str, dict[str, Any]]:
    """The operator's name and all its parameters. Raises `UnknownOperator`, or `RuleError` for text that is unclear.

    The operator may be one that `OPERATORS` does not list, such as `mindspore.ops.MaxPool`. `find_operator` and
    `describe` know those too.
    """
    if type(layer) is str and layer in OPERATORS:
        return layer, dict(params)
    from poolserve.schemas.layers import reading  # which a plain name does without

    return reading.of_text(layer, params) if isinstance(layer, str) else reading.of_object(layer, params)


def likeliest(text: str) -> str:
    """An operator that a name or a call could mean, by which to read the text of further parameters."""
    if text in OPERATORS:
        return text
    from poolserve.schemas.layers import names, parsing

    return names.readings(parsing.parse(text).name)[0].model.name
