"""The `data` form: numbers in nested JSON lists."""

import itertools
import math
import reprlib
from typing import Any

import numpy as np
import orjson

from poolserve.kernels.plan import Array, Shape
from poolserve.schemas.tensors.elements import CastError, DType, TensorError, cast, check_shape

_SPECIALS = {"nan", "infinity", "+infinity", "-infinity", "inf", "+inf", "-inf"}
_JSON_NAMES = {bool: "true or false", type(None): "null", dict: "an object", str: "text"}


def read(data: object, dtype: DType, shape: Shape | None = None) -> Array:
    """With `shape`, the data may also be one flat list. Integers stay exact, and nothing wraps or is truncated."""
    found, values, kinds = _flatten(data)
    flat_or_empty = len(found) <= 1 or not values
    if shape is not None and shape != found and not (flat_or_empty and math.prod(shape) == len(values)):
        raise TensorError(f"shape is {list(shape)}, but data has the shape {list(found)}")
    allowed = {"f": {int, float, str}, "c": {int, float}, "b": {int, bool}}.get(dtype.kind, {int, float})
    if odd := kinds - allowed:
        raise TensorError(f"data holds {_JSON_NAMES[odd.pop()]} where {dtype.name} needs a number")
    try:
        array = _integers(values, kinds, dtype) if dtype.kind in "iu" else _floats(values, kinds, dtype)
    except (OverflowError, CastError):
        raise TensorError(f"data holds a number outside the range of {dtype.name}") from None
    return array.reshape(found if shape is None else shape)


def _flatten(data: object) -> tuple[Shape, list[Any], set[type]]:
    shape: list[int] = []
    level: list[Any] = [data]
    while list in (kinds := set(map(type, level))):
        if len(kinds) > 1 or len(set(map(len, level))) > 1:
            raise TensorError(f"data is ragged: the items at depth {len(shape)} are not all lists of one length")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return check_shape(shape), level, kinds


def _floats(values: list[Any], kinds: set[type], dtype: DType) -> Array:
    for text in {value for value in values if type(value) is str} if str in kinds else ():
        if text.lower() not in _SPECIALS:
            raise TensorError(
                f"data holds the text {reprlib.repr(text)}; only NaN, Infinity and -Infinity may be quoted"
            )
    return cast(np.fromiter(values, np.float64, len(values)), dtype)


def _integers(values: list[Any], kinds: set[type], dtype: DType) -> Array:
    for value in values if float in kinds else ():
        if type(value) is float and not (value.is_integer() and abs(value) < 2**53):
            raise TensorError(f"data holds {value}, which is not an exact integer as {dtype.name} needs")
    return np.array(list(map(int, values)) if float in kinds else values, dtype)


def write(array: Array) -> bytes:
    """JSON text, with NaN and the infinities as strings."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" not in text:
        return text
    specials = array[~np.isfinite(array)]
    names = np.array([b'"NaN"', b'"Infinity"', b'"-Infinity"'], object)[(specials > 0) + 2 * (specials < 0)]
    return text.replace(b"null", b"%b") % tuple(names)
