"""No part of a text is dropped, and nothing is assumed of it, without a word."""

import sys

import pytest

from poolserve.core.layers import resolve
from poolserve.schemas.operator.rules import RuleError


def notes(text, shape=None, **params):
    _, _, notes_for = resolve(text, params)
    return {note.rule.removeprefix("poolserve."): note.message for note in notes_for(shape)}


@pytest.mark.parametrize(
    "text",
    [
        "F.max_pool2d(F.pad(x, (0,1,0,1)), 3, 2)",
        "F.max_pool2d(input=F.pad(x, (0,1,0,1)).float(), kernel_size=3)",
        "F.pad(F.max_pool2d(x, 2), (1, 1))",
        "F.pad(input=F.max_pool2d(x, 2), pad=(1, 1))",
        "MaxPooling2D(3, 2)(ZeroPadding2D(1)(x))",
        "torch.nn.MaxPool2d(3, 2)(self.pad(x))",
        "nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(3, 2))",
        "Sequential([ZeroPadding2D(1), MaxPooling2D(3, 2)])",
        "x = F.pad(x, (0, 1))\nx = F.max_pool1d(x, 2)",
    ],
)
def test_a_pad_next_to_the_call_is_refused(text):
    with pytest.raises(RuleError, match="pads next to the pooling"):
        resolve(text)


@pytest.mark.parametrize(
    "name", ["pad_same", "self.pad1", "fixed_padding", "self.zeropad", "ops.PadV3()", "nn.ReflectionPad2d(1)", "PAD"]
)
def test_a_pad_is_known_by_a_word_of_its_name(name):
    with pytest.raises(RuleError, match="pads next to the pooling"):
        resolve(f"F.max_pool2d({name}(x), 2)")


@pytest.mark.parametrize("name", ["self.conv_padded", "unpad", "UnPad()", "remove_padding", "conv2d_pad", "self.spade"])
def test_another_name_with_those_letters_is_only_noted(name):
    assert notes(f"F.max_pool2d({name}(x), 2)")["left-out"].endswith(f"'{name}(x)' before it")


@pytest.mark.parametrize(
    "text",
    [
        "-F.max_pool2d(-x, 2)",
        "F.max_pool2d(-x, 2)",
        "y = -torch.nn.MaxPool2d(2)(x)",
        "-F.max_pool2d(x, 2, return_indices=True)[0]",
        "F.max_pool2d(x.neg(), 2)",
        "F.max_pool2d(x, 2).neg()",
        "torch.neg(F.max_pool2d(x, 2))",
        "F.max_pool2d(x * -1, 2)",
        "1 - F.max_pool2d(1 - x, 3, 1, 1)",
    ],
)
def test_a_negation_next_to_the_call_is_refused(text):
    with pytest.raises(RuleError, match="negates next to the pooling"):
        resolve(text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("x = F.max_pool2d(F.relu(self.conv1(x)), 2)", "'F.relu(self.conv1(x))' before it"),
        ("é = F.relu(F.max_pool2d(x[1:], 2))", "'x[1:]' before it and 'F.relu(...)' around it"),
        ("F.max_pool2d(conv(F.pad(x, (1, 1))), 2)", "'conv(F.pad(x, (1, 1)))' before it"),
        ("return F.avg_pool2d(x, 3, 1, 1) - x", "'... - x' around it"),
        ("y += torch.nn.MaxPool2d(2)(x)", "'y += ...' around it"),
        ("x.add(F.max_pool2d(x, 1))", "'x.add(...)' around it"),
        ("F.max_unpool1d(y, i + 1, 2)", "'i + 1' before it"),
        ("x = relu(x)\nx = F.max_pool2d(\n  x, 2)", "'x = relu(x)' beside it"),
        ("Sequential(ZeroPad2d(1), conv, nn.MaxPool2d(2, 2))", "'Sequential(ZeroPad2d(1), conv, ...)' around it"),
        ("Sequential(nn.MaxPool2d(2, 2), conv, ZeroPad2d(1))", "'Sequential(..., conv, ZeroPad2d(1))' around it"),
        ("y = F.pad(x, (1, 1)); F.max_pool2d(x, 2)", "'y = F.pad(x, (1, 1))' beside it"),
        ("MaxPooling2D(dtype='float16')", "the dtype that Keras would cast the input to"),
    ],
)
def test_the_rest_of_a_line_is_named(text, parts):
    assert notes(text)["left-out"].endswith(f"Left out: {parts}")


@pytest.mark.parametrize(
    "text",
    [
        "torch.nn.MaxPool2d",
        "self.pool = nn.MaxPool2d(3, stride=2),  # halves",
        "return F.max_pool2d(self.x, 2)",
        "x = GlobalAvgPool2D()(x)",
        "model.add(layers.MaxPooling2D(3, 2, name='pool1'))",
        "torch.nn.AvgPool2d(kernel_size=3, stride=2, padding=1)",
        "(pool): MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False)",
        "MaxPool2d(kernel_size=3, stride=2, padding=1)",  # torch would have printed more
        "tf.nn.avg_pool(x, 3, 1, 'SAME')",
    ],
)
def test_a_text_that_is_read_whole_has_no_note(text):
    assert notes(text) == {}


@pytest.mark.parametrize(
    ("text", "shape", "assumed"),
    [
        ("AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))", [1, 1, 7], "ceil_mode=False"),
        ("AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))", [1, 1, 1], "ceil_mode=False"),
        ("AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))", [1, 1, "W"], "ceil_mode=False"),
        ("AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))", None, "ceil_mode=False"),
        ("AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))", [1, 1, 8], None),
        ("AvgPool1d(kernel_size=(3,), stride=(1,), padding=(1,))", None, "count_include_pad=True"),
        ("MaxPool2d<kernel_size=3, stride=2, pad_mode=VALID>", [1, 1, 8, 8], "data_format='NCHW'"),
        ("(1): AvgPool2d(kernel_size=2, stride=2, padding=0)", [1, 1, 8, 8], "divisor_override=None"),
        (
            "AvgPool2d(kernel_size=3, stride=2, padding=1)",
            [1, 1, 7, 8],
            "ceil_mode=False, count_include_pad=True and divisor_override=None",
        ),
        (
            "AvgPool3d<kernel_size=2, stride=2, pad_mode=VALID>",
            [1, 1, 7, 7, 7],
            "ceil_mode=False and divisor_override=None",
        ),
    ],
)
def test_a_print_names_the_options_that_could_change_its_result(text, shape, assumed):
    by_rule = notes(text, shape)
    if assumed is None:
        assert by_rule == {}
    else:
        assert f"Assumed: {assumed};" in by_rule["options-assumed"]


def test_same_padding_makes_it_matter_whether_padding_counts():
    message = notes("AvgPool1d<kernel_size=3, stride=1, pad_mode=SAME>", [1, 1, 8])["options-assumed"]
    assert "Assumed: count_include_pad=True;" in message


def test_an_option_that_is_given_is_not_assumed():
    text = "AvgPool2d(kernel_size=2, stride=2, padding=0)"
    assert notes(text, [1, 1, 7, 7], ceil_mode=False, divisor_override=None) == {}


@pytest.mark.parametrize(
    ("text", "ours", "theirs"),
    [
        ('nn.avg_pool(x, (3, 3), strides=(1, 1), padding="SAME")', "tf.nn.avg_pool", "Flax"),
        ("max_pool(x, 2, 2, 'VALID')", "tf.nn.max_pool", "Haiku"),
        ("AvgPool2D(2)", "keras.layers.AvgPool2D", "Paddle"),
    ],
)
def test_a_name_that_another_library_has_says_whose_it_was_taken_for(text, ours, theirs):
    message = notes(text)["library-assumed"]
    assert f"taken to be {ours};" in message
    assert theirs in message


def calls_made(text):
    """Count the Python calls that reading takes, which unlike its time does not depend on the machine's load."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        resolve(text)
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize(("opening", "closing"), [("-", ""), ("[", "]"), ("f(", ")"), ("", ".f()")])
def test_reading_grows_no_faster_than_the_text(opening, closing):
    resolve("F.max_pool2d(x, 2)")  # for its imports
    short, long = (calls_made(f"F.max_pool2d(g({opening * n}x{closing * n}), {'-' * n}2)") for n in (20, 80))
    assert long < 4 * short
