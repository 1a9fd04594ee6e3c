"""Reads a question without tensors, for validation or translation, from its JSON body and its query together."""

from typing import Any

from poolserve.app.api.requests import PoolRequest, merge, option_text, parameters_in, query_fields, read_fields
from poolserve.app.http.problems import Problem
from poolserve.core.answers.questions import input_fields
from poolserve.core.text import parse_shape

_OF_INPUT = ("shape", "dtype")
_RESERVED = ("input", "strict", "device", *_OF_INPUT)


def read(operator: str, body: dict[str, Any], query: bytes) -> dict[str, Any]:
    """Return the fields `params`, `input` and `strict` of the request's model."""
    texts = query_fields(query)
    in_query = read_fields(operator, [(name, text) for name, text in texts if name not in _OF_INPUT])
    if "cast" in in_query.options:
        raise Problem(422, "cast is for pooling; here, give the input's dtype, such as dtype=float16")
    of_input = _describe_input(body, texts)
    params = merge(in_query.params.items(), parameters_in(body, _RESERVED).items())
    x = input_fields(operator, of_input) if of_input else None
    options = list(in_query.options.items())
    if body.get("strict") is not None:
        options.append(("strict", option_text("strict", body["strict"])))
    return {"params": params, "input": x, "strict": PoolRequest(params, merge(options)).strict}


def _describe_input(body: dict[str, Any], texts: list[tuple[str, str]]) -> dict[str, Any]:
    """Gather the input's shape and dtype from `input`, which may be a bare shape, from beside it and from the query."""
    fields: list[tuple[str, Any]] = []
    if isinstance(body.get("input"), dict):
        fields += body["input"].items()
    elif body.get("input") is not None:
        fields.append(("shape", body["input"]))
    for name in _OF_INPUT:
        if body.get(name) is not None:
            fields.append((name, body[name]))
    for name, text in texts:
        if name == "shape" and text:
            fields.append((name, _shape(text)))
        elif name == "dtype" and text:
            fields.append((name, text))
    return merge(fields)


def _shape(text: str) -> list[int | str | None]:
    try:
        return parse_shape(text)
    except ValueError as error:
        raise Problem(422, str(error)) from None
