"""Inputs whose sizes vary."""

import pytest

import poolserve
from poolserve.core.answers.validation import SIZES_VARY


@pytest.mark.parametrize(
    ("layer", "shape", "output"),
    [
        ("torch.nn.MaxPool2d(2)", "N,3,H,8", ["N", 3, None, 4]),
        ("torch.nn.MaxPool2d(2)", "-1,C,8,-1", [None, "C", 4, None]),
        ("torch.nn.AdaptiveAvgPool2d((None, 2))", "N,3,H,W", ["N", 3, None, 2]),
        ("mindspore.nn.MaxPool2d(3, data_format='NHWC')", "H,W,3", [None, None, 3]),
        ("keras.layers.GlobalMaxPooling2D", "N,H,W,C", ["N", "C"]),
    ],
)
def test_an_output_size_is_known_unless_it_depends_on_one_that_varies(layer, shape, output):
    assert poolserve.validate(layer, shape).output.shape == output


@pytest.mark.parametrize(
    ("layer", "ending"),
    [
        ("torch.nn.MaxPool1d(1)", "checked at 64 only"),
        ("torch.nn.MaxPool1d(5, padding=1)", "checked at 65 only; a size under 3 leaves no window"),
        ("torch.nn.MaxPool1d(50, dilation=10)", "checked at 65536 only; a size under 491 leaves no window"),
    ],
)
def test_a_note_names_the_size_that_stood_in(layer, ending):
    verdict = poolserve.validate(layer, "1,3,W")
    assert verdict.valid
    assert verdict.resolved is None
    assert verdict.notes[-1].rule == SIZES_VARY
    assert verdict.notes[-1].message.endswith(ending)
