"""Base64 in the spellings that clients send."""

import base64
import contextlib
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolserve.core.tensors import b64
from poolserve.core.tensors.elements import TensorError

# In base64, these bytes have many a + and /, which some spellings change.
RICH_IN_SIGNS = np.random.default_rng(0).choice(np.uint8([0xFB, 0xEF, 0xBE, 0xFF, 7]), 400_001).tobytes()
SPELLINGS = {
    "plain": base64.b64encode,
    "url-safe": base64.urlsafe_b64encode,
    "unpadded": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "wrapped": base64.encodebytes,
    "wrapped and escaped": lambda data: base64.encodebytes(data).replace(b"\n", rb"\r\n"),
    "data URL": lambda data: b"data:application/octet-stream;base64," + base64.b64encode(data),
    "as PHP escapes it": lambda data: base64.b64encode(data).replace(b"/", rb"\/"),
    "as .NET and Gson do": lambda data: base64.b64encode(data).replace(b"+", rb"\u002B").replace(b"=", rb"\u003d"),
    "trailing newline": lambda data: base64.b64encode(data) + rb"\n",
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 196_607, 196_608, 196_609, 400_001])
@pytest.mark.parametrize("buffer", [bytes, bytearray])
def test_every_spelling_of_base64(spell, size, buffer):
    data = RICH_IN_SIGNS[:size]
    assert b64.decode(buffer(spell(data))) == data


def test_long_base64_is_decoded_where_it_lies_and_aligned():
    text = np.frombuffer(bytearray(b"." + base64.b64encode(bytes(10**6))), np.uint8)[1:]
    decoded = np.asarray(b64.decode(text.data))
    assert np.shares_memory(decoded, text)
    assert decoded.ctypes.data % 64 == 0


@pytest.mark.parametrize("text", [b"QUJD!", b"QUJDQ", b"QQ==QQ==", b"A" * (2**18 - 2) + b"==QUJD", b"\xff", b"QUJD\\"])
def test_bad_base64_is_refused(text):
    with pytest.raises(TensorError, match="base64"):
        b64.decode(text)


@given(st.text("AQz09+/-_= \n!", max_size=24))
def test_base64_never_drops_a_digit(text):
    with contextlib.suppress(TensorError):
        assert len(b64.decode(text.encode())) == len(re.sub(r"[\s=]", "", text)) * 3 // 4


@given(st.lists(st.binary(max_size=7), max_size=6))
def test_pieces_are_encoded_as_one(pieces):
    assert b"".join(b64.encode(map(memoryview, pieces))) == base64.b64encode(b"".join(pieces))
