"""Parameters and shapes as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poolserve.core.text import parse_params, parse_shape, value_text
from poolserve.schemas import MENU
from tests.support.calls import verdict

MAXPOOL = "torch.nn.MaxPool2d"
FULL_WIDTH = "\uff083\uff0c2\uff09"
PADS = [[0, 0], [1, 2], [0, 0]]
MEANINGS = [
    (MAXPOOL, "kernel_size", 3, ["3", " 3 ", "+3", "'3'"]),
    (MAXPOOL, "kernel_size", [3, 2], ["3,2", "(3, 2)", "[3,2]", "3 2", "3x2", "[3, 2,]", FULL_WIDTH]),
    (MAXPOOL, "kernel_size", [3], ["(3,)", "[3]"]),
    (MAXPOOL, "stride", None, ["None", "null", "none"]),
    (MAXPOOL, "ceil_mode", True, ["true", "True", "TRUE", "1", "yes", "on"]),
    (MAXPOOL, "ceil_mode", False, ["false", "False", "0", "no"]),
    ("torch.nn.AdaptiveAvgPool2d", "output_size", [None, 3], ["None,3", "(None, 3)", "[null,3]"]),
    ("torch.nn.LPPool1d", "norm_type", 1.5, ["1.5", "15e-1"]),
    ("torch.nn.LPPool1d", "norm_type", "Infinity", ["inf", "Infinity"]),
    ("mindspore.nn.MaxPool2d", "pad_mode", "same", ["same", '"same"', "'same'"]),
    ("ascend.Pooling", "pool", 1, ["1", "AVE", "ave"]),
    ("ascend.Pooling", "global_pooling", 1, ["1", "true", "True"]),
    ("onnx.MaxPool", "kernel_shape", [3], ["3", "[3]"]),
    ("onnx.MaxPool", "ceil_mode", 1, ["1", "True", "yes", "on"]),
    ("tf.nn.max_pool", "padding", PADS, [str(PADS), "[0, 0],[1, 2],[0, 0]", "((0,0),(1,2),(0,0))"]),
]


@pytest.mark.parametrize(
    ("operator", "name", "meant", "text"), [(*row[:3], text) for row in MEANINGS for text in row[3]]
)
def test_text_means_what_a_person_means(operator, name, meant, text):
    assert repr(parse_params(operator, [(name, text)])) == repr({name: meant})


def test_a_repeated_key_is_a_list_and_an_empty_field_is_left_out():
    pairs = [("kernel_size", "3"), ("stride", ""), ("kernel_size", "2"), ("padding[]", "1"), ("padding[]", "0")]
    assert parse_params(MAXPOOL, pairs) == {"kernel_size": [3, 2], "padding": [1, 0]}


@pytest.mark.parametrize("text", ["3.5", "3,,2", "(3,2", "3,2]", "three", "true", "1_0", "0x3", "[" * 999, "9" * 9999])
def test_odd_text_is_refused_by_a_rule(text):
    (violation,) = verdict(MAXPOOL, parse_params(MAXPOOL, [("kernel_size", text)])).violations
    assert violation.param == "kernel_size"


@given(st.data(), st.sampled_from([name for name, model in MENU.items() if model.parameters()]))
def test_no_text_raises(data, operator):
    text = st.text("0123456789()[],.-e x'\ud800\u00b2\u0663") | st.text()
    pairs = data.draw(st.lists(st.tuples(st.sampled_from([*MENU[operator].parameters()]), text)))
    assert parse_params(operator, pairs).keys() == {name for name, value in pairs if value.strip()}
    assert verdict(operator, parse_params(operator, pairs)).model_dump_json()


def test_an_unknown_word_for_a_switch_is_told_the_choices():
    (violation,) = verdict("ascend.Pooling", {"kernel_size": 2, "pool": "avg"}).violations
    assert violation.message == "pool is 'avg', but must be the integer 0 (MAX) or 1 (AVE)"


@pytest.mark.parametrize(
    "text", ["1,3,8", "(1, 3, 8)", "1x3x8", "1 3 8", "torch.Size([1, 3, 8])", "[1,3,8,]", "\uff11\uff0c3\xd78"]
)
def test_a_shape_as_people_type_it(text):
    assert parse_shape(text) == [1, 3, 8]


@pytest.mark.parametrize("text", ["N,3,?,W", "Nx3x?xW", "(N, 3, None, W)", "TensorShape([N, 3, None, W])"])
def test_a_shape_whose_sizes_vary(text):
    assert parse_shape(text) == ["N", 3, None, "W"]


@pytest.mark.parametrize("text", ["", "()", "1,,3", "1.5,2", "N;3", "[[1,2]]"])
def test_what_is_no_shape(text):
    with pytest.raises(ValueError, match="is not a shape"):
        parse_shape(text)


@pytest.mark.parametrize("value", [3, 2.5, True, None, "SAME", [], [3], [3, None], [[0, 1], [2, 3]], [[1, 2]]])
def test_a_value_is_read_back_as_it_was_written(value):
    assert parse_params("tf.nn.max_pool", [("padding", value_text(value))]) == {"padding": value}


def test_text_that_grows_too_long_when_it_is_normalised_is_left_unread():
    text = "\ufdfa" * 200  # each becomes four words
    assert parse_params("torch.nn.MaxPool2d", [("kernel_size", text)]) == {"kernel_size": text}
