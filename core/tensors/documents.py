"""JSON documents that hold tensors. Their bulk bypasses the JSON parser, in both directions.

A tensor in JSON is an object with a `dtype`, a `shape`, and its cells in one of the `FORMS`.
"""

import codecs
import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import orjson
import pydantic_core

from poolserve.core.roles import Role
from poolserve.core.tensors import b64, nested, npy
from poolserve.core.tensors.elements import (
    LimitError,
    Piece,
    TensorError,
    check_shape,
    find,
    find_dtype,
    raw_bytes,
    view,
)
from poolserve.kernels.dtypes import name_of
from poolserve.kernels.plan import Array

Form = Literal["b64", "npy", "data"]
FindTensors = Callable[[dict[str, Any]], Iterable[Any]]
FORMS: tuple[Form, ...] = ("b64", "npy", "data")
MEDIA_TYPE = "application/json"
MAX_PARSED_BYTES = 1 << 16  # parsed text can take forty times its size, so only tensors' data may be longer

_LONG_LIST = 1 << 14  # bytes
_MOST_TENSORS = 4
_TENSOR_FIELDS = {"dtype", "shape", *FORMS}
_LIST_OPENER = ord("[")
_MARK = "\0"  # starts the string that stands in for a value which is kept from the parser

_LIST_KEYS = "|".join(["data", *(role for role in Role if role is not Role.OUTPUT)]).encode()
# A key with the first character of its value, if that value could be long: `"b64": "` or `"input": [`.
_BULK_START = re.compile(rb'"(?:(?:b64|npy)"\s*:\s*"|(?:%b)"\s*:\s*\[)' % _LIST_KEYS)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_BRACKETS_AS_INT8 = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 for an opening one, and -1 for a closing one
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class TextTooLong(TensorError):
    """There is more JSON beside the tensors' data than any real request has."""


class Document:
    """A JSON object whose base64 strings, and with `long_lists` its long `data` lists, are kept from the parser.

    Each is replaced by a short string: `{"b64": "QUJD"}` is parsed as `{"b64": "\\u00000"}`. `parse` then puts views
    of the body in their places, for `read_tensor`. Base64 does not count towards `max_bytes`.
    """

    def __init__(self, body: Piece, max_bytes: int = 2**62, long_lists: bool = False) -> None:
        # Both are by the string that stands in for the value.
        self._kept_base64: dict[str, memoryview] = {}
        self._kept_lists: dict[str, memoryview] = {}
        pieces = self._take_bulk_out(_as_utf8(memoryview(body), max_bytes), long_lists)

        text_bytes = sum(map(len, pieces))
        size = text_bytes
        for kept_list in self._kept_lists.values():
            size += len(kept_list)
        if size > max_bytes:
            raise LimitError("the JSON text's size in bytes, base64 aside,", "max_json_bytes", max_bytes, size)

        self._is_too_long = text_bytes > MAX_PARSED_BYTES
        if self._is_too_long:  # `parse` will refuse it, and only looks at its depth first
            pieces = [piece[:MAX_PARSED_BYTES] for piece in pieces]
        self._text = b"".join(pieces)
        self._openings = self._text.count(b"[") + self._text.count(b"{")
        self.parsed_bytes = 0  # about the most memory that parsing, and reading the tensors, can take
        if not self._is_too_long:
            self.parsed_bytes = 5 * size + 64 * self._text.count(b",") + 200 * self._openings

    def _take_bulk_out(self, body: memoryview, long_lists: bool) -> list[Piece]:
        """Keep the bulky values, and return the pieces of the text that has strings in their places."""
        pieces: list[Piece] = []
        position = 0
        for number, (start, end) in enumerate(_bulk_spans(body, long_lists)):
            stand_in = f"{_MARK}{number}"
            if body[start] == _LIST_OPENER:
                self._kept_lists[stand_in] = body[start:end]
            else:
                self._kept_base64[stand_in] = body[start + 1 : end - 1]
            pieces.append(body[position:start])
            pieces.append(b'"\\u0000%d"' % number)
            position = end
        pieces.append(body[position:])
        return pieces

    def parse(self, find_tensors: FindTensors, max_depth: int = 64) -> dict[str, Any]:
        """Return the object. `find_tensors` gives the values in it that the caller expects to be tensors."""
        if self._openings > max_depth:
            depth = _depth(self._text)
            if depth > max_depth:
                raise LimitError("the depth of the JSON text", "max_json_depth", max_depth, depth)
        if self._is_too_long:
            raise TextTooLong(
                f"the JSON holds over {MAX_PARSED_BYTES} bytes that are neither base64 nor lists of numbers in a "
                'tensor, such as "input": [[1, 2]]'
            )
        try:
            fields = pydantic_core.from_json(self._text)
        except ValueError as error:
            raise TensorError(f"the body is not valid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise TensorError("the JSON body must be an object")
        if self._kept_base64 or self._kept_lists:
            for tensor in find_tensors(fields):
                if isinstance(tensor, dict):
                    self._put_bulk_back(tensor)
        return fields

    def _put_bulk_back(self, tensor: dict[str, Any]) -> None:
        """Replace a stand-in by its value. Each is given out only once, as reading base64 may overwrite it."""
        for form in FORMS:
            value = tensor.get(form)
            if isinstance(value, str):
                kept = self._kept_lists if form == "data" else self._kept_base64
                tensor[form] = kept.pop(value, value)


def _bulk_spans(body: memoryview, long_lists: bool) -> Iterator[tuple[int, int]]:
    """Yield where each base64 string, and if wanted each long list, starts and ends with its quotes or brackets."""
    position = 0
    for _ in range(_MOST_TENSORS):
        opening = _BULK_START.search(body, position, position + MAX_PARSED_BYTES)
        if not opening:
            return
        position = opening.end()
        start = position - 1
        if body[start] != _LIST_OPENER:
            end = _end_of_string(body, start)
        elif long_lists:
            end = _end_of_long_list(body, start)
        else:
            end = None
        if end is not None:
            yield start, end
            position = end


def _end_of_string(body: memoryview, start: int) -> int | None:
    """Return the position after the closing quote, or None if there is none."""
    quote = find(body, b'"', start + 1)
    return quote + 1 if quote >= 0 else None


def _end_of_long_list(body: memoryview, start: int) -> int | None:
    """Return the position after a list of numbers, or None if it is short or unfinished.

    Counting brackets would be slow. But such a list holds no colon or brace, so it ends at the last bracket before one.
    """
    brace = find(body, b"}", start)
    if brace - start <= _LONG_LIST:
        return None
    colon = find(body[:brace], b":", start)
    stop = colon if colon >= 0 else brace
    tail_start = stop - _LONG_LIST
    if tail_start <= start:
        return None
    bracket = bytes(body[tail_start:stop]).rfind(b"]")
    return tail_start + bracket + 1 if bracket >= 0 else None


def is_utf8(body: memoryview) -> bool:
    """Return whether JSON text is in UTF-8. On Windows it is often saved as UTF-16."""
    return json.detect_encoding(bytes(body[:4])).startswith("utf-8")


def _as_utf8(body: memoryview, max_bytes: int) -> memoryview:
    """Return JSON text in UTF-8, without a byte order mark."""
    encoding = json.detect_encoding(bytes(body[:4]))
    if encoding == "utf-8":
        return body
    if encoding == "utf-8-sig":
        return body[len(codecs.BOM_UTF8) :]
    if len(body) > max_bytes:
        raise LimitError("the size in bytes of JSON that is not UTF-8", "max_json_bytes", max_bytes, len(body))
    return memoryview(str(body, encoding, "replace").encode())


def _depth(text: bytes) -> int:
    """Return how deeply lists and objects are nested, without parsing them. `{"a": [1, "[["]}` has a depth of 2."""
    without_strings = _STRING.sub(b"", text)
    changes = np.frombuffer(without_strings.translate(_BRACKETS_AS_INT8, _NOT_BRACKETS), np.int8)
    return int(changes.cumsum(dtype=np.int32).max(initial=0))


def form_of(tensor: object) -> Form:
    """Return the form in which a tensor object has its cells."""
    if isinstance(tensor, dict):
        forms = [form for form in FORMS if tensor.get(form) is not None]
        if len(forms) == 1:
            return forms[0]
    raise TensorError("a tensor must be a list of numbers, or an object with exactly one of b64, npy and data")


def as_tensor(value: Any) -> Any:
    """Make a tensor object of a bare list, or of the string that stands in for a long one. Others stay as they are."""
    if type(value) is list or (type(value) is str and value.startswith(_MARK)):
        return {"data": value}
    return value


def read_tensor(tensor: Any, usual: str | None = None) -> Array:
    """Read a tensor object from `Document.parse`, whose buffer this may overwrite, or from any JSON parser.

    `usual` is the dtype of `data` that names none.
    """
    form = form_of(tensor)
    if unknown := tensor.keys() - _TENSOR_FIELDS:
        raise TensorError(f"a tensor has no field {reprlib.repr(min(unknown))}")
    dtype = tensor.get("dtype")
    shape = tensor.get("shape")
    if form == "data":
        return _read_data(tensor["data"], dtype, shape, usual)
    text = tensor[form]
    if isinstance(text, str):
        text = text.encode()
    if not isinstance(text, Piece):
        raise TensorError(f"{form} must be a base64 string")
    if form == "b64":
        return _read_b64(text, dtype, shape)
    return _read_npy(text, dtype, shape)


def _read_data(data: object, dtype: object, shape: object, usual: str | None) -> Array:
    checked_shape = None if shape is None else check_shape(shape)
    if dtype is None:
        return nested.read(data, find_dtype(usual), checked_shape, keeps_integers=True)
    return nested.read(data, find_dtype(dtype), checked_shape)


def _read_b64(text: Piece, dtype: object, shape: object) -> Array:
    little_endian = find_dtype(dtype).newbyteorder("<")
    checked_shape = check_shape(shape)
    return view(b64.decode(text), checked_shape, little_endian)


def _read_npy(text: Piece, dtype: object, shape: object) -> Array:
    """Read the base64 of an npy file. It needs no dtype or shape beside it, but must agree with any that it has."""
    array = npy.read(b64.decode(text))
    dtype_agrees = dtype is None or find_dtype(dtype).name == array.dtype.name
    shape_agrees = shape is None or shape == list(array.shape)
    if not dtype_agrees or not shape_agrees:
        raise TensorError(f"the npy file holds {array.dtype.name} {list(array.shape)}, not the dtype and shape given")
    return array


# Finished text, or a list of pieces that stands for their base64.
_Part = bytes | list[Piece]


def write(arrays: Mapping[str, Array | None], form: Form) -> tuple[int, Iterator[Piece]]:
    """Return the length and the pieces of a JSON object of tensors. Base64 is made only as the pieces are taken."""
    parts: list[_Part] = []
    separator = b"{"
    for name, array in arrays.items():
        parts.append(b'%b"%b":' % (separator, name.encode()))
        parts += _tensor_parts(array, form)
        separator = b","
    parts.append(b"}")

    length = 0
    for part in parts:
        if isinstance(part, bytes):
            length += len(part)
        else:
            length += b64.encoded_length(sum(map(len, part)))
    return length, _encoded(parts)


def _encoded(parts: list[_Part]) -> Iterator[bytes]:
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            yield from b64.encode(part)


def _tensor_parts(array: Array | None, form: Form) -> list[_Part]:
    if array is None:
        return [b"null"]
    description = orjson.dumps({"dtype": name_of(array.dtype), "shape": array.shape})
    opening = b'%b,"%b":' % (description[:-1], form.encode())  # up to the cells
    if form == "data":
        return [opening, *nested.write_in_steps(array), b"}"]
    content: list[Piece] = npy.write(array) if form == "npy" else [raw_bytes(array)]
    return [opening + b'"', content, b'"}']
