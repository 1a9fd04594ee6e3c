"""Base64 in its ordinary spellings, a cache-sized step at a time, so that no large string is ever built."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import orjson
import pybase64

from poolserve.core.tensors.elements import ALIGNMENT, Piece, TensorError

_STEP = 1 << 18
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200},")
_CUT_ESCAPE = re.compile(rb"\\(u\w{0,3})?\Z")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = b" \t\r\n"


def decode(text: Piece) -> memoryview:
    """Decode the inside of a JSON string. A long, writable `text` is overwritten by the result."""
    text = memoryview(text)
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    in_place = len(text) > _STEP and not text.readonly
    space = np.frombuffer(text, np.uint8) if in_place else np.empty(len(text), np.uint8)
    out, filled = space[-space.ctypes.data % ALIGNMENT if in_place else 0 :].data, 0
    try:
        for piece in _decode_steps(text):
            out[filled : filled + len(piece)] = piece
            filled += len(piece)
    except ValueError:
        raise TensorError("the base64 text is cut short or holds characters that are not base64") from None
    return out[:filled]


def _decode_steps(text: memoryview) -> Iterator[bytes]:
    for start in range(0, len(text), _STEP):
        step = text[start : start + _STEP]
        try:
            piece = pybase64.b64decode(step, validate=True)
        except ValueError:
            piece = b""
        if len(piece) != _STEP // 4 * 3 and (not piece or start + _STEP < len(text)):
            yield from _decode_untidy(text[start:])
            return
        yield piece


def _decode_untidy(text: memoryview) -> Iterator[bytes]:
    """For text that is URL-safe, wrapped in lines, unpadded or written with JSON escapes."""
    rest, start = b"", 0
    while start < len(text):
        step = bytes(text[start : start + _STEP])
        if start + _STEP < len(text) and (escape := _CUT_ESCAPE.search(step, _STEP - 5)):
            step = step[: escape.start()]
        start += len(step)
        if b"\\" in step:
            step = orjson.loads(b'"%b"' % step.translate(None, _WHITESPACE)).encode()
        digits = rest + step.translate(_FROM_URL_SAFE, _WHITESPACE)
        whole = max(len(digits) - 1, 0) // 4 * 4  # the last group waits, as only it may hold padding
        if b"=" in digits[whole - 1 : whole]:
            raise ValueError
        yield pybase64.b64decode(digits[:whole], validate=True)
        rest = digits[whole:]
    yield pybase64.b64decode(rest + b"=" * (-len(rest) % 4), validate=True)


def encoded_length(length: int) -> int:
    return -(-length // 3) * 4


def encode(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """The base64 of the joined pieces."""
    rest = b""
    for piece in pieces:
        borrowed = -len(rest) % 3
        rest, piece = rest + piece[:borrowed], piece[borrowed:]
        if len(rest) % 3:
            continue
        yield pybase64.b64encode(rest)
        whole = piece[: len(piece) // 3 * 3]
        yield from (pybase64.b64encode(whole[at : at + 3 * _STEP]) for at in range(0, len(whole), 3 * _STEP))
        rest = bytes(piece[len(whole) :])
    yield pybase64.b64encode(rest)
