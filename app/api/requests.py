"""What the APIs share in reading a request: parameters and options from text, and JSON without tensors."""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel

from poolserve.app.http.exchange import Exchange
from poolserve.app.http.problems import Problem
from poolserve.app.http.service import MAX_PARAMS_BYTES
from poolserve.core.call import Tensors
from poolserve.core.roles import Role
from poolserve.core.tensors import documents
from poolserve.core.text import parse_params
from poolserve.kernels.dtypes import NUMBERS
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.operator.parameters import TRUTH

Model = TypeVar("Model", bound=BaseModel)

TENSORS = (Role.INPUT, Role.INDICES)  # those that a layer itself can take
OPTIONS = ("device", "cast", "strict")
_TRUTH = TRUTH | {"1": True, "0": False}


@dataclass(frozen=True)
class PoolRequest:
    """What a request asks for. `form` says how a JSON request wrote its input, as the reply will be written alike."""

    params: Mapping[str, Any]
    options: Mapping[str, str]
    tensors: Tensors = field(default_factory=dict)
    form: documents.Form | None = None
    backward: bool = False

    @property
    def device(self) -> str:
        return self.options.get("device", "auto")

    @property
    def strict(self) -> bool:
        word = self.options.get("strict", "true")
        if word not in _TRUTH:
            raise Problem(422, f"strict is {reprlib.repr(word)}, but must be true or false")
        return _TRUTH[word]

    @property
    def cast(self) -> str | None:
        name = self.options.get("cast")
        if name is not None and name not in NUMBERS:
            raise Problem(422, f"cast is {reprlib.repr(name)}, but must be one of {', '.join(NUMBERS)}")
        return name


@functools.lru_cache(256)
def read_query(operator: str, query: bytes) -> PoolRequest:
    return read_fields(operator, query_fields(query))


def query_fields(query: bytes) -> list[tuple[str, str]]:
    if len(query) > MAX_PARAMS_BYTES:
        raise Problem(414, f"the query string is longer than {MAX_PARAMS_BYTES} bytes")
    text = query.decode(errors="replace")
    for pair in text.split("&"):
        if pair and "=" not in pair:  # a bare flag would silently be false
            raise Problem(422, f"{reprlib.repr(pair)} in the query is not NAME=VALUE, such as ceil_mode=true")
    return parse_qsl(text, keep_blank_values=True)


def read_fields(operator: str, fields: list[tuple[str, str]]) -> PoolRequest:
    """Read the NAME=VALUE texts of a query or a form, as the operator's parameters and the request's options."""
    options = merge((name, option_text(name, text)) for name, text in fields if name in OPTIONS and text)
    params = parse_params(operator, [(name, text) for name, text in fields if name not in OPTIONS])
    return PoolRequest(params, options)


def option_text(name: str, value: object) -> str:
    """Return an option's value in one spelling, so that `cast=half` and `cast=float16` agree."""
    if name == "cast":
        return dtype_name(str(value))
    return str(value).strip().lower()


def parameters_in(fields: Mapping[str, Any], reserved: Iterable[str]) -> dict[str, Any]:
    """Return a JSON object's parameters: those in `params`, and those beside it whose names are not reserved."""
    params = fields.get("params")
    if params is None:
        params = {}
    if not isinstance(params, dict):
        raise Problem(400, "params must be an object")
    beside = fields.keys() - {"params", *reserved}
    if not beside:
        return params
    return merge(params.items(), [(name, value) for name, value in fields.items() if name in beside])


def merge(*groups: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Join groups of named values. A name may come twice only with the same value."""
    merged: dict[str, Any] = {}
    for group in groups:
        for name, value in group:
            if name in merged and merged[name] != value:
                raise Problem(422, f"{reprlib.repr(name)} is given twice, with different values")
            merged[name] = value
    return merged


async def read_object(exchange: Exchange) -> dict[str, Any]:
    """Read a JSON body that holds no tensor, whatever its Content-Type. An empty body is an empty object."""
    start = await exchange.body.peek(MAX_PARAMS_BYTES + 1)
    if len(start) > MAX_PARAMS_BYTES:
        raise Problem(413, f"the body is longer than {MAX_PARAMS_BYTES} bytes; send the input's shape, not its data")
    if not start:
        return {}
    return await exchange.parse_json(await exchange.body.read())


async def read_model(exchange: Exchange, model: type[Model]) -> Model:
    return model.model_validate(await read_object(exchange))
