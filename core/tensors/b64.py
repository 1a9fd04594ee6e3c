"""Base64 in its ordinary spellings, a cache-sized step at a time, so that no large string is ever built."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import orjson
import pybase64

from poolserve.core.tensors.elements import ALIGNMENT, Piece, TensorError

_STEP = 1 << 18  # base64 digits; every 4 hold 3 bytes
_BYTES_PER_STEP = _STEP // 4 * 3
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200},")
_CUT_ESCAPE = re.compile(rb"\\(u\w{0,3})?\Z")  # the start of a JSON escape, such as `\u00`, at the end of a step
_LONGEST_CUT_ESCAPE = 5
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = b" \t\r\n"


def decode(text: Piece) -> memoryview:
    """Decode the inside of a JSON string. A long, writable `text` is overwritten by the result."""
    text = memoryview(text)
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    room = _room_for_result(text)
    filled = 0
    try:
        for piece in _decode_steps(text):
            room[filled : filled + len(piece)] = piece
            filled += len(piece)
    except ValueError:
        raise TensorError("the base64 text is cut short or holds characters that are not base64") from None
    return room[:filled]


def _room_for_result(text: memoryview) -> memoryview:
    """Return new memory, or the text's own from its first aligned byte. Writing never catches up with reading."""
    if len(text) <= _STEP or text.readonly:
        return np.empty(len(text), np.uint8).data
    cells = np.frombuffer(text, np.uint8)
    unaligned = -cells.ctypes.data % ALIGNMENT
    return cells[unaligned:].data


def _decode_steps(text: memoryview) -> Iterator[bytes]:
    """Decode strict base64 quickly, and leave the rest to `_decode_untidy` from the first step that is not strict."""
    for start in range(0, len(text), _STEP):
        try:
            piece = pybase64.b64decode(text[start : start + _STEP], validate=True)
        except ValueError:
            piece = b""
        is_last = start + _STEP >= len(text)
        is_padded_early = not is_last and len(piece) != _BYTES_PER_STEP
        if not piece or is_padded_early:
            yield from _decode_untidy(text[start:])
            return
        yield piece


def _decode_untidy(text: memoryview) -> Iterator[bytes]:
    """Decode text that is URL-safe, wrapped in lines, unpadded or written with JSON escapes."""
    held_back = b""
    for step in _unescaped_steps(text):
        digits = held_back + step.translate(_FROM_URL_SAFE, _WHITESPACE)
        last_group = max(len(digits) - 1, 0) // 4 * 4  # it waits, as only the very last group may hold padding
        ready = digits[:last_group]
        held_back = digits[last_group:]
        if ready.endswith(b"="):
            raise ValueError("there is padding before the end")
        yield pybase64.b64decode(ready, validate=True)
    missing_padding = b"=" * (-len(held_back) % 4)
    yield pybase64.b64decode(held_back + missing_padding, validate=True)


def _unescaped_steps(text: memoryview) -> Iterator[bytes]:
    """Yield the text in steps, with JSON's escapes resolved. No step ends within an escape."""
    start = 0
    while start < len(text):
        step = bytes(text[start : start + _STEP])
        if start + _STEP < len(text):
            cut_escape = _CUT_ESCAPE.search(step, _STEP - _LONGEST_CUT_ESCAPE)
            if cut_escape:
                step = step[: cut_escape.start()]
        start += len(step)
        if b"\\" in step:
            step = orjson.loads(b'"%b"' % step.translate(None, _WHITESPACE)).encode()
        yield step


def encoded_length(length: int) -> int:
    """Return how many digits so many bytes take, padding included."""
    return -(-length // 3) * 4


def encode(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """Yield the base64 of the joined pieces, without joining them.

    Bytes are encoded in groups of 3. So of pieces of 4 and 5 bytes, the first leaves 1 over, and the second adds 2.
    """
    left_over = b""
    for piece in pieces:
        missing = -len(left_over) % 3
        left_over += piece[:missing]
        if len(left_over) % 3:
            continue  # the piece was too short to complete the group
        yield pybase64.b64encode(left_over)
        rest = piece[missing:]
        whole_groups = rest[: len(rest) // 3 * 3]
        for start in range(0, len(whole_groups), 3 * _STEP):
            yield pybase64.b64encode(whole_groups[start : start + 3 * _STEP])
        left_over = bytes(rest[len(whole_groups) :])
    yield pybase64.b64encode(left_over)
