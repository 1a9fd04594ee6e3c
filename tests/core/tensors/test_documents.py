"""JSON documents that hold tensors."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from poolserve.core.tensors import documents
from poolserve.core.tensors.elements import LimitError, TensorError
from tests.support.memory import traced
from tests.support.tensor_files import ARRAYS, damaged

X = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)


def text_of(x, form):
    length, pieces = documents.write({"input": x, "indices": None}, form)
    text = b"".join(pieces)
    assert len(text) == length
    return text


def read(text):
    return documents.read_tensor(documents.Document(text, long_lists=True).parse(dict.values).get("input"))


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
        result = read(text)
    except TensorError:
        return
    assert_array_equal(result, documents.read_tensor(json.loads(text, strict=False)["input"]), strict=True)


@pytest.mark.parametrize("junk", [b"[],", b'{"":0},', b'"a",', b"[[[]]],", b"null,", b"aaaa"])
@pytest.mark.parametrize(
    "place", [b'{"x":[%b0]}', b'{"params":{"a":[%b0]}}', b'{"input":{"dtype":"int8","data":[%b0]}}']
)
def test_junk_is_refused_without_being_parsed(junk, place):
    text = place % (junk * (4_000_000 // len(junk)))
    with traced() as used, pytest.raises(TensorError):
        read(text)
    assert used.peak < len(text)


def test_nan_and_infinity_need_no_quotes():
    array = read(b'{"input": {"dtype": "float16", "data": [NaN, Infinity, -Infinity]}}')
    assert_array_equal(array, [np.nan, np.inf, -np.inf])


def test_a_forged_stand_in_does_not_get_another_tensors_base64():
    text = rb'{"input": {"b64": "QUJD"}, "indices": {"\u0062\u0036\u0034": "\u00000"}}'
    fields = documents.Document(text).parse(dict.values)
    assert fields["input"]["b64"] == b"QUJD"
    assert fields["indices"]["b64"] == "\x000"
