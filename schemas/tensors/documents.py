"""JSON documents that hold tensors. Base64 strings bypass the JSON parser, in both directions."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import orjson
import pydantic_core

from poolserve.kernels.plan import Array
from poolserve.schemas.tensors import b64, nested, npy
from poolserve.schemas.tensors.elements import (
    LimitError,
    Piece,
    TensorError,
    check_shape,
    find,
    find_dtype,
    raw_bytes,
    view,
)

Form = Literal["b64", "npy", "data"]
FORMS: tuple[Form, ...] = ("b64", "npy", "data")
MEDIA_TYPE = "application/json"

_BASE64_START = re.compile(rb'"(?:b64|npy)"\s*:\s*"')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_STEPS_IN_AND_OUT = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_TENSOR_FIELDS = ("input", "indices", "output")


class Document:
    """A JSON object, split into its base64 strings and the text around them. Only that text counts as its size."""

    def __init__(self, body: Piece, max_bytes: int = 2**62) -> None:
        body = _as_utf8(memoryview(body), max_bytes)
        pieces: list[Piece] = []
        self._strings: dict[str, memoryview] = {}
        at = 0
        for number in range(len(_TENSOR_FIELDS)):
            opening = _BASE64_START.search(body, at, at + max_bytes)
            if not opening or (end := find(body, b'"', opening.end())) < 0:
                break
            self._strings[f"\0{number}"] = body[opening.end() : end]
            pieces += [body[at : opening.end()], b"\\u0000%d" % number]
            at = end
        pieces.append(body[at:])
        if (size := sum(map(len, pieces))) > max_bytes:
            raise LimitError("the JSON text's size in bytes, base64 aside,", "max_json_bytes", max_bytes, size)
        self._text = b"".join(pieces)
        commas, lists, objects = (int(np.count_nonzero(np.frombuffer(self._text, np.uint8) == c)) for c in b",[{")
        self._openings = lists + objects
        self.parsed_bytes = 2 * size + 64 * commas + 200 * self._openings  # roughly, as Python objects

    def parse(self, max_depth: int = 64) -> dict[str, Any]:
        if self._openings > max_depth and (depth := _depth(self._text)) > max_depth:
            raise LimitError("the depth of the JSON text", "max_json_depth", max_depth, depth)
        try:
            fields = pydantic_core.from_json(self._text)
        except ValueError as error:
            raise TensorError(f"the body is not valid JSON: {error}") from None
        if not isinstance(fields, dict):
            raise TensorError("the JSON body must be an object")
        for tensor in (fields[name] for name in _TENSOR_FIELDS if isinstance(fields.get(name), dict)):
            for form in ("b64", "npy"):
                if isinstance(tensor.get(form), str):
                    tensor[form] = self._strings.pop(tensor[form], tensor[form])
        return fields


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
        raise TensorError("a tensor must be an object with exactly one of b64, npy and data")
    return forms[0]


def read_tensor(tensor: Any) -> Array:
    """A TENSOR object from `Document.parse`, whose buffer it may overwrite, or from any JSON parser."""
    form = form_of(tensor)
    if unknown := tensor.keys() - {"dtype", "shape", *FORMS}:
        raise TensorError(f"a tensor has no field {reprlib.repr(min(unknown))}")
    dtype, shape = tensor.get("dtype"), tensor.get("shape")
    if form == "data":
        return nested.read(tensor["data"], find_dtype(dtype), None if shape is None else check_shape(shape))
    text = tensor[form].encode() if isinstance(tensor[form], str) else tensor[form]
    if not isinstance(text, Piece):
        raise TensorError(f"{form} must be a base64 string")
    if form == "b64":
        little_endian, shape = find_dtype(dtype).newbyteorder("<"), check_shape(shape)
        return view(b64.decode(text), shape, little_endian)
    array = npy.read(b64.decode(text))
    if dtype not in (None, array.dtype.name) or shape not in (None, list(array.shape)):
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
    opening = orjson.dumps({"dtype": array.dtype.name, "shape": array.shape})[:-1] + b',"%b":' % form.encode()
    if form == "data":
        return [opening, nested.write(array), b"}"]
    return [opening + b'"', npy.write(array) if form == "npy" else [raw_bytes(array)], b'"}']
