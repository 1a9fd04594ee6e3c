import base64
import contextlib
import json
import re
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from poolserve.core.tensors import b64, documents, nested
from poolserve.core.tensors.elements import LimitError, TensorError
from tests.core.tensors.test_files import ARRAYS, X, damaged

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


def text_of(x, form):
    length, pieces = documents.write({"input": x, "indices": None}, form)
    text = b"".join(pieces)
    assert len(text) == length
    return text


def read(text):
    return documents.read_tensor(documents.Document(text, long_lists=True).parse(dict.values).get("input"))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 196_607, 196_608, 196_609, 1_000_001])
@pytest.mark.parametrize("buffer", [bytes, bytearray])
def test_every_spelling_of_base64(spell, size, buffer):
    data = np.random.default_rng(size).choice(np.array([0xFB, 0xEF, 0xBE, 0xFF, 7], np.uint8), size).tobytes()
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


@given(ARRAYS.filter(np.ndim), st.sampled_from(documents.FORMS))
def test_every_form_keeps_every_value(x, form):
    text = text_of(x, form)
    assert_array_equal(read(text), x, strict=True)
    assert_array_equal(documents.read_tensor(json.loads(text, parse_constant=pytest.fail)["input"]), x, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("form", documents.FORMS)
def test_json_as_windows_saves_it(encoding, form):
    text = json.dumps(json.loads(text_of(X, form)), indent=2).replace("\n", "\r\n")
    assert_array_equal(read(text.encode(encoding)), X)


def test_data_as_people_type_it():
    assert nested.read([2**64 - 1, 2.0, 2**53 + 1], np.dtype("uint64")).tolist() == [2**64 - 1, 2, 2**53 + 1]
    assert nested.read([1, 2, 3, 4], np.dtype("int8"), (2, 2)).tolist() == [[1, 2], [3, 4]]
    specials = read(b'{"input": {"dtype": "float16", "data": ["NaN", NaN, "-Infinity", Infinity, "inf"]}}')
    assert nested.write(specials) == b'["NaN","NaN","-Infinity","Infinity","Infinity"]'


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ({"dtype": "float32", "data": [[1, 2], [3]]}, "ragged"),
        ({"dtype": "float32", "data": [[1], 2]}, "ragged"),
        ({"dtype": "float32", "data": [1, None]}, "null"),
        ({"dtype": "float32", "data": [True]}, "true or false"),
        ({"dtype": "float32", "data": ["1,5"]}, "text '1,5'"),
        ({"dtype": "float32", "data": [[1, 2, 3], [4, 5, 6]], "shape": [3, 2]}, r"shape \[2, 3\]"),
        ({"dtype": "float16", "data": [70000]}, "range of float16"),
        ({"dtype": "float64", "data": [10**400]}, "range of float64"),
        ({"dtype": "uint8", "data": [256]}, "range of uint8"),
        ({"dtype": "uint64", "data": [-1]}, "range of uint64"),
        ({"dtype": "uint64", "data": [2**64]}, "range of uint64"),
        ({"dtype": "int32", "data": [1.5]}, "1.5"),
        ({"dtype": "int64", "data": [2.0**53]}, "exact"),
        ({"dtype": "int32", "data": [float("nan")]}, "nan"),
        ({"data": [1]}, "dtype is missing"),
        ({"dtype": "object", "data": [1]}, "'object'"),
        ({"dtype": "uint8", "b64": "QQ=="}, "shape is missing"),
        ({"dtype": "uint8", "b64": "QQ==", "shape": [2**40]}, "cut short"),
        ({"dtype": "uint8", "b64": "QQ==", "data": [1]}, "exactly one"),
        ({"dtype": "uint8", "b64": 5, "shape": [1]}, "string"),
        ({"dtype": "uint8", "data": [1], "shpe": [1]}, "'shpe'"),
        (json.loads(text_of(X, "npy"))["input"] | {"dtype": "float16"}, "holds float32"),
    ],
)
def test_a_bad_tensor_names_its_cause(tensor, cause):
    with pytest.raises(TensorError, match=cause):
        read(json.dumps({"input": tensor}).encode())


def outcome(read, *arguments):
    try:
        array = read(*arguments)
    except ValueError:
        return None
    return array.shape, array.dtype, nested.write(array)


LISTS = st.recursive(st.integers(-9, 300) | st.sampled_from([1.5, "NaN", "a,]", None]), st.lists, max_leaves=12)


@given(st.lists(LISTS) | ARRAYS.filter(np.ndim).map(np.ndarray.tolist), st.sampled_from(["uint8", "float32", "int64"]))
def test_lists_read_in_steps_from_text_are_read_as_parsed_lists_are(data, name):
    expected = outcome(nested.read, data, np.dtype(name))
    with mock.patch.object(nested, "STEP", 5):
        found = outcome(nested.read, memoryview(json.dumps(data, indent=1).encode()), np.dtype(name))
    assert found == (None if expected and 0 in expected[0] else expected)


@pytest.mark.parametrize("keys", [("dtype", "shape", "data"), ("data", "shape", "dtype")])
def test_long_lists_bypass_the_parser(keys):
    x = np.arange(2**64 - 6000, 2**64, dtype=np.uint64).reshape(3, 1, 20, 100)
    fields = {"dtype": "uint64", "shape": x.shape, "data": x.tolist()}
    text = json.dumps({name: {key: fields[key] for key in keys} for name in ("input", "indices")}).encode()
    for tensor in documents.Document(text, long_lists=True).parse(dict.values).values():
        assert isinstance(tensor["data"], memoryview)
        assert_array_equal(documents.read_tensor(tensor), x, strict=True)
    for old, new, cause in [
        (b"15]]]]", b"15, 1]]]]", "ragged"),
        (b"51615", b"5 1615", "valid"),
        (b"51615", b"51616", "range"),
    ]:
        with pytest.raises(TensorError, match=cause):
            read(text.replace(old, new))


def test_the_size_limit_leaves_base64_out():
    x = np.zeros(1000, np.uint8)
    assert documents.Document(text_of(x, "b64"), 200).parse(dict.values)["input"]["shape"] == [1000]
    with pytest.raises(LimitError, match="max_json_bytes"):
        documents.Document(text_of(x, "data"), 200)


def test_the_depth_limit_leaves_strings_out():
    document = documents.Document(rb'{"a": [[1], [2]], "b": "\"[[[["}')
    assert document.parse(dict.values, max_depth=3)["b"] == '"[[[['
    with pytest.raises(LimitError, match="max_json_depth"):
        document.parse(dict.values, max_depth=2)


@given(st.one_of(damaged(text_of(X, form)) for form in documents.FORMS))
def test_damaged_json_is_refused_or_read_as_another_parser_reads_it(text):
    try:
        found = read(text)
    except TensorError:
        return
    assert_array_equal(found, documents.read_tensor(json.loads(text, strict=False)["input"]), strict=True)


@given(st.lists(st.sampled_from(["[", "]", ",", "1", " "]), max_size=12).map("".join), st.integers(1, 9))
@example("[[1,]2],[[3,4]]", 5)
@example("1[,2],[3,4]", 1)
def test_only_valid_json_is_read_in_steps(inside, step):
    text = f"[{inside}]"
    with mock.patch.object(nested, "STEP", step):
        found = outcome(nested.read, memoryview(text.encode()), np.dtype("int64"))
    assert found is None or json.loads(found[2]) == json.loads(text)


def test_a_value_on_the_wrong_side_of_any_bracket_is_refused():
    text = json.dumps(np.ones((2, 2, 2), int).tolist(), separators=(",", ":"))
    for moved in {text[: at.start()] + at[0][::-1] + text[at.end() :] for at in re.finditer(r"\[1|1\]", text)}:
        with pytest.raises(TensorError, match="data is not valid"):
            nested.read(memoryview(moved.encode()), np.dtype("int8"))


@pytest.mark.parametrize("junk", [b"[],", b'{"":0},', b'"a",', b"[[[]]],", b"null,", b"aaaa"])
@pytest.mark.parametrize(
    "place", [b'{"x":[%b0]}', b'{"params":{"a":[%b0]}}', b'{"input":{"dtype":"int8","data":[%b0]}}']
)
def test_junk_is_refused_without_being_parsed(junk, place):
    text = place % (junk * (4_000_000 // len(junk)))
    tracemalloc.start()
    with pytest.raises(TensorError):
        read(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(text)


@pytest.mark.parametrize(
    "shape", [(140_000,), (2, 70_000), (999, 70), (70_000, 1, 1), (2, 70_000, 0), (0, 70_000), (3,)]
)
def test_a_tensor_written_in_steps_is_one_nested_list(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    text = nested.write(x)
    assert json.loads(text) == x.tolist()
    assert nested.count_items(shape) == text.count(b"[") + x.size


def test_orjson_is_given_few_lists_at_a_time(monkeypatch):
    """It takes over 100 bytes for each, which tracemalloc does not see."""
    shapes = []
    dumps = nested.orjson.dumps
    monkeypatch.setattr(nested.orjson, "dumps", lambda x, option: shapes.append(x.shape) or dumps(x, option=option))
    nested.write(np.zeros((1, 100_000, 1, 1), np.float32))
    assert max(map(nested.count_items, shapes)) < 70_000
