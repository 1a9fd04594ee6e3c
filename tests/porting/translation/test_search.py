"""The port that the search prefers is the one that a porter would write."""

import pytest

import poolserve
from poolserve.schemas.messages.steps import CastStep, OperatorStep
from poolserve.schemas.messages.translation import Fidelity, Obstacle, Translation
from tests.support.ports import check_port, translated
from tests.support.translations import (
    ADAPTIVE,
    ASCEND,
    AVG,
    INDICES,
    MAX,
    NCHW,
    NHWC,
    NODE,
    SAME,
    STEM,
    outline,
    turned,
)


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
        (MAX, {"kernel_size": 128}, [1, 1, 128, 256], ASCEND, True,
         ["cast", *(("Pooling", {"kernel_size": k, "stride": k, "round_mode": 1}) for k in (32, 4)), "cast"]),
        (MAX, {"kernel_size": [1, 67]}, [1, 1, 1, 140], ASCEND, True,
         ["cast", ("Pooling", {"kernel_h": 1, "kernel_w": 67, "round_mode": 1}), "slice", "cast"]),
    ],
)  # fmt: skip
def test_the_answer_is_what_an_engineer_would_write(source, params, shape, target, any_size, steps):
    answer = check_port(source, target, params, shape)
    assert answer.verdict is Fidelity.EXACT
    assert answer.obstacle is None
    assert answer.any_size == any_size
    assert outline(answer) == steps
    assert ("holds only" in answer.reason) != any_size
    assert Translation.model_validate_json(answer.model_dump_json()) == answer


@pytest.mark.parametrize("size", [None, -1, "side", "-1"])
def test_a_size_that_varies(size):
    answer = translated("tf.nn.max_pool", "torch", SAME, ["N", size, size, 3])
    assert answer.any_size
    assert outline(answer) == ["pad", *turned(("MaxPool2d", STEM))]
    answer = translated(ADAPTIVE, "onnx", {"output_size": 7}, [1, 3, size, size])
    assert answer.obstacle is Obstacle.NEEDS_FIXED_SIZE
    assert answer.code is None
    assert "every size" in answer.reason


def test_a_huge_pad_is_cut_down_to_the_taps_that_matter():
    answer = translated("onnx.MaxPool", "keras", {"kernel_shape": [10**9 + 1], "pads": [10**9, 0]}, [1, 1, 4])
    assert answer.steps[0].pad == [(0, 0), (0, 0), (3, 0)]


def test_a_tensorflow_port_has_no_explicit_padding():
    answer = check_port(MAX, "tf", STEM | {"padding": 1}, NCHW)
    assert outline(answer) == ["pad", *turned(("max_pool", SAME | {"padding": "VALID"}))]


def test_bfloat16_is_not_reduced_in_onnx_runtime_which_cannot():
    port = poolserve.translate(
        "torch.nn.AdaptiveMaxPool2d", "onnx", ["N", 3, "H", "W"], "bfloat16", output_size=(None, 1)
    )
    assert [getattr(step, "cast", None) for step in port.steps] == ["float32", None, "bfloat16"]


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


def test_a_port_for_ascend_is_tied_to_a_known_size_rather_than_work_it_out():
    params = STEM | {"dilation": 2}
    assert not translated(MAX, "ascend.onnx", params, NCHW).any_size
    assert translated(MAX, "ascend.onnx", params, [2, 3, None, None]).any_size
    assert translated(MAX, ASCEND, params, NCHW).any_size


def test_of_the_casts_that_lose_something_the_widest_is_taken():
    assert translated(MAX, "ascend.onnx", STEM, NCHW, "float64").steps[0] == CastStep(cast="float32")


def test_three_axes_are_pooled_two_and_then_one():
    answer = check_port("torch.nn.MaxPool3d", "ascend.onnx", {"kernel_size": [2, 3, 4]}, [1, 2, 4, 6, 8], "float16")
    kernels = [step.params["kernel_shape"] for step in answer.steps if isinstance(step, OperatorStep)]
    assert kernels[0] == [3, 4]
    assert "a chain of 2" in answer.reason


def test_windows_that_tile_are_still_gathered_to_locate_maxima_at_any_size():
    answer = check_port(MAX, ASCEND, {"kernel_size": 2} | INDICES, [1, 1, 5, 5], "float16")
    assert answer.any_size
    assert outline(answer)[:2] == ["take", "take"]


def test_a_window_with_no_cell_is_left_only_to_a_build_that_is_known_to_agree():
    params = {"kernel_size": 2, "dilation": 3, "padding": 1}
    assert len(translated(MAX, "torch", params, [1, 1, 2, 2]).steps) == 1
    assert outline(translated(MAX, "onnx", params, [1, 1, 2, 2]))[0] == "pad"


def test_indices_count_within_the_sources_plane_although_an_idle_axis_could_be_the_channels():
    params = {"kernel_size": [1, 2, 2]} | INDICES
    answer = check_port("torch.nn.MaxPool3d", MAX, params, [2, 3, 4, 4])
    assert answer.verdict is Fidelity.EXACT


def test_a_call_must_hold_at_the_size_where_the_last_window_hangs_over_most():
    params = {"kernel_size": 3, "stride": 3, "padding": 1, "ceil_mode": True}
    answer = check_port("torch.nn.MaxPool1d", "ascend.onnx", params, [1, 1, 12])
    # On 14 cells, ceil_mode would drop a last window that Ascend may keep. On 12 and 13 it drops none.
    call = ("MaxPool", {"kernel_shape": [1, 3], "strides": [1, 3], "pads": [0, 1, 0, 2]})
    assert outline(answer) == ["unsqueeze", call, "squeeze"]
