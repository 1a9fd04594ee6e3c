"""The answers that people who port models ask for."""

import pytest

import poolserve
from poolserve.core.catalog import describe
from poolserve.schemas.messages.translation import Translation
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import verdict
from tests.support.ports import check_port, translated

MAX, AVG, ASCEND = "torch.nn.MaxPool2d", "torch.nn.AvgPool2d", "ascend.Pooling"
ADAPTIVE, MAX_3D = "torch.nn.AdaptiveAvgPool2d", "mindspore.nn.MaxPool3d"
STEM, SAME = {"kernel_size": 3, "stride": 2}, {"ksize": 3, "strides": 2, "padding": "SAME"}
NODE, INDICES = {"kernel_shape": [3, 3], "strides": [2, 2]}, {"return_indices": True}
NCHW, NHWC = [2, 3, 8, 8], [2, 8, 8, 3]


def outline(answer):
    """Each call as its operator's last name and its parameters, and each other step as its kind."""
    steps = [step.model_dump() for step in answer.steps]
    return [
        (step["operator"].split(".")[-1], step["params"]) if "operator" in step else next(iter(step)) for step in steps
    ]


def turned(*steps):
    return ["transpose", *steps, "transpose"]


@pytest.mark.parametrize(
    ("source", "params", "shape", "target", "any_size", "steps"),
    [
        (MAX, STEM | {"ceil_mode": True}, NCHW, "onnx", True, [("MaxPool", NODE | {"ceil_mode": 1})]),
        ("onnx.MaxPool", NODE | {"ceil_mode": 1}, [1, 1, 9, 9], "torch", True,
         [("MaxPool2d", STEM | {"ceil_mode": True})]),
        ("onnx.MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}, NCHW, "torch", True,
         [("MaxPool2d", {"kernel_size": 2, "stride": 2})]),
        (MAX, {"kernel_size": 3, "stride": 1, "padding": 1}, NCHW, "tf", True,
         turned(("max_pool", SAME | {"strides": 1}))),
        (MAX, STEM, NCHW, "tf", True, turned(("max_pool", SAME | {"padding": "VALID"}))),
        (MAX, STEM | {"padding": 1}, NCHW, "keras", True,
         ["pad", ("MaxPooling2D", {"pool_size": 3, "strides": 2, "data_format": "channels_first"})]),
        ("tf.nn.max_pool", SAME, NHWC, "onnx", True, turned(("MaxPool", NODE | {"auto_pad": "SAME_UPPER"}))),
        ("tf.nn.avg_pool", SAME, NHWC, "mindspore", True, turned(("AvgPool2d", STEM | {"pad_mode": "same"}))),
        ("tf.nn.max_pool", SAME, NHWC, "torch", False, turned(("MaxPool2d", STEM | {"ceil_mode": True}))),
        ("tf.nn.max_pool", {"ksize": 2, "strides": 1, "padding": "SAME"}, [1, 13, 13, 2], "torch", True,
         ["pad", *turned(("MaxPool2d", {"kernel_size": 2, "stride": 1}))]),
        ("torch.nn.MaxPool3d", {"kernel_size": 1}, [1, 2, 4, 4, 4], "mindspore", True,
         [("MaxPool3d", {"kernel_size": 1, "stride": 1, "pad_mode": "valid"})]),
        (ADAPTIVE, {"output_size": 1}, NCHW, "onnx", True, [("GlobalAveragePool", {})]),
        (ADAPTIVE, {"output_size": 1}, NCHW, "tf", True, ["reduce"]),
        (ADAPTIVE, {"output_size": [None, 1]}, NCHW, "onnx", True, ["reduce"]),
        (ADAPTIVE, {"output_size": 4}, NCHW, "mindspore", True, [("AdaptiveAvgPool2d", {"output_size": 4})]),
        (ADAPTIVE, {"output_size": 3}, [1, 2, 7, 7], "onnx", False, [("AveragePool", NODE)]),
        (ADAPTIVE, {"output_size": 7}, [1, 2, 12, 12], "onnx", False,
         ["pad", "take", "take", ("AveragePool", NODE | {"strides": [3, 3]}), "scale"]),
        ("keras.layers.GlobalAveragePooling2D", {}, NHWC, "torch", True,
         ["transpose", ("AdaptiveAvgPool2d", {"output_size": 1}), "squeeze"]),
        ("onnx.GlobalMaxPool", {}, NCHW, ASCEND, True, ["cast", ("Pooling", {"global_pooling": True}), "cast"]),
        (AVG, STEM | {"divisor_override": 5}, NCHW, "onnx", True, [("AveragePool", NODE), "scale"]),
        ("onnx.MaxPool", NODE | INDICES, [1, 1, 8, 8], "torch", True, [("MaxPool2d", STEM | INDICES), "indices"]),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "onnx", True, [("LpPool", NODE)]),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 3}, NCHW, "onnx", True,
         ["power", ("AveragePool", NODE), "scale", "power"]),
        (MAX, {"kernel_size": 128}, [1, 1, 256, 256], ASCEND, True,
         ["cast", *(("Pooling", {"kernel_size": k, "stride": k, "round_mode": 1}) for k in (32, 4)), "cast"]),
        (MAX, {"kernel_size": 67}, [1, 1, 140, 140], ASCEND, True,
         ["cast", ("Pooling", {"kernel_size": 67, "round_mode": 1}), "slice", "cast"]),
    ],
)  # fmt: skip
def test_the_answer_is_what_an_engineer_would_write(source, params, shape, target, any_size, steps):
    answer = check_port(source, target, params, shape)
    assert (answer.verdict, answer.any_size, outline(answer)) == ("exact", any_size, steps)
    assert ("holds only" in answer.reason) != any_size
    assert Translation.model_validate_json(answer.model_dump_json()) == answer


@pytest.mark.parametrize(
    ("params", "dtype", "target", "caveats", "why"),
    [
        (STEM, "float32", "torch", [], ""),
        (STEM, "float32", "tf", ["nan", "negative-infinity"], "TensorFlow 2.22 may drop it"),
        (STEM | {"padding": 1}, "float32", "keras", ["nan", "negative-infinity"], "concatenate"),
        (STEM, "float32", ASCEND, ["cast"], "beyond +-65504 do not fit"),
        (STEM, "int8", "mindspore", [], "cast from int8 to float32 loses nothing"),
        (STEM, "int32", ASCEND, ["cast"], "integers beyond +-2048"),
        (STEM, "int64", "onnx", ["cast"], "beyond +-9007199254740992"),
    ],
)
def test_caveats_name_the_input_that_still_differs(params, dtype, target, caveats, why):
    answer = check_port(MAX, target, params, NCHW, dtype)
    assert (answer.verdict, [caveat.id for caveat in answer.caveats]) == ("exact", caveats)
    assert why in answer.model_dump_json()


@pytest.mark.parametrize(
    ("source", "params", "target", "expected", "why"),
    [
        ("torch.nn.LPPool2d", STEM | {"norm_type": 3}, "onnx.LpPool", "approximate", "by up to twice the target's"),
        ("onnx.MaxPool", NODE | {"pads": [3, 0, 0, 0]}, "tf", "approximate", "may give -3.4028e+38"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 1.5}, "onnx.LpPool", "impossible", "Name its framework"),
        ("torch.nn.MaxUnpool2d", STEM, "keras", "impossible", "computes unpooling"),
        (MAX, STEM, AVG, "impossible", "computes an average"),
        (ADAPTIVE, {"output_size": 0}, "onnx", "impossible", "is empty"),
    ],
)
def test_the_reason_says_what_differs_and_by_how_much(source, params, target, expected, why):
    answer = check_port(source, target, params, NCHW)
    assert answer.verdict == expected
    assert why in answer.reason


@pytest.mark.parametrize("size", [None, -1, "side", "-1"])
def test_a_size_that_varies(size):
    answer = translated("tf.nn.max_pool", "torch", SAME, ["N", size, size, 3])
    assert (answer.any_size, outline(answer)) == (True, ["pad", *turned(("MaxPool2d", STEM))])
    answer = translated(ADAPTIVE, "onnx", {"output_size": 7}, [1, 3, size, size])
    assert (answer.verdict, answer.code) == ("impossible", None)
    assert "every size" in answer.reason


def test_a_sizes_name_stays_text_in_the_code():
    name = "\"]) ; raise SystemExit # '\n\N{CJK UNIFIED IDEOGRAPH-9AD8}"
    exec(translated(MAX, "onnx", STEM, [name, 3, "H", 8]).code, scope := {})
    assert [size.dim_param for size in scope["model"].graph.input[0].type.tensor_type.shape.dim] == [name, "", "H", "W"]


def test_indices_are_missing_only_where_a_window_has_too_many_cells_to_tell_apart():
    answers = [translated(MAX, ASCEND, {"kernel_size": side} | INDICES, [1, 1, 64, 64]) for side in (32, 33)]
    assert [answer.verdict for answer in answers] == ["exact", "approximate"]
    assert "values differ by 0, but all indices are missing" in answers[1].reason


def test_notes_on_the_source_are_carried():
    answer = translated("onnx.MaxPool", "torch", NODE | {"auto_pad": "VALID", "ceil_mode": 1}, NCHW)
    assert "obeys ceil_mode under VALID" in answer.notes[0].message


def test_a_huge_pad_is_cut_down_to_the_taps_that_matter():
    answer = translated(MAX, "keras", {"kernel_size": 10**9 + 1, "stride": 3, "padding": 5 * 10**8}, [1, 1, 4, 4])
    assert max(number for step in answer.steps for pair in getattr(step, "pad", [(0,)]) for number in pair) < 10


@pytest.mark.parametrize(
    ("source", "params", "shape", "message"),
    [
        (MAX, STEM | {"padding": 2}, NCHW, "padding is 2"),
        (MAX, STEM | {"padding": 2}, [None] * 4, "padding is 2"),
        (MAX_3D, {"kernel_size": 2}, [1, 1, 4, 4, 4], r"kernel_size \(2\) in the 2.0.0-alpha document, and 1 in every"),
    ],
)
def test_an_invalid_or_ambiguous_source_is_refused(source, params, shape, message):
    with pytest.raises(RuleError, match=message):
        translated(source, "torch", params, shape)


def test_an_unknown_target_names_the_frameworks():
    with pytest.raises(UnknownOperator, match="torch, mindspore, tf, keras, onnx or"):
        translated(MAX, "jax", STEM, NCHW)


@pytest.mark.parametrize("target", ["torch", "mindspore", "tf", "keras", "ascend.onnx", ASCEND])
@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("onnx.MaxPool", NODE | {"pads": [2, 0, 0, 1]}),
        ("onnx.MaxPool", NODE | {"pads": [2, 0, 1, 3], "dilations": [2, 3]} | INDICES),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 5} | INDICES),
    ],
)
def test_a_maximum_is_filled_up_with_its_own_cells(source, params, target):
    answer = check_port(source, target, params, NCHW)
    assert answer.verdict == "exact"
    assert "inf" not in answer.code.replace("value_info", "")
    assert "int8" not in [caveat.id for caveat in answer.caveats]


@pytest.mark.parametrize(
    ("source", "params", "shape", "dtype", "target", "caveat", "why"),
    [
        ("onnx.MaxPool", NODE | {"pads": [3, 0, 0, 0]}, NCHW, "float32", "torch", "int8", "may hold no cell"),
        ("torch.nn.MaxPool3d", STEM | {"padding": 1}, [*NCHW, 8], "float32", "tf", "int8", "the whole gradient"),
        ("torch.nn.MaxPool3d", STEM, [*NCHW, 8], "float32", "keras", "ties", "in full to each"),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 1}, NCHW, "float32", "tf", "ties", "in even shares"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "float16", ASCEND, "overflow", "over 65504"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "float32", "mindspore.nn.LPPool2d", "nan", "MindSpore"),
    ],
)
def test_what_cannot_be_mended_has_a_caveat(source, params, shape, dtype, target, caveat, why):
    answer = translated(source, target, params, shape, dtype)
    assert why in {each.id: each.message for each in answer.caveats}[caveat]


@pytest.mark.parametrize(
    ("source", "params", "shape", "dtype", "target"),
    [
        ("tf.nn.avg_pool", SAME, NHWC, "float16", "tf"),
        ("keras.layers.AveragePooling2D", {"pool_size": 2}, NHWC, "bfloat16", "keras"),
        ("keras.layers.AdaptiveAveragePooling2D", {"output_size": 2}, NHWC, "float16", "keras"),
        ("torch.nn.AdaptiveAvgPool3d", {"output_size": 2}, NCHW, "bfloat16", "torch"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "float16", "torch"),
    ],
)
def test_a_call_that_sums_in_16_bits_has_a_note_and_its_port_is_widened(source, params, shape, dtype, target):
    answer = check_port(source, target, params, shape, dtype)
    assert any(note.rule.startswith(f"{target}.narrow-") for note in answer.notes)
    assert [getattr(step, "cast", None) for step in answer.steps] == ["float32", None, dtype]


def test_keras_code_depends_on_no_global_setting():
    assert 'data_format="channels_last", dtype="float32"' in translated("tf.nn.max_pool", "keras", SAME, NHWC).code


@pytest.mark.parametrize(
    ("params", "target", "pad_mode", "notes"),
    [
        (STEM | {"padding": 1}, "mindspore", None, []),
        (STEM | {"padding": 1, "stride": 1}, "mindspore", "same", []),
        (STEM | {"dilation": 2}, "mindspore", "pad", ["mindspore.no-export"]),
        (STEM | {"padding": 1}, "mindspore.nn.MaxPool2d", "pad", ["mindspore.no-export"]),
    ],
)
def test_a_mindspore_port_exports_or_has_a_note(params, target, pad_mode, notes):
    answer = check_port(MAX, target, params, NCHW)
    assert answer.steps[-1].params.get("pad_mode") == pad_mode
    assert [note.rule for note in answer.notes] == notes


def test_a_tensorflow_port_has_no_explicit_padding():
    answer = check_port(MAX, "tf", STEM | {"padding": 1}, NCHW)
    assert outline(answer) == ["pad", *turned(("max_pool", SAME | {"padding": "VALID"}))]


def test_tensorflows_general_pool_takes_integers_only_for_a_maximum_below_rank_5():
    params = {"window_shape": [2, 2], "pooling_type": "MAX"}
    assert check_port("tf.nn.pool", "torch", params, NHWC, "int32").verdict == "exact"
    average = verdict("tf.nn.pool", params | {"pooling_type": "AVG"}, NHWC, "int32")
    assert [each.rule for each in average.violations] == ["tf.average-of-floats"]
    volume = verdict("tf.nn.pool", params | {"window_shape": [2, 2, 2]}, [*NHWC, 2], "int32")
    assert [each.rule for each in volume.violations] == ["tf.dtype-at-rank-five"]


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


def test_bfloat16_is_not_reduced_in_onnx_runtime_which_cannot():
    port = poolserve.translate(
        "torch.nn.AdaptiveMaxPool2d", "onnx", ["N", 3, "H", "W"], "bfloat16", output_size=(None, 1)
    )
    assert [getattr(step, "cast", None) for step in port.steps] == ["float32", None, "bfloat16"]


def test_the_root_of_a_norm_has_a_gradient_at_zero():
    torch = pytest.importorskip("torch")
    answer = translated("onnx.LpPool", "torch", {"kernel_shape": [2], "p": 3, "pads": [1, 0]}, [1, 1, 4])
    exec(answer.code, scope := {})
    x = torch.zeros(1, 1, 4, requires_grad=True)
    scope["pool"](x).sum().backward()
    assert x.grad.tolist() == [[[0, 0, 0, 0]]]


def test_a_layer_with_an_empty_window_also_gets_the_port_that_exports():
    answer = check_port("onnx.MaxPool", "mindspore", {"kernel_shape": [1], "pads": [0, 2]}, [1, 1, 5], "uint8")
    assert answer.verdict == "exact"
    assert outline(answer) == ["cast", "pad", ("MaxPool1d", {"kernel_size": 1, "stride": 1}), "cast"]
