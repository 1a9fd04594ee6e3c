"""Reads a question without tensors, for validation or translation, from its JSON body and its query together."""

from typing import Any

from poolserve.app.api.requests import PoolRequest, merge, option_text, parameters_in, query_fields, read_fields
from poolserve.app.http.problems import Problem
from poolserve.core.questions import input_fields
from poolserve.core.text import parse_shape

_OF_INPUT = ("shape", "dtype")
_RESERVED = ("input", "strict", "device", *_OF_INPUT)


def read(operator: str, body: dict[str, Any], query: bytes) -> dict[str, Any]:
    """The fields `params`, `input` and `strict`."""
    texts = query_fields(query)
    url = read_fields(operator, [pair for pair in texts if pair[0] not in _OF_INPUT])
    if "cast" in url.options:
        raise Problem(422, "cast is for pooling; here, give the input's dtype, such as dtype=float16")
    given = {} if body.get("input") is None else body["input"]
    of_input = merge(
        (given if isinstance(given, dict) else {"shape": given}).items(),
        ((name, body[name]) for name in _OF_INPUT if body.get(name) is not None),
        ((name, _shape(text) if name == "shape" else text) for name, text in texts if name in _OF_INPUT and text),
    )
    strict = [] if body.get("strict") is None else [("strict", option_text("strict", body["strict"]))]
    return {
        "params": merge(url.params.items(), parameters_in(body, _RESERVED).items()),
        "input": input_fields(operator, of_input) if of_input else None,
        "strict": PoolRequest({}, merge(url.options.items(), strict)).strict,
    }


def _shape(text: str) -> list[Any]:
    try:
        return parse_shape(text)
    except ValueError as error:
        raise Problem(422, str(error)) from None
