"""Layers as people write, print and hold them."""

import pytest

from poolserve.core.answers.catalog import describe, list_operators
from poolserve.core.layers import resolve
from poolserve.schemas import MENU
from poolserve.schemas.names import UnknownOperator, spellings
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import verdict

MAX = "torch.nn.MaxPool2d"
KERAS = "keras.layers.MaxPooling2D"
STEM = {"kernel_size": 3, "stride": 2}
SAME = {"pool_size": 3, "strides": 2, "padding": "same"}
UNPOOL = "torch.nn.MaxUnpool2d", {"kernel_size": 2, "output_size": [5, 5]}


@pytest.mark.parametrize(
    ("text", "operator", "params"),
    [
        ("torch.nn.MaxPool2d(3, 2, 1)", MAX, STEM | {"padding": 1}),
        ("  self.pool = nn.MaxPool2d(3, stride=2),  # halves", MAX, STEM),
        ("x = F.max_pool2d(F.relu(self.conv(x)), 3, 2)", MAX, STEM),
        ("F.max_pool2d(input=x, kernel_size=3, stride=2)", MAX, STEM),
        ("F.max_pool2d(x, 3, 2, 0, 1, True)", MAX, STEM | {"padding": 0, "dilation": 1, "ceil_mode": True}),
        ("torch.nn.MaxPool2d(3, 2, 0, 1, True)", MAX, STEM | {"padding": 0, "dilation": 1, "return_indices": True}),
        ("(pool): MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False)", MAX,
         STEM | {"padding": 1, "dilation": 1, "ceil_mode": False}),
        ("(3): AdaptiveAvgPool2d(output_size=(None, 1))", "torch.nn.AdaptiveAvgPool2d", {"output_size": [None, 1]}),
        ("MaxPool2d<kernel_size=3, stride=2, pad_mode=SAME>", "mindspore.nn.MaxPool2d", STEM | {"pad_mode": "SAME"}),
        ("ms.nn.MaxPool3d(3, 2)", "mindspore.nn.MaxPool3d", STEM),
        ("ms.nn.MaxPool3d(3, 2, 1)", "mindspore.nn.MaxPool3d", STEM | {"padding": 1}),
        ("ms.nn.MaxPool3d(3, 2, 'same')", "mindspore.nn.MaxPool3d", STEM | {"pad_mode": "same"}),
        ("P.MaxPool(3, 2)", "mindspore.ops.MaxPool", {"kernel_size": 3, "strides": 2}),
        ("tf.keras.layers.MaxPool2D(3, 2, padding='same')", KERAS, SAME),
        ("model.add(layers.MaxPooling2D(3, 2, \u201csame\u201d, name='pool1'))", KERAS, SAME),
        ("x = GlobalAvgPool2D()(x)", "keras.layers.GlobalAveragePooling2D", {}),
        ("torch.nn.MaxPool2d\uff083\uff0c2\uff09", MAX, STEM),
        ("torch.nn.LPPool1d(-math.inf, 2)", "torch.nn.LPPool1d", {"norm_type": "-Infinity", "kernel_size": 2}),
        ("F.max_unpool1d(y, indices, 2)", "torch.nn.MaxUnpool1d", {"kernel_size": 2}),
        ("AvgPool1d(kernel_size=(1, 3), stride=(1, 2), pad_mode=VALID)", "mindspore.nn.AvgPool1d",
         STEM | {"pad_mode": "VALID"}),
        ("torch.nn.LPPool1d(-float('-inf'), 2)", "torch.nn.LPPool1d", {"norm_type": "Infinity", "kernel_size": 2}),
        ("MaxUnpool2d(2)(x, i, output_size=(5,5))", *UNPOOL),
        ("nn.MaxUnpool2d(2)(x, i, [5, 5])", *UNPOOL),
        ("nn.MaxUnpool2d(2).cuda().forward(x, indices=i, output_size=[5, 5])", *UNPOOL),
        ("GlobalAvgPool1D()(x, mask=None, training=True)", "keras.layers.GlobalAveragePooling1D", {}),
        ("onnx.MaxPool(kernel_shape=[2])", "onnx.MaxPool", {"kernel_shape": [2]}),
    ],
)  # fmt: skip
def test_a_call(text, operator, params):
    layer = resolve(text)
    assert layer.operator == operator
    assert layer.params == params


@pytest.mark.parametrize("text", ["nn.MaxPool2d(k)", "MaxPool2d"])
def test_more_parameters_add_to_a_call_and_fill_its_variables(text):
    layer = resolve(text, STEM)
    assert layer.operator == MAX
    assert layer.params == STEM


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "nn.MaxPool2d(3)",
            r"stride 3x3.* mindspore.nn.MaxPool2d has .*stride 1x1.*torch.nn.MaxPool2d\(kernel_size=3\)",
        ),
        ("MaxPool3D(2, 2)", "channels last"),
        ("nn.AvgPool2d(3)", r"stride 3x3.*stride 1x1"),
        ("torch.nn.MaxPool2d(2)(x, training=True)", "also called with 'training=True'"),
        ("torch.nn.MaxPool2d(size)", "'size', which is not evaluated"),
        ("torch.nn.MaxPool2d(__import__('os').getpid())", "not evaluated"),
        ("torch.nn.MaxPool2d(**options)", r"'\*\*options' is not evaluated; write each"),
        ("torch.nn.MaxPool2d(2, kernel_size=3)", "given twice"),
        ("torch.nn.AdaptiveAvgPool2d(1, 1)", "takes only output_size"),
        ("onnx.MaxPool([2])", "by name only"),
        ("torch.nn.MaxPool2d(3", "not a whole Python call"),
        ("(" * 900 + ")" * 900, "not a whole Python call"),
        ("F.max_pool2d(F.avg_pool2d(x, 2), 2)", "2 pooling calls"),
        ("MaxPool2d(kernel_size=3, stride=2, pad_mode=PAD)", r"does not print.* such as mindspore.nn.MaxPool2d\(3"),
        ("torch.nn.MaxPool2d(2, stride=1, stride=2)", "given twice"),
        ("F.max_pool2d(*args, 2)", "not evaluated"),
        ("nn.MaxUnpool2d(2)(x, i, output_size=y.size())", r"'y.size\(\)', which is not evaluated"),
        ("nn.MaxUnpool2d(2)(x, i, **options)", "also called with"),
        ("GlobalAveragePooling1D()(x, mask=m)", "also called with 'mask=m'"),
        ("GlobalAveragePooling1D()(x, m)", "also called with 'm'"),
        ("torch.nn.MaxPool2d(2)(x, stride=1)", "also called with 'stride=1'"),
        (r"tf.nn.max_pool(x, 2, 2, '\ud800')", "lone surrogate"),
        ("torch.nn.MaxPool2d(2)  # \ud800", "not a whole Python call"),
    ],
)
def test_unclear_text_is_refused_with_its_cause(text, words):
    with pytest.raises(RuleError, match=words):
        resolve(text)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("F.avgpool2d", "torch.nn.functional.avg_pool2d"),
        ("tf.nn.maxpool2d(x, 2, 2)", "tf.nn.max_pool2d"),
        ("keras.layers.MaxPool2d", "keras.layers.MaxPool2D"),
        ("mindspore.nn.MaxPooling2D", "mindspore.nn.MaxPool2d"),
        ("torch.MaxPool2d", MAX),
        ("F.avg_pol2d(x, 2)", "torch.nn.functional.avg_pool2d"),
    ],
)
def test_an_unknown_name_suggests_from_its_own_framework(typed, meant):
    with pytest.raises(UnknownOperator, match=f"the closest is {meant}$"):
        resolve(typed)


def test_every_name_has_a_working_example_but_is_not_listed():
    assert len(list_operators().operators) == len(MENU) < len(spellings()) / 2
    for name, spelling in spellings().items():
        example = describe(name).example
        assert verdict(name, example.params, example.shape, example.dtype).valid, name
        assert set(spelling.order) <= spelling.model.parameters().keys(), name


def test_changing_the_parameters_that_a_line_gave_leaves_the_next_reading_alone():
    resolve("torch.nn.MaxPool2d([3, 2])").params["kernel_size"].append(1)
    assert resolve("torch.nn.MaxPool2d([3, 2])").params == {"kernel_size": [3, 2]}


def test_a_call_that_no_framework_takes_is_read_as_the_one_whose_rules_it_breaks_least():
    assert resolve("nn.MaxPool2d(0, 2, 'same')").operator == "mindspore.nn.MaxPool2d"
