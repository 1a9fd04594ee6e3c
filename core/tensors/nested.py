"""The `data` form: numbers in nested JSON lists."""

import functools
import itertools
import math
import operator
import reprlib
from array import array as typed_list
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pydantic_core

from poolserve.core.tensors.elements import CastError, TensorError, cast, check_rank, check_shape, find
from poolserve.kernels.dtypes import BFLOAT16, DType, float_limits, is_float, is_integer
from poolserve.kernels.plan import Array, Shape

STEP = 1 << 16
_ITEMS_AT_ONCE = 1 << 16
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[,]"))
_LONGEST_STEP = 1 << 20
_OPEN, _CLOSE, _COMMA, _SPACE = b"[], "
_NOT_NUMBERS = "data is not valid JSON: a value is missing or is not a number"
_SPECIALS = {"nan", "infinity", "+infinity", "-infinity", "inf", "+inf", "-inf"}
_JSON_NAMES = {bool: "true or false", type(None): "null", dict: "an object", str: "text"}


def read(data: object, dtype: DType, shape: Shape | None = None, keeps_integers: bool = False) -> Array:
    """From lists, or a view of their JSON text. With `shape`, they may also be one flat list.

    Integers stay exact, and nothing wraps or is truncated. With `keeps_integers`, a float dtype may not round one.
    """
    array = (_from_text if isinstance(data, memoryview) else _from_lists)(data, dtype, keeps_integers)
    if shape is None or shape == array.shape:
        return array
    if (array.ndim > 1 and array.size) or math.prod(shape) != array.size:
        raise TensorError(f"shape is {list(shape)}, but data has the shape {list(array.shape)}")
    return array.reshape(shape)


def _from_text(text: Any, dtype: DType, keeps_integers: bool) -> Array:
    """A step at a time, so that the numbers never all exist as Python objects."""
    array, filled = np.empty(len(text) // 2, dtype), 0  # room for the most values; unused pages cost nothing
    punctuation = []
    for step in _steps(text):
        _check_brackets(step)
        punctuation.append(step.translate(None, _NOT_PUNCTUATION))
        numbers = step.removeprefix(b",").replace(b"[", b" ").replace(b"]", b" ")
        try:
            values = pydantic_core.from_json(b"[%b]" % numbers)
        except ValueError:
            raise TensorError(_NOT_NUMBERS) from None
        array[filled : filled + len(values)] = _from_lists(values, dtype, keeps_integers)
        filled += len(values)
    if filled != math.prod(shape := _shape_of(b"".join(punctuation))):
        raise TensorError(_NOT_NUMBERS)
    return array[:filled].reshape(shape)


def _steps(text: memoryview) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = comma if (comma := find(text, b",", start + STEP)) >= 0 else len(text)
        if end - start > _LONGEST_STEP:
            raise TensorError(f"data holds over {_LONGEST_STEP - STEP} bytes without a comma")
        yield bytes(text[start:end])
        start = end


def _check_brackets(step: bytes) -> None:
    """Values and punctuation are read apart, so neither shows a value on the wrong side of a bracket."""
    text = np.frombuffer(step + b",", np.uint8)
    opened, closed = (text[np.flatnonzero(text == bracket) + 1] for bracket in (_OPEN, _CLOSE))
    if min(opened.min(initial=255), closed.min(initial=255)) <= _SPACE:
        _check_brackets(step.translate(None, bytes(range(_SPACE + 1))))
    elif ((opened == _COMMA) | (opened == _CLOSE)).any() or ((closed != _COMMA) & (closed != _CLOSE)).any():
        raise TensorError("data is not valid: a list is empty, or a value or a comma is missing")


def _shape_of(punctuation: bytes) -> Shape:
    """From the innermost list outwards, the first list at each depth must repeat its own first item."""
    rank = len(punctuation) - len(punctuation.lstrip(b"["))
    check_rank(rank)
    shape, item = [], b""
    for depth in range(1, rank + 1):
        first = punctuation[rank - depth : punctuation.find(b"]" * depth) + depth if depth < rank else None]
        shape.append((len(first) - 1) // (len(item) + 1))
        if first != b"[%b%b]" % ((item + b",") * (shape[-1] - 1), item):
            raise TensorError("data is ragged, or its brackets do not match")
        item = first
    return tuple(reversed(shape))


def _from_lists(data: Any, dtype: DType, keeps_integers: bool) -> Array:
    shape, values, kinds = flatten(data)
    allowed = {int, bool} if dtype.kind == "b" else {int, float, str} if is_float(dtype) else {int, float}
    if odd := kinds - allowed:
        raise TensorError(f"data holds {_JSON_NAMES[odd.pop()]} where {dtype.name} needs a number")
    try:
        array = (_integers if is_integer(dtype) else _floats)(values, kinds, dtype)
    except (OverflowError, CastError):
        raise TensorError(f"data holds a number outside the range of {dtype.name}") from None
    if keeps_integers and int in kinds and is_float(dtype):
        for at in np.flatnonzero(abs(array) >= 2 ** (float_limits(dtype).nmant + 1)):
            if type(values[at]) is int and values[at] != int(array[at]):
                mend = 'name a dtype, such as {"dtype": "int64", "data": [...]}, or cast to one'
                raise TensorError(f"data holds {values[at]}, which the default {dtype.name} would round; {mend}")
    return array.reshape(shape)


def flatten(data: object) -> tuple[Shape, list[Any], set[type]]:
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
    # Python's array refuses a number that is out of range, which NumPy 1.26 would wrap around.
    return np.frombuffer(typed_list(dtype.char, map(int, values) if float in kinds else values), dtype)


@functools.lru_cache(256)
def count_items(shape: Shape) -> int:
    """Return how many numbers and lists a tensor is written as. Shape (3, 1) has 3 and 4, and (3, 0) has 0 and 4."""
    return sum(itertools.accumulate(shape, operator.mul, initial=1))


def write(array: Array) -> bytes:
    """JSON text, with NaN and the infinities as strings."""
    return b"".join(write_in_steps(array))


def write_in_steps(array: Array) -> Iterator[bytes]:
    """Yield the text of `write` in pieces.

    orjson holds the GIL, and takes over 100 bytes for each list, so it is given only a few rows at a time.
    """
    if count_items(array.shape) <= _ITEMS_AT_ONCE:
        yield _write_whole(array)
        return
    rows = _ITEMS_AT_ONCE // count_items(array.shape[1:])
    for start in range(0, len(array), max(rows, 1)):
        yield b"," if start else b"["
        if rows:
            yield _write_whole(array[start : start + rows])[1:-1]
        else:
            yield from write_in_steps(array[start])
    yield b"]"


def _write_whole(array: Array) -> bytes:
    array = np.ascontiguousarray(array, np.float32 if array.dtype == BFLOAT16 else array.dtype.newbyteorder("="))
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:  # only null has one, and a single byte is much quicker to seek
        return text
    specials = array[~np.isfinite(array)]
    names = np.array([b'"NaN"', b'"Infinity"', b'"-Infinity"'], object)[(specials > 0) + 2 * (specials < 0)]
    return text.replace(b"null", b"%b") % tuple(names)
