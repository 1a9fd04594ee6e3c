"""What a translation makes of its request: the source's rules, its notes and the names of its sizes."""

import pytest

import poolserve
from poolserve.core.answers.catalog import describe
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import verdict
from tests.support.ports import check_port, translated
from tests.support.translations import (
    MAX,
    NCHW,
    NHWC,
    NODE,
    SAME,
    STEM,
)


@pytest.mark.parametrize(
    ("source", "params", "shape", "message"),
    [
        (MAX, STEM | {"padding": 2}, NCHW, "padding is 2"),
        (MAX, STEM | {"padding": 2}, [None] * 4, "padding is 2"),
        (
            "mindspore.nn.MaxPool3d",
            {"kernel_size": 2},
            [1, 1, 4, 4, 4],
            r"kernel_size \(2\) in the 2.0.0-alpha document, and 1 in every",
        ),
    ],
)
def test_an_invalid_or_ambiguous_source_is_refused(source, params, shape, message):
    with pytest.raises(RuleError, match=message):
        translated(source, "torch", params, shape)


def test_notes_on_the_source_are_carried():
    answer = translated("onnx.MaxPool", "torch", NODE | {"auto_pad": "VALID", "ceil_mode": 1}, NCHW)
    assert "obeys ceil_mode under VALID" in answer.notes[0].message


def test_a_sizes_name_stays_text_in_the_code():
    name = "\"]) ; raise SystemExit # '\n\N{CJK UNIFIED IDEOGRAPH-9AD8}"
    scope = {}
    exec(translated(MAX, "onnx", STEM, [name, 3, "H", 8]).code, scope)
    assert [size.dim_param for size in scope["model"].graph.input[0].type.tensor_type.shape.dim] == [name, "", "H", "W"]


def test_keras_code_depends_on_no_global_setting():
    assert 'data_format="channels_last", dtype="float32"' in translated("tf.nn.max_pool", "keras", SAME, NHWC).code


def test_tensorflows_general_pool_takes_integers_only_for_a_maximum_below_rank_5():
    params = {"window_shape": [2, 2], "pooling_type": "MAX"}
    assert check_port("tf.nn.pool", "torch", params, NHWC, "int32").verdict == "exact"
    average = verdict("tf.nn.pool", params | {"pooling_type": "AVG"}, NHWC, "int32")
    assert [violation.rule for violation in average.violations] == ["tf.average-of-floats"]
    volume = verdict("tf.nn.pool", params | {"window_shape": [2, 2, 2]}, [*NHWC, 2], "int32")
    assert [violation.rule for violation in volume.violations] == ["tf.dtype-at-rank-five"]


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        ("tf.nn.max_pool", "every tied cell"),
        ("keras.layers.MaxPooling3D", "every tied cell"),
        ("tf.nn.max_pool", "may drop NaN"),
        ("onnx.MaxPool", "may drop NaN"),
        ("mindspore.nn.LPPool2d", "gives 0 for a window that holds NaN"),
    ],
)
def test_an_operators_description_names_what_its_build_does_differently(operator, words):
    assert words in describe(operator).summary


def test_a_layout_that_the_search_chose_gets_no_note():
    answer = translated(MAX, "tf", STEM, [1, 32, 32, 3])
    assert [note.rule for note in answer.notes] == ["torch.layout-looks-swapped"]


def test_a_global_pool_over_more_axes_than_the_target_has():
    port = poolserve.translate("onnx.GlobalMaxPool", "tf.nn.max_pool", [1, 2, 3, 3, 3, 3])
    assert port.verdict == "exact"
