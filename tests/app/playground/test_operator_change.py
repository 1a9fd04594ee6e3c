import numpy as np
import pytest

import poolserve
from poolserve.app.playground.draft import Draft
from poolserve.app.playground.operator_change import Origin, change_operator
from poolserve.core.text import parse_params
from poolserve.schemas import OPERATORS

TORCH = "torch.nn.MaxPool2d"
KERAS = "keras.layers.MaxPooling2D"


def draft_of(operator, shape, dtype="float32", file=None, **fields):
    return Draft(operator=operator, fields=fields, shape=shape, dtype=dtype, url="", file=file)


def shape_of(form, draft):
    return form.input.shape if form.input else draft.sizes


def is_valid(form, draft):
    params = parse_params(form.operator, form.fields.items())
    return poolserve.validate(form.operator, shape_of(form, draft), form.dtype, **params).valid


PADDED = draft_of(TORCH, "2,3,8,10", kernel_size="3", stride="2", padding="1")
SAME = draft_of("keras.layers.AveragePooling2D", "2,8,10,3", pool_size="3,2", strides="2", padding="same")


@pytest.mark.parametrize(
    ("draft", "operator"),
    [
        (PADDED, "onnx.MaxPool"),
        (PADDED, "mindspore.nn.MaxPool2d"),
        (PADDED, "tf.nn.max_pool"),  # transposed
        (PADDED, "torch.nn.MaxPool3d"),  # with a new axis
        (PADDED, "ascend.Pooling"),  # in float16
        (SAME, "torch.nn.AvgPool3d"),  # transposed, and with a new axis
        (draft_of("onnx.GlobalMaxPool", "2,3,5,6"), "keras.layers.GlobalMaxPooling2D"),
    ],
)
def test_a_form_that_is_said_to_compute_the_same_does(draft, operator):
    form = change_operator(draft, operator)
    assert form.origin is Origin.EXACT_PORT
    assert form.remark.startswith(f"This computes the same as {draft.operator}.")
    x = np.random.default_rng(0).integers(0, 50, draft.sizes).astype("float32")
    expected = poolserve.pool(draft.operator, x, **draft.params)
    order = [axis for axis in form.input.axes if axis is not None] if form.input else range(x.ndim)
    x = x.transpose(order).reshape(shape_of(form, draft)).astype(form.dtype)
    pooled = poolserve.pool(operator, x, **parse_params(operator, form.fields.items()))
    np.testing.assert_allclose(pooled.ravel(), expected.transpose(order).ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("draft", "operator", "fields", "shape"),
    [
        (PADDED, "torch.nn.AvgPool2d", PADDED.fields, [2, 3, 8, 10]),
        (PADDED, "onnx.AveragePool", {"kernel_shape": "3,3", "strides": "2,2", "pads": "1,1,1,1"}, [2, 3, 8, 10]),
        # Its `padding` is a word, so the pads of tf.nn.max_pool are dropped.
        (PADDED, "tf.nn.avg_pool", {"ksize": "3", "strides": "2", "padding": "VALID"}, [2, 8, 10, 3]),
        (PADDED, "onnx.GlobalMaxPool", {}, [2, 3, 8, 10]),
        (SAME, "keras.layers.AveragePooling1D", {"pool_size": "2", "strides": "2", "padding": "same"}, [2, 10, 3]),
        (SAME, "tf.nn.avg_pool1d", {"ksize": "2", "strides": "2", "padding": "SAME"}, [2, 10, 3]),
        (draft_of(TORCH, "3,8,9", kernel_size="2,3"), "torch.nn.MaxPool1d", {"kernel_size": "3"}, [3, 9]),
        (draft_of(TORCH, "3,8,9", kernel_size="2,3"), "torch.nn.AvgPool3d", {"kernel_size": "2,2,3"}, [3, 8, 8, 9]),
    ],
)
def test_without_a_port_the_fields_that_fit_are_kept(draft, operator, fields, shape):
    form = change_operator(draft, operator)
    assert form.origin is Origin.SAME_NAMES
    assert form.fields == fields
    assert shape_of(form, draft) == shape
    assert is_valid(form, draft)


def test_a_call_that_needs_a_pad_before_it_is_not_said_to_compute_the_same():
    form = change_operator(PADDED, KERAS)
    assert form.origin is Origin.PART_OF_PORT
    assert form.fields == {"pool_size": "3", "strides": "2", "data_format": "channels_first"}


def test_an_approximate_port_is_not_said_to_compute_the_same():
    draft = draft_of("torch.nn.LPPool2d", "1,2,6,8", kernel_size="2", norm_type="3")  # ONNX takes |x| first
    assert change_operator(draft, "onnx.LpPool").origin is Origin.APPROXIMATE_PORT


def test_only_a_dtype_that_the_user_chose_is_kept():
    chosen = draft_of(TORCH, "1,3,8,8", "float16", kernel_size="2")
    assert change_operator(chosen, "onnx.MaxPool").dtype == "float16"
    usual = draft_of("ascend.Pooling", "1,3,8,8", "float16", kernel_size="2")
    assert change_operator(usual, "onnx.MaxPool").dtype == "float32"


def test_a_dtype_that_the_new_operator_lacks_is_replaced_with_a_remark():
    draft = draft_of(TORCH, "1,3,8,8", "float64", kernel_size="2")
    form = change_operator(draft, "ascend.Pooling")
    assert form.dtype == "float16"
    assert form.remark.endswith("The dtype is now float16.")


def test_a_field_that_is_being_typed_is_kept_as_it_is():
    form = change_operator(draft_of(TORCH, "(", kernel_size="x"), "torch.nn.AvgPool2d")
    assert form.origin is Origin.SAME_NAMES_OF_INVALID
    assert form.fields == {"kernel_size": "x"}


def test_without_a_shape_the_parameters_are_still_translated():
    form = change_operator(draft_of(TORCH, "", kernel_size="3"), "tf.nn.max_pool")
    assert form.fields == {"ksize": "3", "strides": "3", "padding": "VALID"}
    assert form.input is None


def test_the_same_operator_changes_nothing():
    form = change_operator(PADDED, TORCH)
    assert form.fields == PADDED.fields
    assert form.remark == ""


@pytest.mark.parametrize(
    "draft",
    [draft_of(TORCH, "1,2,8,8", kernel_size="2"), draft_of("torch.nn.MaxUnpool1d", "2,4", kernel_size="2")],
    ids=["pooling", "unpooling"],
)
def test_every_operator_gets_the_parameters_and_the_rank_that_it_needs(draft):
    for name, operator in OPERATORS.items():
        form = change_operator(draft, name)
        assert set(operator.parameters()) - set(operator.defaults()) <= set(form.fields), name
        assert set(form.fields) <= set(operator.parameters()), name
        assert len(shape_of(form, draft)) in operator.ranks, name


def test_a_file_stays_as_it_lies_and_gains_only_axes_of_size_1():
    file = {"name": "x.npy", "dtype": "float32", "shape": [1, 3, 8, 9], "axes": [0, 1, 2, 3]}
    draft = draft_of(TORCH, "1,3,8,9", file=file, kernel_size="2")
    assert change_operator(draft, KERAS).input is None
    assert change_operator(draft, "torch.nn.AvgPool3d").input.axes == [0, 1, None, 2, 3]
    assert change_operator(draft, "torch.nn.MaxPool1d").input is None


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("keras.layers.GlobalMaxPooling2D()", [1, 8, 15, 3]),
        ("keras.layers.MaxPooling2D(data_format='channels_first')", [1, 3, 8, 15]),
        ("onnx.MaxPool(kernel_shape=[2])", [1, 3, 15]),
        ("tf.nn.max_pool(x, 9, 1, 'VALID')", [1, 8, 15, 3]),  # too large for H, which is for the verdict to say
    ],
)
def test_the_shape_follows_a_pasted_call(call, shape):
    draft = draft_of(TORCH, "1,3,8,15", kernel_size="2")
    assert shape_of(change_operator(draft, call), draft) == shape


@pytest.mark.parametrize("extra", [{"return_indices": "true"}, {"dilation": "2"}])
@pytest.mark.parametrize("operator", ["tf.nn.max_pool", "tf.nn.avg_pool", "keras.layers.AveragePooling2D"])
def test_the_stride_is_the_users_own_and_not_that_of_gathered_windows(extra, operator):
    form = change_operator(draft_of(TORCH, "1,3,9,9", kernel_size="3", stride="2", **extra), operator)
    assert form.fields["strides"] == "2"
    assert form.origin not in (Origin.EXACT_PORT, Origin.APPROXIMATE_PORT)


def test_a_shape_that_could_not_be_rearranged_gets_a_remark():
    form = change_operator(draft_of(KERAS, "N,H,W,3", pool_size="2"), "onnx.MaxPool")
    assert form.input is None
    assert form.remark.endswith("could not be rearranged.")
