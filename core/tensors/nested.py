"""The `data` form: numbers in nested JSON lists."""

import functools
import itertools
import math
import operator
import reprlib
from array import array as typed_list
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
import pydantic_core

from poolserve.core.tensors.elements import CastError, TensorError, cast, check_rank, check_shape, find
from poolserve.kernels.dtypes import BFLOAT16, DType, float_limits, is_float, is_integer
from poolserve.kernels.plan import Array, Shape

STEP = 1 << 16  # bytes of text that are read at once
_LONGEST_STEP = 1 << 20  # a step goes on to the next comma
_ITEMS_AT_ONCE = 1 << 16  # numbers and lists that are written at once

_OPEN = ord("[")
_CLOSE = ord("]")
_COMMA = ord(",")
_SPACE = ord(" ")
_BLANKS = bytes(range(_SPACE + 1))
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[,]"))
_NOT_NUMBERS = "data is not valid JSON: a value is missing or is not a number"
_NON_FINITE_NAMES = {"nan", "infinity", "+infinity", "-infinity", "inf", "+inf", "-inf"}
_JSON_NAMES = {bool: "true or false", type(None): "null", dict: "an object", str: "text"}


class FlatLists(NamedTuple):
    shape: Shape
    values: list[Any]  # in C order
    types: set[type]  # of the values


def read(data: object, dtype: DType, shape: Shape | None = None, keeps_integers: bool = False) -> Array:
    """Read nested lists, or a view of their JSON text. With `shape`, they may also be one flat list.

    Integers stay exact, and nothing wraps or is truncated. With `keeps_integers`, a float dtype may not round one.
    """
    if isinstance(data, memoryview):
        array = _from_text(data, dtype, keeps_integers)
    else:
        array = _from_lists(data, dtype, keeps_integers)
    if shape is None or shape == array.shape:
        return array
    may_be_reshaped = array.ndim <= 1 or array.size == 0  # empty lists cannot show the sizes of the axes within them
    if not may_be_reshaped or math.prod(shape) != array.size:
        raise TensorError(f"shape is {list(shape)}, but data has the shape {list(array.shape)}")
    return array.reshape(shape)


def _from_text(text: memoryview, dtype: DType, keeps_integers: bool) -> Array:
    """Read JSON text a step at a time, so that its numbers never all exist as Python objects.

    Values and punctuation are read apart: `[[1,2],[3,4]]` is the values `1,2,3,4`, and `[[,],[,]]` gives the shape.
    """
    array = np.empty(len(text) // 2, dtype)  # room for the most values; unused pages cost nothing
    filled = 0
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
    shape = _shape_of(b"".join(punctuation))
    if filled != math.prod(shape):
        raise TensorError(_NOT_NUMBERS)
    return array[:filled].reshape(shape)


def _steps(text: memoryview) -> Iterator[bytes]:
    """Cut the text before commas, so that no number is cut."""
    start = 0
    while start < len(text):
        end = find(text, b",", start + STEP)
        if end < 0:
            end = len(text)
        if end - start > _LONGEST_STEP:
            raise TensorError(f"data holds over {_LONGEST_STEP - STEP} bytes without a comma")
        yield bytes(text[start:end])
        start = end


def _check_brackets(step: bytes) -> None:
    """Refuse a value on the wrong side of a bracket, as in `[[1,]2]`. Neither values nor punctuation alone show it."""
    text = np.frombuffer(step + b",", np.uint8)  # the next step starts with this comma
    after_open = text[np.flatnonzero(text == _OPEN) + 1]
    after_close = text[np.flatnonzero(text == _CLOSE) + 1]
    if min(after_open.min(initial=255), after_close.min(initial=255)) <= _SPACE:
        _check_brackets(step.translate(None, _BLANKS))
        return
    lacks_value = (after_open == _COMMA) | (after_open == _CLOSE)
    lacks_comma = (after_close != _COMMA) & (after_close != _CLOSE)
    if lacks_value.any() or lacks_comma.any():
        raise TensorError("data is not valid: a list is empty, or a value or a comma is missing")


def _shape_of(punctuation: bytes) -> Shape:
    """Return the shape that brackets and commas give. From the inside out, each first list must repeat its first item.

    In `[[,,],[,,]]`, the first inner list has 3 empty items, and the outer list is 2 of that. So the shape is (2, 3).
    """
    rank = len(punctuation) - len(punctuation.lstrip(b"["))
    check_rank(rank)
    sizes = []
    item = b""
    for level in range(1, rank + 1):
        end = len(punctuation)
        if level < rank:
            end = punctuation.find(b"]" * level) + level
        first_list = punctuation[rank - level : end]
        size = (len(first_list) - 1) // (len(item) + 1)
        if first_list != b"[%b%b]" % ((item + b",") * (size - 1), item):
            raise TensorError("data is ragged, or its brackets do not match")
        sizes.append(size)
        item = first_list
    return tuple(reversed(sizes))


def _from_lists(data: object, dtype: DType, keeps_integers: bool) -> Array:
    shape, values, types = flatten(data)
    if wrong_types := types - _types_for(dtype):
        raise TensorError(f"data holds {_JSON_NAMES[wrong_types.pop()]} where {dtype.name} needs a number")
    convert = _integers if is_integer(dtype) else _floats
    try:
        array = convert(values, types, dtype)
    except (OverflowError, CastError):
        raise TensorError(f"data holds a number outside the range of {dtype.name}") from None
    if keeps_integers and int in types and is_float(dtype):
        _check_no_integer_is_rounded(values, array)
    return array.reshape(shape)


def flatten(data: object) -> FlatLists:
    """Take nested lists apart. `[[1, 2.5]]` has the shape (1, 2), the values 1 and 2.5, and the types int and float."""
    sizes: list[int] = []
    items: list[Any] = [data]
    types = {type(data)}
    while list in types:
        if len(types) > 1 or len(set(map(len, items))) > 1:
            raise TensorError(f"data is ragged: the items at depth {len(sizes)} are not all lists of one length")
        sizes.append(len(items[0]))
        items = list(itertools.chain.from_iterable(items))
        types = set(map(type, items))
    return FlatLists(check_shape(sizes), items, types)


def _types_for(dtype: DType) -> set[type]:
    """Return the types of JSON values that may stand for a cell of this dtype."""
    if dtype.kind == "b":
        return {int, bool}
    if is_float(dtype):
        return {int, float, str}  # NaN and the infinities come as text
    return {int, float}


def _floats(values: list[Any], types: set[type], dtype: DType) -> Array:
    if str in types:
        for text in {value for value in values if type(value) is str}:
            if text.lower() not in _NON_FINITE_NAMES:
                shown = reprlib.repr(text)
                raise TensorError(f"data holds the text {shown}; only NaN, Infinity and -Infinity may be quoted")
    return cast(np.fromiter(values, np.float64, len(values)), dtype)


def _integers(values: list[Any], types: set[type], dtype: DType) -> Array:
    integers: Iterable[int] = values
    if float in types:
        for value in values:
            if type(value) is float and not (value.is_integer() and abs(value) < 2**53):
                raise TensorError(f"data holds {value}, which is not an exact integer as {dtype.name} needs")
        integers = map(int, values)
    # Python's array refuses a number that is out of range, which NumPy 1.26 would wrap around.
    return np.frombuffer(typed_list(dtype.char, integers), dtype)


def _check_no_integer_is_rounded(values: list[Any], floats: Array) -> None:
    """Refuse an integer that changed on becoming a float, as 16,777,217 does in float32."""
    exact_below = 2 ** (float_limits(floats.dtype).nmant + 1)
    for position in np.flatnonzero(abs(floats) >= exact_below):
        value = values[position]
        if type(value) is int and value != int(floats[position]):
            advice = 'name a dtype, such as {"dtype": "int64", "data": [...]}, or cast to one'
            raise TensorError(f"data holds {value}, which the default {floats.dtype.name} would round; {advice}")


@functools.lru_cache(256)
def count_items(shape: Shape) -> int:
    """Return how many numbers and lists a tensor is written as. Shape (3, 1) has 3 and 4, and (3, 0) has 0 and 4."""
    return sum(itertools.accumulate(shape, operator.mul, initial=1))


def write(array: Array) -> bytes:
    """Return JSON text, with NaN and the infinities as strings."""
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
    dtype = np.float32 if array.dtype == BFLOAT16 else array.dtype.newbyteorder("=")
    array = np.ascontiguousarray(array, dtype)
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:  # only null has one, and a single byte is much quicker to seek
        return text
    # orjson wrote null for each value that is not finite.
    non_finite = array[~np.isfinite(array)]
    names = np.full(len(non_finite), np.array(b'"NaN"', object))
    names[non_finite > 0] = b'"Infinity"'
    names[non_finite < 0] = b'"-Infinity"'
    return text.replace(b"null", b"%b") % tuple(names)
