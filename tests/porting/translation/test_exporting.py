"""A port is one that its framework can export, or has a note that says why not."""

import pytest

from poolserve.schemas.messages.translation import Fidelity
from tests.support.ports import check_port, translated
from tests.support.translations import (
    MAX,
    NCHW,
    NODE,
    STEM,
    outline,
)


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


def test_a_layer_with_an_empty_window_also_gets_the_port_that_exports():
    answer = check_port("onnx.MaxPool", "mindspore", {"kernel_shape": [1], "pads": [0, 2]}, [1, 1, 5], "uint8")
    assert answer.verdict is Fidelity.EXACT
    assert outline(answer) == ["cast", "pad", ("MaxPool1d", {"kernel_size": 1, "stride": 1}), "cast"]


@pytest.mark.parametrize(
    ("params", "part"),
    [
        (NODE | {"pads": [3, 0, 0, 0]}, "a pad other than 0"),
        (NODE | {"pads": [2, 0, 0, 0], "dilations": [2, 2]}, "positions that are worked out at run time"),
    ],
)
def test_a_step_that_cannot_be_exported_has_a_note_only_for_a_target_with_that_quirk(params, part):
    def has_note(target):
        answer = translated("onnx.MaxPool", target, params, [2, 3, None, None])
        return any(f"cannot export {part}" in note.message for note in answer.notes)

    assert has_note("mindspore")
    assert not has_note("torch")
