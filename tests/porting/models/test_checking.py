"""How `poolserve.check` picks a reader, and what it makes of the layers that a reader finds."""

import enum
from types import SimpleNamespace

import numpy as np
import pytest

import poolserve
from poolserve.porting.models import checking
from poolserve.porting.models.findings import judge_layers
from poolserve.porting.models.reader import FoundLayer, Reader
from poolserve.schemas.messages.findings import LayerVerdict, Unknown
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.targets import find_target
from tests.support.onnx_text import LIGHT


def found_layer(name="pool", operator="onnx.MaxPool", shape=(1, 1, 8, 8), may_grow=False, **params):
    spec = TensorSpec(shape=list(shape), dtype="float32") if shape else None
    return FoundLayer(name, "Pool", operator, params, spec, may_grow=may_grow)


def judged(layer, target):
    [finding] = judge_layers(poolserve, [layer], find_target(target))
    return finding


@pytest.mark.parametrize(
    ("example", "size"), [(None, 111), (np.ones((1, 3, 100, 100)), 49), ({"data_0": [1, 3, 64, 64]}, 31)]
)
def test_a_file_with_or_without_an_example(example, size):
    first, *_ = poolserve.check(LIGHT / "light_squeezenet.onnx", example, "keras").layers
    assert first.input.shape[-1] == size
    assert first.verdict is LayerVerdict.EXACT
    assert "import keras" in first.code


def test_what_no_reader_takes_is_told_what_they_do():
    with pytest.raises(TypeError, match=r"^model must be the path of an ONNX file or a torch\.nn\.Module, not a dict$"):
        poolserve.check({})


def test_a_new_format_is_one_reader_in_the_table(monkeypatch):
    made_up = enum.Enum("MadeUp", ["KERNELS"]).KERNELS

    class KernelsReader(Reader):
        description = "a list of kernel sizes"

        def takes(self, source):
            return isinstance(source, list)

        def read(self, source, example_input):
            layers = [found_layer(kernel_shape=[kernel, kernel]) for kernel in source]
            return SimpleNamespace(format=made_up, inputs={}, assumed_batch=[], layers=layers, unexamined=list)

    monkeypatch.setitem(checking.READERS, made_up, KernelsReader())
    report = poolserve.check([2, 9], target="onnx")
    assert [finding.verdict for finding in report.layers] == [LayerVerdict.EXACT, LayerVerdict.INVALID]
    assert report.objections is None  # the target reads another format


def test_alike_layers_are_asked_about_once_and_keep_their_names():
    questions = []

    def validate(*arguments, **params):
        questions.append(params)
        return poolserve.validate(*arguments, **params)

    layers = [
        found_layer("a", kernel_shape=[2, 2]),
        found_layer("b", kernel_shape=[3, 3]),
        found_layer("c", kernel_shape=[2, 2]),
        found_layer("d", kernel_shape=[2, 2], shape=(1, 1, 4, 4)),
    ]
    fractions = []
    findings = judge_layers(SimpleNamespace(validate=validate), layers, None, fractions.append)
    assert [finding.name for finding in findings] == ["a", "b", "c", "d"]
    assert [finding.output.shape[-1] for finding in findings] == [7, 6, 7, 3]
    assert len(questions) == 3
    assert fractions == [0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (found_layer(operator="own.Pool"), Unknown.UNSUPPORTED),
        (found_layer(shape=(1, 1, 2, 2, 2, 2), kernel_shape=[1, 1, 1, 1]), Unknown.UNSUPPORTED),
        (found_layer(shape=None, kernel_shape=[2, 2]), Unknown.INPUT_TYPE),
        (found_layer(operator="onnx.GlobalMaxPool", shape=(1, 1, None, None)), Unknown.INPUT_SIZE),
    ],
)
def test_an_unknown_layer_says_why(layer, cause):
    finding = judged(layer, "torch.nn.MaxPool2d")
    assert finding.verdict is LayerVerdict.UNKNOWN
    assert finding.unknown_because is cause


def test_in_a_loop_a_port_for_one_size_is_none():
    finding = judged(found_layer(operator="onnx.GlobalMaxPool", may_grow=True), "torch.nn.MaxPool2d")
    assert finding.verdict is LayerVerdict.IMPOSSIBLE


def test_a_layer_in_a_loop_does_not_share_the_answer_of_one_outside():
    layers = [found_layer(operator="onnx.GlobalMaxPool", may_grow=may_grow) for may_grow in (False, True)]
    outside, inside = judge_layers(poolserve, layers, find_target("torch.nn.MaxPool2d"))
    assert outside.verdict is LayerVerdict.EXACT
    assert inside.verdict is LayerVerdict.IMPOSSIBLE


def test_an_attribute_is_never_taken_for_an_option_of_validate():
    finding = judged(found_layer(kernel_shape=[2, 2], strict=0), "torch")
    assert [violation.param for violation in finding.violations] == ["strict"]


def test_sizes_that_vary_get_no_note():
    [finding] = judge_layers(poolserve, [found_layer(shape=(1, 1, None, None), kernel_shape=[2, 2])], None)
    assert finding.verdict is LayerVerdict.VALID
    assert finding.notes == []
