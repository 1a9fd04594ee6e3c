"""Every writer supports every operation, and each dialect has its own forms."""

import ast
from dataclasses import replace

import pytest

from poolserve.porting.codegen import Ends, new_writer, write_code
from poolserve.porting.codegen.dialects import DIALECTS
from poolserve.porting.codegen.operations import Operation, Sign
from poolserve.porting.codegen.text import literal
from poolserve.schemas.messages.steps import OperatorStep, PadStep, PowerStep, SamePadding, TransposeStep
from poolserve.schemas.targets import TARGETS, CodeWriter, find_target

ENDS = Ends("float32", ["N", 3, "W"], ["N", 3, None], axis_names={2: "w"})
TARGET_OF_WRITER = {target.writer: target for target in TARGETS}
PADS = [(0, 0), (0, 0), (1, 2)]
# The operations that each writer does without.
EDGES_AND_GRADIENT = {Operation.JOIN_EDGES, Operation.NONZERO, Operation.WHERE}
UNSUPPORTED = {
    CodeWriter.TORCH: set(),
    CodeWriter.MINDSPORE: {Operation.PAD_EDGES},
    CodeWriter.TENSORFLOW: {Operation.PAD_EDGES},
    CodeWriter.KERAS: {Operation.PAD_EDGES},
    CodeWriter.NUMPY: {Operation.PAD_EDGES},
    CodeWriter.ONNX: EDGES_AND_GRADIENT,
    CodeWriter.ASCEND_ONNX: EDGES_AND_GRADIENT,
}


def example_arguments(x):
    reduction = {"axes": [2], "keepdims": True}
    return {
        Operation.CAST: {"dtype": "float16"},
        Operation.TRANSPOSE: {"order": [0, 2, 1]},
        Operation.RESHAPE: {"shape": [-1, 3]},
        Operation.UNSQUEEZE: {"axis": 2},
        Operation.SQUEEZE: {"axes": [2]},
        Operation.PAD: {"pads": PADS, "value": "-Infinity"},
        Operation.PAD_EDGES: {"pads": PADS},
        Operation.JOIN_EDGES: {"axis": 2, "before": 1, "after": 2},
        Operation.TAKE: {"cells": x, "axis": 2},
        Operation.SLICE: {"stops": [1, None, None], "skips": [1, 1, 2]},
        Operation.MAX: reduction,
        Operation.MEAN: reduction,
        Operation.SUM: reduction,
        Operation.ABS: {},
        Operation.ONES_LIKE: {"rank": 3},
        Operation.IS_MAXIMUM: {"maximum": x},
        Operation.NONZERO: {},
        Operation.WHERE: {"condition": x, "otherwise": 1.0},
        Operation.SIZE: {"axis": 2},
        Operation.ARANGE: {},
        Operation.NOT_NEGATIVE: {},
        Operation.CLIP: {"low": 0, "high": 5},
    }


@pytest.mark.parametrize("kind", CodeWriter)
def test_each_writer_writes_each_operation_in_its_own_way(kind):
    sources = []
    for operation in Operation:
        writer = new_writer([], ENDS, TARGET_OF_WRITER[kind])
        assert writer.supports(operation) == (operation not in UNSUPPORTED[kind]), operation
        if writer.supports(operation):
            arguments = example_arguments(writer.input)[operation]
            sources.append(writer.source([writer.apply(operation, writer.input, **arguments)]))
    for sign in set(Sign) - {Sign.FLOOR_DIVIDE}:  # ONNX has one Div for both divisions
        writer = new_writer([], ENDS, TARGET_OF_WRITER[kind])
        sources.append(writer.source([writer.combine(writer.input, sign, "2")]))
    for source in sources:
        ast.parse(source)
    assert len(set(sources)) == len(sources)


@pytest.mark.parametrize("operation", [Operation.TAKE, Operation.WHERE])
def test_a_dialect_that_lacks_an_operation_is_refused_at_once(operation):
    dialect = DIALECTS[CodeWriter.TORCH]
    templates = dict(dialect.templates)
    del templates[operation]
    with pytest.raises(NotImplementedError, match=f"does not support {operation.name}$"):
        replace(dialect, templates=templates)


def code_of(target, *steps, dtype="float32"):
    return write_code(steps, ENDS._replace(dtype=dtype), find_target(target)).text


@pytest.mark.parametrize(
    ("target", "value", "line"),
    [
        ("torch", 0, "torch.nn.functional.pad(x, (1, 2), value=0)"),
        ("torch", "edge", 'torch.nn.functional.pad(x, (1, 2), mode="replicate")'),
        ("mindspore", 0, "mindspore.ops.Pad(((0, 0), (0, 0), (1, 2)))(x)"),
        ("mindspore", "-Infinity", 'mindspore.ops.pad(x, (1, 2), value=float("-inf"))'),
        ("tf", "edge", "tf.concat([x[:, :, :1]] + [x] + [x[:, :, -1:]] * 2, 2)"),
    ],
)
def test_each_framework_pads_in_its_own_way(target, value, line):
    assert f"    return {line}\n" in code_of(target, PadStep(pad=PADS, value=value))


def test_flat_pads_start_at_the_last_axis():
    assert "pad(x, (3, 4, 1, 2), value=0)" in code_of("torch", PadStep(pad=[(0, 0), (1, 2), (3, 4)], value=0))


def test_torch_makes_only_transposed_integers_contiguous():
    step = TransposeStep(transpose=[0, 2, 1])
    assert "contiguous" in code_of("torch", step, dtype="int8")
    assert "contiguous" not in code_of("torch", step)


def test_keras_gets_a_layer_of_its_own_only_to_work_out_sizes():
    same = SamePadding(extent=3, stride=2, odd_cell="last")
    assert "class Pool(keras.layers.Layer)" in code_of("keras", PadStep(pad=[(0, 0), (0, 0), same], value=0))
    assert "class" not in code_of("keras", PadStep(pad=PADS, value=0))


def test_equal_layers_are_made_once_and_others_are_numbered():
    calls = [OperatorStep(operator="torch.nn.MaxPool1d", params={"kernel_size": size}) for size in (2, 3, 2)]
    assert code_of("torch", *calls).splitlines() == [
        "import torch",
        "",
        "layer = torch.nn.MaxPool1d(kernel_size=2)",
        "layer_2 = torch.nn.MaxPool1d(kernel_size=3)",
        "",
        "",
        "def pool(x):",
        "    y = layer(x)",
        "    y = layer_2(y)",
        "    return layer(y)",
    ]


@pytest.mark.parametrize(
    ("step", "at_zero", "slope_at_four"),
    [
        (PowerStep(power=(1, 2)), 0, 0.25),
        (PowerStep(power=(1, -1)), float("inf"), -1 / 16),
        (PowerStep(power=(1, 1), flat_at_zero=True), 0, 1),
    ],
)
def test_a_low_power_passes_no_gradient_at_zero(step, at_zero, slope_at_four):
    torch = pytest.importorskip("torch")
    scope = {}
    exec(code_of("torch", step), scope)
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    y = scope["pool"](x)
    y.sum().backward()
    assert y[0] == at_zero
    assert x.grad.tolist() == [0, slope_at_four]


@pytest.mark.parametrize("name", ["H", 'a"b', "a\\", "größe\n"])
def test_any_name_of_a_size_stays_within_its_quotes(name):
    assert ast.literal_eval(literal(name)) == name


@pytest.mark.parametrize("kind", CodeWriter)
def test_a_writer_guards_gradients_if_its_kind_has_them(kind):
    assert new_writer([], ENDS, TARGET_OF_WRITER[kind]).has_gradient == kind.has_gradient
