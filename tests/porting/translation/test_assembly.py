"""What goes around the calls: the cells that pad a maximum, and the powers of a norm."""

import pytest

from poolserve.schemas.messages.steps import CastStep, PowerStep
from poolserve.schemas.messages.translation import Fidelity
from tests.support.ports import check_port, translated
from tests.support.translations import (
    ASCEND,
    INDICES,
    NCHW,
    NODE,
    STEM,
    outline,
)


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
    assert answer.verdict is Fidelity.EXACT
    assert "inf" not in answer.code.replace("value_info", "")
    assert "int8" not in [caveat.id for caveat in answer.caveats]


def test_the_root_of_a_norm_has_a_gradient_at_zero():
    torch = pytest.importorskip("torch")
    answer = translated("onnx.LpPool", "torch", {"kernel_shape": [2], "p": 3, "pads": [1, 0]}, [1, 1, 4])
    scope = {}
    exec(answer.code, scope)
    x = torch.zeros(1, 1, 4, requires_grad=True)
    scope["pool"](x).sum().backward()
    assert x.grad.tolist() == [[[0, 0, 0, 0]]]


@pytest.mark.parametrize(
    ("power", "steps"),
    [
        ("Infinity", ["power", ("MaxPool", NODE)]),
        ("-Infinity", ["power", "scale", ("MaxPool", NODE), "scale"]),
    ],
)
def test_an_infinite_norm_is_a_maximum_of_absolute_values(power, steps):
    answer = check_port("torch.nn.LPPool2d", "onnx", STEM | {"norm_type": power}, NCHW)
    assert outline(answer) == steps


def test_powers_are_not_taken_in_float16_if_the_target_has_float32():
    answer = translated("torch.nn.LPPool2d", "ascend.onnx", STEM | {"norm_type": 3}, NCHW, "float16")
    assert answer.steps[0] == CastStep(cast="float32")


@pytest.mark.parametrize("target", ["torch", "torch.nn.LPPool2d", "torch.nn.AvgPool2d"])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 0, 0]])
def test_powers_are_not_taken_in_bfloat16(target, pads):
    answer = translated("onnx.LpPool", target, {"kernel_shape": [2, 2], "p": 3, "pads": pads}, NCHW, "bfloat16")
    assert answer.steps[0] == CastStep(cast="float32")

    torch = pytest.importorskip("torch")
    scope = {}
    exec(answer.code, scope)
    x = torch.linspace(1e5, 1e6, 384).reshape(NCHW).bfloat16()
    padded = torch.nn.functional.pad(x.double(), (0, 0, pads[0], 0))
    norms = torch.nn.functional.lp_pool2d(padded, 3, kernel_size=2, stride=1)
    torch.testing.assert_close(scope["pool"](x).double(), norms, rtol=2**-8, atol=0)


def test_a_norm_without_powers_stays_in_bfloat16():
    answer = translated("onnx.LpPool", "torch", {"kernel_shape": [2, 2], "p": 1}, NCHW, "bfloat16")
    assert "cast" not in outline(answer)


def test_an_integer_pad_may_not_win_an_index():
    answer = check_port("onnx.MaxPool", "torch", NODE | {"pads": [3, 0, 0, 0]} | INDICES, NCHW, "int8")
    assert answer.steps[0] == CastStep(cast="float32")


def test_a_plain_sum_passes_no_gradient_where_it_is_zero():
    answer = translated("torch.nn.LPPool2d", "tf", STEM | {"norm_type": 1}, NCHW)
    assert answer.steps[-1] == PowerStep(power=(1, 1), flat_at_zero=True)


@pytest.mark.parametrize(("power", "verdict"), [(2, Fidelity.EXACT), (3, Fidelity.IMPOSSIBLE)])
def test_a_norm_is_taken_in_passes_only_if_signs_do_not_matter(power, verdict):
    answer = check_port("torch.nn.LPPool3d", "torch.nn.LPPool2d", STEM | {"norm_type": power}, [1, 1, 5, 5, 5])
    assert answer.verdict is verdict
