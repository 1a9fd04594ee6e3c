"""The windows and unread cells that `validate` shows for each axis."""

import random

import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.schemas import MENU
from tests.support import oracle
from tests.support.calls import valid_call, verdict


def last_axis(operator, shape, **params):
    return verdict(operator, params, shape).resolved.axes[-1]


def test_floor_leaves_the_last_cells_unread():
    axis = last_axis("torch.nn.MaxPool2d", [1, 3, 112, 112], kernel_size=3, stride=2)
    assert axis.name == "W"
    assert axis.dim == 3
    assert axis.formula == "floor((112 + 0 + 0 - 3) / 2) + 1 = 55"
    assert axis.unread.count == 1
    assert axis.unread.ranges == [(111, 112)]
    assert axis.overhang == 0


def test_ceil_overhangs_or_drops_its_last_window():
    axis = last_axis("torch.nn.AvgPool1d", [1, 6], kernel_size=3, stride=2, ceil_mode=True)
    assert axis.overhang == 1
    assert axis.dropped_window is None
    assert [window["divisor"] for window in axis.windows] == [3, 3, 2]
    axis = last_axis("torch.nn.MaxPool1d", [1, 5], kernel_size=2, padding=1, ceil_mode=True)
    assert axis.out == 3
    assert axis.dropped_window == 5
    assert axis.formula.startswith("ceil((5 + 1 + 1 - 2) / 2) + 1 = 4, less the last window")


def test_same_shows_the_padding_in_effect():
    axis = last_axis("tf.nn.max_pool", [1, 6, 2], ksize=3, strides=2, padding="SAME")
    assert axis.dim == 1
    assert axis.pad_before == 0
    assert axis.pad_after == 1
    assert axis.formula == "ceil(6 / 2) = 3"


@pytest.mark.parametrize("operator", [name for name, model in MENU.items() if not model.operands])
def test_windows_and_unread_cells_agree_with_the_oracle(operator):
    rng = random.Random(operator)
    for _ in range(40 if operator.startswith("onnx") else 4):
        call = valid_call(rng, operator, largest=30)
        if len(call[1]) > 5:  # the plan folds such axes together
            continue
        for shown, axis in zip(verdict(operator, *call).resolved.axes, plan_for(operator, *call).axes, strict=True):
            windows = [oracle.taps(axis, window)[0] for window in range(axis.out)]
            assert [[w["first"] + i * w["step"] for i in range(w["cells"])] for w in shown.windows] == windows, call
            unread = sorted(set(range(axis.size)).difference(*windows))
            assert [cell for span in shown.unread.ranges for cell in range(*span)] == unread, call
            assert shown.unread.count == len(unread), call
            if not axis.adaptive and axis.out:
                last_tap = (axis.out - 1) * axis.stride + (axis.kernel - 1) * axis.dilation - axis.pad_before
                assert shown.overhang == max(last_tap + 1 - axis.size - axis.pad_after, 0), call
            assert shown.formula.endswith(f"= {axis.out}")


def test_a_huge_axis_is_summarised():
    axis = last_axis("torch.nn.MaxPool1d", [1, 10**12], kernel_size=2, stride=5)
    assert len(axis.windows) == 64
    assert not axis.windows_complete
    assert axis.windows[-1]["start"] == 10**12 - 5
    assert axis.unread.count == 6 * 10**11
    assert not axis.unread.complete
    assert axis.unread.ranges[:2] + axis.unread.ranges[-1:] == [(2, 5), (7, 10), (10**12 - 3, 10**12)]
    axis = last_axis("torch.nn.MaxPool1d", [1, 10**12], kernel_size=2, stride=2, dilation=2)
    assert axis.unread.count is None
    assert axis.unread.ranges[:2] == [(1, 2), (3, 4)]
    last = last_axis("torch.nn.AdaptiveAvgPool1d", [1, 10**12], output_size=2**31 - 1).windows[-1]
    assert last["first"] + last["cells"] == 10**12


def test_an_adaptive_axis_shows_a_bound_on_its_windows_as_its_kernel():
    axis = last_axis("torch.nn.AdaptiveAvgPool1d", [1, 7], output_size=3)
    assert [window["cells"] for window in axis.windows] == [3, 3, 3]
    assert axis.kernel == 4
