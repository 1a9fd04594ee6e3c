"""Numbers in nested lists, read and written whole or in steps."""

import json
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from poolserve.core.tensors import nested
from poolserve.core.tensors.elements import TensorError
from tests.support.tensor_files import ARRAYS


def test_data_as_people_type_it():
    assert nested.read([2**64 - 1, 2.0, 2**53 + 1], np.dtype("uint64")).tolist() == [2**64 - 1, 2, 2**53 + 1]
    assert nested.read([1, 2, 3, 4], np.dtype("int8"), (2, 2)).tolist() == [[1, 2], [3, 4]]
    specials = nested.read(["NaN", np.nan, "-Infinity", np.inf, "inf"], np.dtype("float16"))
    assert nested.write(specials) == b'["NaN","NaN","-Infinity","Infinity","Infinity"]'


def outcome(read, *arguments):
    try:
        array = read(*arguments)
    except ValueError:
        return None
    return array.shape, array.dtype, nested.write(array)


LISTS = st.recursive(st.integers(-9, 300) | st.sampled_from([1.5, "NaN", "a,]", None]), st.lists, max_leaves=8)


@given(st.lists(LISTS) | ARRAYS.filter(np.ndim).map(np.ndarray.tolist), st.sampled_from(["uint8", "float32", "int64"]))
def test_lists_read_in_steps_from_text_are_read_as_parsed_lists_are(data, name):
    expected = outcome(nested.read, data, np.dtype(name))
    with mock.patch.object(nested, "STEP", 5):
        result = outcome(nested.read, memoryview(json.dumps(data, indent=1).encode()), np.dtype(name))
    assert result == (None if expected and 0 in expected[0] else expected)


@given(st.lists(st.sampled_from(["[", "]", ",", "1", " "]), max_size=12).map("".join), st.integers(1, 9))
@example("[[1,]2],[[3,4]]", 5)
@example("1[,2],[3,4]", 1)
def test_only_valid_json_is_read_in_steps(inside, step):
    text = f"[{inside}]"
    with mock.patch.object(nested, "STEP", step):
        result = outcome(nested.read, memoryview(text.encode()), np.dtype("int64"))
    assert result is None or json.loads(result[2]) == json.loads(text)


def test_a_value_on_the_wrong_side_of_any_bracket_is_refused():
    text = json.dumps(np.ones((2, 2, 2), int).tolist(), separators=(",", ":"))
    for moved in {text[: at.start()] + at[0][::-1] + text[at.end() :] for at in re.finditer(r"\[1|1\]", text)}:
        with pytest.raises(TensorError, match="data is not valid"):
            nested.read(memoryview(moved.encode()), np.dtype("int8"))


@pytest.mark.parametrize("shape", [(140,), (2, 70), (99, 7), (70, 1, 1), (2, 70, 0), (0, 70), (3,)])
def test_a_tensor_written_in_steps_is_one_nested_list(shape, monkeypatch):
    monkeypatch.setattr(nested, "_ITEMS_AT_ONCE", 64)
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
