"""Targets are found by their names, and a new one is only a record."""

from collections import Counter
from dataclasses import replace

import onnx
import pytest

import poolserve
from poolserve.schemas import OPERATORS, targets
from poolserve.schemas.frameworks import onnx as onnx_operators
from poolserve.schemas.frameworks.onnx_limits import kernel_at_most, limited, onnx_toolchain
from poolserve.schemas.messages.translation import Fidelity, TranslateRequest
from poolserve.schemas.names import UnknownOperator, find_operator, spellings
from poolserve.schemas.operator.geometry import WindowLimit
from poolserve.schemas.operator.rules import listed
from poolserve.schemas.targets import TARGETS, CodeWriter, ModelFormat, Quirk, Target, find_target, operators_of
from tests.support.ports import check_port, translated
from tests.support.translations import MAX, NCHW, NODE, STEM, outline

MADE_UP_FRAMEWORK = onnx_toolchain("Made up", "made-up")
MADE_UP = Target(
    "made-up", operators_of(onnx_operators.ONNX), CodeWriter.ONNX, reads=ModelFormat.ONNX, opsets=range(11, 16)
)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_each_name_finds_its_own_target_in_any_case(target):
    for name in (target.name, *target.other_names):
        assert find_target(name.upper()) is target


def test_no_two_targets_share_a_name():
    names = Counter()
    for target in (*TARGETS, MADE_UP):
        names.update([target.name.lower(), *target.other_names])
    assert [name for name, count in names.items() if count > 1] == []


def test_an_operator_is_a_target_with_its_frameworks_writer_and_quirks():
    target = find_target("ascend.onnx.MaxPool")
    assert target.operators == (OPERATORS["ascend.onnx.MaxPool"],)
    assert target.writer is CodeWriter.ASCEND_ONNX
    assert Quirk.PREFERS_FIXED_SIZES in target.quirks
    assert target.reads is None
    assert not target.is_framework


def test_a_module_is_a_target_with_its_operators():
    assert find_target("tf.nn").operators == find_target("tf").operators


def test_the_texts_that_list_targets_list_every_framework():
    frameworks = listed(target.name for target in TARGETS if target.is_framework)
    assert frameworks in TranslateRequest.model_fields["target"].description
    with pytest.raises(UnknownOperator, match=frameworks):
        find_target("jax")


@pytest.fixture
def add_target(monkeypatch):
    """Return a function that adds a record to `TARGETS`, and its operators to the registry, for one test."""

    def add(target):
        monkeypatch.setattr(targets, "TARGETS", (*TARGETS, target))
        for operator in target.operators:
            monkeypatch.setitem(OPERATORS, operator.name, operator)

    spellings()  # it is cached, and must not remember the made-up operators
    return add


def model_of(answer):
    scope = {}
    exec(answer.code, scope)
    onnx.checker.check_model(scope["model"], full_check=True)
    return scope["model"]


def test_a_target_with_other_opsets_is_one_record(add_target):
    add_target(MADE_UP)
    answer = poolserve.translate("torch.nn.AdaptiveAvgPool2d", "made-up", NCHW, output_size=[None, 1])
    assert answer.verdict is Fidelity.EXACT
    assert model_of(answer).opset_import[0].version == 15


@pytest.mark.parametrize(
    ("source", "params", "dtype"),
    [
        ("onnx.AveragePool", {"dilations": [2, 2]}, "float32"),
        ("onnx.LpPool", {"dilations": [2, 2]}, "float32"),
        ("onnx.LpPool", {"ceil_mode": 1}, "float32"),
        ("onnx.MaxPool", {}, "int8"),
    ],
)
def test_a_port_uses_nothing_that_came_after_the_targets_newest_opset(add_target, source, params, dtype):
    add_target(replace(MADE_UP, opsets=range(7, 12)))
    answer = poolserve.translate(source, "made-up", NCHW, dtype, **NODE, **params)
    assert answer.verdict is Fidelity.EXACT
    assert model_of(answer).opset_import[0].version == 11


@pytest.mark.parametrize(
    ("node", "params", "dtype", "first_opset"),
    [
        (onnx_operators.AveragePool, {"dilations": [2, 2]}, "float32", 19),
        (onnx_operators.LpPool, {"dilations": [2, 2]}, "float32", 18),
        (onnx_operators.LpPool, {"ceil_mode": 1}, "float32", 18),
        (onnx_operators.MaxPool, {}, "int8", 12),
    ],
)
def test_a_targets_own_operator_gains_each_addition_in_the_opset_that_brought_it(
    add_target, node, params, dtype, first_opset
):
    nodes = (onnx_operators.MaxPool, onnx_operators.AveragePool, onnx_operators.LpPool)
    operators = tuple(other.named(f"made-up.{other.__name__}", framework=MADE_UP_FRAMEWORK) for other in nodes)
    layer = (f"onnx.{node.__name__}", "made-up", NODE | params, NCHW, dtype)
    plain_call = [(node.__name__, NODE | params)]

    add_target(replace(MADE_UP, operators=operators, opsets=range(11, first_opset + 1)))
    assert outline(translated(*layer)) == plain_call

    add_target(replace(MADE_UP, operators=operators, opsets=range(11, first_opset)))
    answer = translated(*layer)
    assert outline(answer) != plain_call
    assert model_of(answer).opset_import[0].version == first_opset - 1


def test_a_target_that_borrows_operators_changes_no_other_name(add_target):
    add_target(MADE_UP)
    assert find_operator("MaxUnpool").name == "onnx.MaxUnpool"
    assert find_target("onnx.MaxPool").opsets == find_target("onnx").opsets


def test_a_target_gets_the_caveats_of_its_writer_without_stating_them(add_target):
    add_target(MADE_UP)
    answer = poolserve.translate("torch.nn.AdaptiveMaxPool2d", "made-up", NCHW, output_size=[None, 1])
    assert [caveat.id for caveat in answer.caveats] == ["nan", "negative-infinity"]


def test_a_quirk_takes_the_gradient_from_a_target_whose_writer_has_one():
    assert find_target("mindspore").has_gradient
    assert not find_target("mindspore.mint").has_gradient


def limited_target(node, limit):
    operator = limited(MADE_UP_FRAMEWORK, node, (kernel_at_most(limit.kernel),), largest_window=limit)
    return replace(MADE_UP, operators=(operator,))


def test_a_target_with_its_own_limits_is_one_record_and_its_operators(add_target):
    add_target(limited_target(onnx_operators.MaxPool, WindowLimit(kernel=2, stride=2)))
    answer = check_port(MAX, "made-up", STEM | {"stride": 1}, NCHW)
    assert answer.verdict is Fidelity.EXACT
    assert outline(answer) == [("MaxPool", {"kernel_shape": [2, 2], "strides": [1, 1]})] * 2
    assert [node.op_type for node in model_of(answer).graph.node].count("MaxPool") == 2


@pytest.mark.parametrize("limit", [WindowLimit(kernel=7), WindowLimit(kernel=7, stride=63)])
def test_a_long_average_is_split_into_tiles_that_fit_the_kernels_limit(add_target, limit):
    add_target(limited_target(onnx_operators.AveragePool, limit))
    answer = check_port("torch.nn.AvgPool1d", "made-up", {"kernel_size": 12}, [1, 1, 24])
    assert outline(answer) == [
        ("AveragePool", {"kernel_shape": [6], "strides": [6]}),
        ("AveragePool", {"kernel_shape": [2], "strides": [2]}),
    ]


def test_a_limit_on_the_kernel_alone_allows_any_stride(add_target):
    add_target(limited_target(onnx_operators.MaxPool, WindowLimit(kernel=7)))
    answer = check_port("torch.nn.MaxPool1d", "made-up", {"kernel_size": 13, "stride": 17}, [1, 1, 50])
    assert outline(answer) == [
        ("MaxPool", {"kernel_shape": [7], "strides": [1]}),
        ("MaxPool", {"kernel_shape": [7], "strides": [17]}),
    ]
