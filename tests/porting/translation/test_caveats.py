"""The input, and the uses, in which an exact port still differs."""

import pytest

from poolserve.schemas.messages.steps import ReduceStep, SliceStep
from poolserve.schemas.messages.translation import Fidelity
from tests.support.ports import check_port, translated
from tests.support.translations import (
    ASCEND,
    INDICES,
    MAX,
    NCHW,
    NODE,
    STEM,
)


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
    assert answer.verdict is Fidelity.EXACT
    assert [caveat.id for caveat in answer.caveats] == caveats
    assert why in answer.model_dump_json()


@pytest.mark.parametrize(
    ("source", "params", "shape", "dtype", "target", "kind", "why"),
    [
        ("onnx.MaxPool", NODE | {"pads": [3, 0, 0, 0]}, NCHW, "float32", "torch", "int8", "may hold no cell"),
        ("torch.nn.MaxPool3d", STEM | {"padding": 1}, [*NCHW, 8], "float32", "tf", "int8", "the whole gradient"),
        ("torch.nn.MaxPool3d", STEM, [*NCHW, 8], "float32", "keras", "ties", "in full to each"),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": 1}, NCHW, "float32", "tf", "ties", "in even shares"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "float16", ASCEND, "overflow", "over 65504"),
        ("torch.nn.LPPool2d", STEM | {"norm_type": 2}, NCHW, "float32", "mindspore.nn.LPPool2d", "nan", "MindSpore"),
        (MAX, STEM | INDICES, NCHW, "float32", ASCEND, "nan", "the index of its first cell"),
        (MAX, STEM | INDICES, NCHW, "float32", ASCEND, "cast", "can move an index"),
        (MAX, {"kernel_size": 5, "stride": 1} | INDICES, [1, 1, 64, 64], "float16", ASCEND, "memory", "about 22 times"),
        (MAX, STEM, [1, 1, None, None], "float32", "ascend.onnx", "width", "at most 4096 wide"),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": [None, 1]}, NCHW, "float32", "onnx", "nan", "ONNX Runtime"),
        ("onnx.MaxUnpool", NODE, NCHW, "float32", "torch", "foreign-index", "another plane"),
    ],
)
def test_what_cannot_be_mended_has_a_caveat(source, params, shape, dtype, target, kind, why):
    answer = translated(source, target, params, shape, dtype)
    assert why in {caveat.id: caveat.message for caveat in answer.caveats}[kind]


def test_a_target_that_only_runs_models_has_no_caveat_on_gradients():
    answer = translated("torch.nn.AdaptiveMaxPool2d", "onnx", {"output_size": [None, 1]}, NCHW)
    assert answer.steps == [ReduceStep(reduce="max", axes=[3])]
    assert [caveat.id for caveat in answer.caveats] == ["nan", "negative-infinity"]


def test_a_port_that_only_skips_cells_drops_no_nan():
    answer = check_port(MAX, "ascend.onnx", {"kernel_size": 1, "stride": 100}, [1, 1, 101, 101])
    assert answer.steps == [SliceStep(slice=[1, 1, 100, 100])]
    assert answer.caveats == []
