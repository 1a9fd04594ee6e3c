import numpy as np
import pytest

import poolserve
from poolserve.app.playground.draft import Draft
from poolserve.app.playground.switching import switch
from poolserve.core.text import parse_params, value_text
from poolserve.schemas import MENU
from poolserve.schemas.names import spellings

MODELS = {each.model.name: each.model for each in spellings().values()}  # unlisted ones too
TORCH = "torch.nn.MaxPool2d"


def draft_of(operator, shape, dtype="float32", file=None, **fields):
    return Draft(operator=operator, fields=fields, shape=shape, dtype=dtype, url="", file=file)


@pytest.mark.parametrize(
    "draft",
    [
        draft_of(TORCH, "2,3,8,15", kernel_size="3", stride="2,4", padding="1,0", ceil_mode="true"),
        draft_of(TORCH, "2,3,9,9", kernel_size="2", dilation="2"),
        draft_of("keras.layers.AveragePooling2D", "2,8,15,3", pool_size="3", strides="2", padding="same"),
        draft_of("torch.nn.AvgPool2d", "2,3,8,9", kernel_size="3", padding="1"),
        draft_of("torch.nn.AvgPool2d", "2,3,8,9", kernel_size="2", divisor_override="3"),
        draft_of("torch.nn.AdaptiveAvgPool2d", "2,3,8,9", output_size="2,4"),
        draft_of("onnx.GlobalMaxPool", "2,3,5,6"),
    ],
)
def test_where_the_windows_are_said_to_be_the_same_so_are_the_values(draft):
    x = np.random.default_rng(0).integers(0, 50, draft.sizes).astype("float32")
    expected, source, compared = poolserve.pool(draft.operator, x, **draft.params), MENU[draft.operator], 0
    for name, target in MENU.items():
        found = switch(draft, name)
        if source.reductions[0] in target.reductions and target.rank in (0, 2) and "with the same" in found.remark:
            axes = found.input.axes if found.input else range(4)
            params = parse_params(name, found.fields.items())
            pooled = poolserve.pool(name, x.transpose(axes).astype(found.dtype), **params)
            np.testing.assert_allclose(pooled, expected.transpose(axes), rtol=1e-3, err_msg=name)
            compared += 1
    assert compared >= 2


@pytest.mark.parametrize("source", MODELS.values(), ids=MODELS)
def test_every_example_gets_every_parameter_that_another_operator_needs(source):
    fields = {name: value_text(value) for name, value in source.example.params.items()}
    draft = draft_of(source.name, value_text(source.example.shape), source.example.dtype, **fields)
    for name, target in MODELS.items():
        found = switch(draft, name)
        assert set(target.parameters()) - set(target.defaults()) <= set(found.fields) <= set(target.parameters())
        assert len(found.input.shape if found.input else draft.sizes) in target.ranks


@pytest.mark.parametrize(
    ("draft", "target", "fields", "shape", "remark"),
    [
        (
            draft_of(TORCH, "", kernel_size="3"),
            "onnx.MaxPool",
            {"kernel_shape": "3,3", "strides": "3,3"},
            None,
            "as far",
        ),
        (draft_of(TORCH, "(", kernel_size="x"), "torch.nn.AvgPool2d", {"kernel_size": "x"}, None, "same name"),
        (
            draft_of(TORCH, "3,8,9", kernel_size="2,3"),
            "torch.nn.MaxPool1d",
            {"kernel_size": "3", "stride": "3"},
            [3, 9],
            "same",
        ),
        (draft_of(TORCH, "3,8,9", kernel_size="2"), "torch.nn.MaxPool3d", {"kernel_size": "2"}, [3, 8, 8, 9], "same"),
        (
            draft_of(TORCH, "3,8,9", kernel_size="2"),
            "torch.nn.AdaptiveMaxPool2d",
            {"output_size": "4"},
            None,
            "nearest",
        ),
        (
            draft_of(TORCH, "1,3,14,14", kernel_size="3", stride="7"),
            "ascend.Pooling",
            {"kernel_size": "3", "stride": "7", "round_mode": "1"},
            None,
            "as far",
        ),
        (
            draft_of("keras.layers.GlobalMaxPooling1D", "1,8,3", keepdims="x"),
            "onnx.GlobalMaxPool",
            {},
            [1, 3, 8],
            "name",
        ),
        (
            draft_of("torch.nn.AdaptiveMaxPool2d", "8,7,8", output_size="999999999"),
            TORCH,
            {"kernel_size": "2"},
            None,
            "name",
        ),
        (draft_of("keras.layers.GlobalMaxPooling1D", "1,8,3"), "keras.layers.GlobalAveragePooling1D", {}, None, "same"),
        (
            draft_of("torch.nn.AvgPool1d", "1,2,9", kernel_size="3", stride="1", padding="1"),
            "keras.layers.AveragePooling1D",
            {"pool_size": "3", "strides": "1", "padding": "same", "data_format": "channels_last"},
            [1, 9, 2],
            "divides differently",
        ),
    ],
)
def test_what_carries_over_where_not_all_does(draft, target, fields, shape, remark):
    found = switch(draft, target)
    assert (found.fields, found.input and found.input.shape) == (fields, shape)
    assert remark in found.remark


def test_a_file_stays_as_it_lies_and_gains_only_axes_of_size_1():
    file = {"name": "x.npy", "dtype": "float32", "shape": [1, 3, 8, 9], "axes": [0, 1, 2, 3]}
    draft = draft_of(TORCH, "1,3,8,9", file=file, kernel_size="2")
    keras, deeper = switch(draft, "keras.layers.MaxPooling2D"), switch(draft, "torch.nn.MaxPool3d")
    assert (keras.input, keras.fields["data_format"]) == (None, "channels_first")
    assert (deeper.input.axes, deeper.fields["kernel_size"]) == ([0, 1, None, 2, 3], "1,2,2")
    assert switch(draft, "torch.nn.MaxPool1d").input is None


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("keras.layers.GlobalMaxPooling2D()", [1, 8, 15, 3]),
        ("keras.layers.MaxPooling2D(data_format='channels_first')", None),
        ("onnx.MaxPool(kernel_shape=[2])", [1, 3, 15]),
        ("tf.nn.max_pool(x, 9, 1, 'VALID')", [1, 8, 15, 3]),  # too large for H, which is for the verdict to say
    ],
)
def test_the_shape_follows_a_pasted_call(call, shape):
    found = switch(draft_of(TORCH, "1,3,8,15", kernel_size="2"), call)
    assert (found.input and found.input.shape) == shape
