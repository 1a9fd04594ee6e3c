"""Layer objects. MindSpore's and Keras's are imitated here, and tests/real reads the real ones."""

from types import SimpleNamespace

import pytest

from poolserve.core.layers import resolve
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.rules import RuleError


def imitation(module, name, **attributes):
    layer = type(name, (), {"__module__": module})()
    vars(layer).update(attributes)
    return layer


def cell(name, primitive, **attributes):
    operation = SimpleNamespace(init_attrs={}, attrs=primitive)
    return imitation("mindspore.nn.layer.pooling", name, operation=operation, **attributes)


def test_a_torch_layer_may_be_of_a_subclass(torch):
    subclass = type("Stem", (torch.nn.AvgPool2d,), {})
    layer = resolve(subclass(3, 2, ceil_mode=True))
    assert layer.operator == "torch.nn.AvgPool2d"
    assert layer.params["stride"] == 2
    assert layer.params["ceil_mode"] is True


def test_what_computes_something_else_is_refused(torch):
    with_own_forward = type("Same", (torch.nn.AvgPool2d,), {"forward": None})
    for layer in (with_own_forward(3), torch.nn.ReLU(), torch.nn.AvgPool2d, None):
        with pytest.raises(UnknownOperator, match="not a pooling layer"):
            resolve(layer)


def test_further_parameters_cannot_change_a_layers_own():
    layer = imitation("torch.nn.modules.pooling", "MaxPool2d", kernel_size=2)
    with pytest.raises(RuleError, match="given twice"):
        resolve(layer, {"kernel_size": 3})


@pytest.mark.parametrize(
    ("layer", "operator", "params"),
    [
        (
            imitation("tf_keras.src.layers", "MaxPooling2D", get_config=lambda: {"name": "p", "pool_size": (3, 2)}),
            "keras.layers.MaxPooling2D",
            {"pool_size": [3, 2]},
        ),
        (
            imitation("mindspore.ops.operations", "MaxPool", init_attrs={"strides": 2}, strides=(1, 1, 2, 2)),
            "mindspore.ops.MaxPool",
            {"strides": 2},
        ),
        (cell("AvgPool2dExt", {}, kernel_size=2), "mindspore.mint.nn.functional.avg_pool2d", {"kernel_size": 2}),
        (
            cell("AdaptiveAvgPool2d", {"output_size": (-1, 2)}),
            "mindspore.nn.AdaptiveAvgPool2d",
            {"output_size": [None, 2]},
        ),
        (
            cell("MaxPool2d", {"kernel_size": (1, 1, 3, 2), "pads": (0, 1, 1), "ceil_mode": 1}, format="NCHW"),
            "mindspore.nn.MaxPool2d",
            {"kernel_size": [3, 2], "padding": 1, "ceil_mode": True, "data_format": "NCHW"},
        ),
        (
            cell("AvgPool2d", {"pad": (0, 0, 0, 0, 0, 0), "divisor_override": 0}),
            "mindspore.nn.AvgPool2d",
            {"padding": [0, 0], "ceil_mode": False},
        ),
    ],
)
def test_each_framework_keeps_its_options_in_its_own_place(layer, operator, params):
    resolved = resolve(layer)
    assert resolved.operator == operator
    assert resolved.params == params
