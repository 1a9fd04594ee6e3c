"""JSON documents that hold tensors. Their bulk bypasses the JSON parser, in both directions."""

import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import orjson
import pydantic_core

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
_LONG_LIST = 1 << 14

_BULK_START = re.compile(
    rb'"(?:(?:b64|npy)"\s*:\s*"|(?:data|input|grad_output|observed|(?:observed_)?indices)"\s*:\s*\[)'
)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_STEPS_IN_AND_OUT = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_MOST_TENSORS = 4


class TextTooLong(TensorError):
    """There is more JSON beside the tensors' data than any real request has."""


class Document:
    """A JSON object whose base64 strings, and with `long_lists` its long `data` lists, are kept from the parser.

    `parse` puts them back as views, for `read_tensor`. Base64 does not count towards `max_bytes`.
    """

    def __init__(self, body: Piece, max_bytes: int = 2**62, long_lists: bool = False) -> None:
        body = _as_utf8(memoryview(body), max_bytes)
        pieces: list[Piece] = []
        self._kept: dict[tuple[bool, str], memoryview] = {}
        at = listed = 0
        for number, (start, end) in enumerate(_bulk_values(body, long_lists)):
            is_list = body[start] == ord("[")
            listed += (end - start) * is_list
            self._kept[is_list, f"\0{number}"] = body[start:end] if is_list else body[start + 1 : end - 1]
            pieces += [body[at:start], b'"\\u0000%d"' % number]
            at = end
        pieces.append(body[at:])
        if (size := listed + sum(map(len, pieces))) > max_bytes:
            raise LimitError("the JSON text's size in bytes, base64 aside,", "max_json_bytes", max_bytes, size)
        self._is_too_long = size - listed > MAX_PARSED_BYTES
        self._text = b"".join(piece[:MAX_PARSED_BYTES] for piece in pieces)
        self._openings = self._text.count(b"[") + self._text.count(b"{")
        # About the most memory that parsing, and reading the tensors, can take.
        self.parsed_bytes = 5 * size + 64 * self._text.count(b",") + 200 * self._openings
        self.parsed_bytes *= not self._is_too_long

    def parse(self, find_tensors: FindTensors, max_depth: int = 64) -> dict[str, Any]:
        """`find_tensors` says where in the object its caller expects tensors."""
        if self._openings > max_depth and (depth := _depth(self._text)) > max_depth:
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
        for tensor in find_tensors(fields) if self._kept else ():
            for form in FORMS if isinstance(tensor, dict) else ():
                if isinstance(tensor.get(form), str):
                    tensor[form] = self._kept.pop((form == "data", tensor[form]), tensor[form])
        return fields


def _bulk_values(body: memoryview, long_lists: bool) -> Iterator[tuple[int, int]]:
    at = 0
    for _ in range(_MOST_TENSORS):
        if not (opening := _BULK_START.search(body, at, at + MAX_PARSED_BYTES)):
            return
        start, at = opening.end() - 1, opening.end()
        is_list = body[start] == ord("[")
        if (long_lists or not is_list) and (end := _end_of_list(body, start) if is_list else find(body, b'"', at) + 1):
            yield start, end
            at = end


def _end_of_list(body: memoryview, start: int) -> int:
    """Past the last bracket before the object's end or next key; 0 for a short or an unfinished list."""
    if (stop := find(body, b"}", start)) >= 0 and (colon := find(body[:stop], b":", start)) >= 0:
        stop = colon
    last = bytes(body[stop - _LONG_LIST : stop]).rfind(b"]") if stop - start > _LONG_LIST else -1
    return stop - _LONG_LIST + last + 1 if last >= 0 else 0


def is_utf8(body: memoryview) -> bool:
    return json.detect_encoding(bytes(body[:4])).startswith("utf-8")


def _as_utf8(body: memoryview, max_bytes: int) -> memoryview:
    encoding = json.detect_encoding(bytes(body[:4]))
    if encoding.startswith("utf-8"):
        return body[3:] if encoding == "utf-8-sig" else body
    if len(body) > max_bytes:
        raise LimitError("the size in bytes of JSON that is not UTF-8", "max_json_bytes", max_bytes, len(body))
    return memoryview(str(body, encoding, "replace").encode())


def _depth(text: bytes) -> int:
    steps = _STRING.sub(b"", text).translate(_STEPS_IN_AND_OUT, _NOT_BRACKETS)
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))


def form_of(tensor: object) -> Form:
    forms = [form for form in FORMS if isinstance(tensor, dict) and tensor.get(form) is not None]
    if len(forms) != 1:
        raise TensorError("a tensor must be a list of numbers, or an object with exactly one of b64, npy and data")
    return forms[0]


def as_tensor(value: Any) -> Any:
    """A bare list, or what stands for a long one until `Document.parse` is done, is a tensor's `data`."""
    return {"data": value} if type(value) is list or (type(value) is str and value.startswith("\0")) else value


def read_tensor(tensor: Any, usual: str | None = None) -> Array:
    """A TENSOR object from `Document.parse`, whose buffer it may overwrite, or from any JSON parser.

    `usual` is the dtype of `data` that names none.
    """
    form = form_of(tensor)
    if unknown := tensor.keys() - {"dtype", "shape", *FORMS}:
        raise TensorError(f"a tensor has no field {reprlib.repr(min(unknown))}")
    dtype, shape = tensor.get("dtype"), tensor.get("shape")
    if form == "data":
        shape = None if shape is None else check_shape(shape)
        return nested.read(tensor["data"], find_dtype(usual if dtype is None else dtype), shape, dtype is None)
    text = tensor[form].encode() if isinstance(tensor[form], str) else tensor[form]
    if not isinstance(text, Piece):
        raise TensorError(f"{form} must be a base64 string")
    if form == "b64":
        little_endian, shape = find_dtype(dtype).newbyteorder("<"), check_shape(shape)
        return view(b64.decode(text), shape, little_endian)
    array = npy.read(b64.decode(text))
    if (dtype is not None and find_dtype(dtype).name != array.dtype.name) or shape not in (None, list(array.shape)):
        raise TensorError(f"the npy file holds {array.dtype.name} {list(array.shape)}, not the dtype and shape given")
    return array


def write(arrays: Mapping[str, Array | None], form: Form) -> tuple[int, Iterator[Piece]]:
    """The length and the pieces of a JSON object of tensors. Base64 is made only as the pieces are taken."""
    parts: list[bytes | list[Piece]] = []
    for name, array in arrays.items():
        parts += [b'%b"%b":' % (b"," if parts else b"{", name.encode()), *_tensor_parts(array, form)]
    parts.append(b"}")
    length = sum(len(part) if isinstance(part, bytes) else b64.encoded_length(sum(map(len, part))) for part in parts)
    return length, (piece for part in parts for piece in ([part] if isinstance(part, bytes) else b64.encode(part)))


def _tensor_parts(array: Array | None, form: Form) -> list[bytes | list[Piece]]:
    """Finished text, and lists of pieces that stand for their base64."""
    if array is None:
        return [b"null"]
    opening = orjson.dumps({"dtype": name_of(array.dtype), "shape": array.shape})[:-1] + b',"%b":' % form.encode()
    if form == "data":
        return [opening, *nested.write_in_steps(array), b"}"]
    return [opening + b'"', npy.write(array) if form == "npy" else [raw_bytes(array)], b'"}']
