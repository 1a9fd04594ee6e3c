"""Finding an operator by the names that its framework's file declares."""

import pytest

from poolserve.schemas import OPERATORS
from poolserve.schemas.names import UnknownOperator, find_operator, spellings


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("F.lp_pool2d", "torch.nn.LPPool2d"),
        ("ms.ops.operations.AdaptiveAvgPool2D", "mindspore.nn.AdaptiveAvgPool2d"),
        ("P.MaxPool", "mindspore.ops.MaxPool"),
        ("tensorflow.keras.layers.AvgPool2D", "keras.layers.AveragePooling2D"),
        ("mint.nn.AvgPool2d", "mindspore.mint.nn.functional.avg_pool2d"),
        ("AveragePool", "onnx.AveragePool"),  # not ambiguous, as Ascend's node needs its full name
        ("ascend.onnx.AveragePool", "ascend.onnx.AveragePool"),
    ],
)
def test_an_operator_is_found_by_another_name(name, operator):
    assert find_operator(name).name == operator


def test_an_ambiguous_name_lists_its_readings_with_the_menus_first():
    with pytest.raises(UnknownOperator, match=r"could be onnx\.MaxPool or mindspore\.ops\.MaxPool;"):
        find_operator("MaxPool")


@pytest.mark.parametrize(
    ("name", "closest"),
    [
        ("MaxPol2d", "torch.nn.MaxPool2d"),
        ("mindspore.nn.MaxPol2d", "mindspore.nn.MaxPool2d"),
        ("mint.nn.MaxPol2d", "mindspore.mint.nn.MaxPool2d"),
    ],
)
def test_an_unknown_name_gets_the_closest_from_its_own_module(name, closest):
    with pytest.raises(UnknownOperator, match=f"the closest is {closest}$"):
        find_operator(name)


@pytest.mark.parametrize(
    ("name", "tensors", "last_two"),
    [
        ("torch.nn.MaxPool2d", 0, ("return_indices", "ceil_mode")),
        ("torch.nn.functional.max_pool2d", 1, ("ceil_mode", "return_indices")),
        ("torch.nn.functional.max_unpool2d", 2, ("padding", "output_size")),
        ("mindspore.ops.max_pool2d", 1, ("return_indices", "ceil_mode")),
        ("mindspore.ops.max_pool3d", 1, ("ceil_mode", "return_indices")),
        ("mindspore.mint.nn.MaxPool2d", 0, ("return_indices", "ceil_mode")),
        ("onnx.MaxPool", 0, ()),
    ],
)
def test_each_name_has_its_own_arguments(name, tensors, last_two):
    assert spellings()[name].tensors == tensors
    assert spellings()[name].order[-2:] == last_two


def test_no_name_is_declared_twice():
    declared = sum(1 + len(model.other_names) for model in OPERATORS.values())
    assert len(spellings()) == declared


def test_the_functions_are_those_with_names_in_lower_case():
    for name, spelling in spellings().items():
        assert spelling.is_function == name.rpartition(".")[2].islower(), name
