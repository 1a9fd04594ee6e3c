"""Averages whose windows count different numbers of cells, in a target that cannot count as the source does."""

from poolserve.schemas.messages.steps import ClippedWindows, ScaleStep
from poolserve.schemas.messages.translation import Fidelity
from tests.support.ports import check_port, translated
from tests.support.translations import outline

OVERHANGING = {"ceil_mode": 1, "count_include_pad": 1}  # so that all padding counts, but not what ceil adds


def test_at_a_fixed_size_sums_are_divided_by_their_counts():
    params = {"kernel_shape": [3], "dilations": [2], "strides": [2], "pads": [1, 1]} | OVERHANGING
    answer = check_port("onnx.AveragePool", "ascend.onnx", params, [1, 1, 8])
    counts = ClippedWindows(kernel=3, stride=2, dilation=2, size=10, windows=4, before=0)
    assert answer.steps[-1] == ScaleStep(scale=(3, 1), counts={2: counts})


def test_at_any_size_they_are_divided_by_the_average_of_ones():
    params = {"kernel_shape": [3, 2], "dilations": [1, 2], "strides": [3, 2], "pads": [1, 1, 1, 1]} | OVERHANGING
    answer = check_port("onnx.AveragePool", "ascend.onnx", params, [1, 1, 1, 8], varying=[3])
    assert answer.verdict is Fidelity.EXACT
    assert outline(answer)[-2:] == ["divide_by_ones", "scale"]
    assert answer.steps[-1].scale == (1, 3)  # the first axis has one window, of one cell and two of padding


def test_ones_are_not_divided_by_if_a_window_may_hold_no_cell():
    answer = translated("onnx.AveragePool", "torch", {"kernel_shape": [2], "pads": [2, 0]}, [1, 1, "W"])
    assert answer.verdict is Fidelity.IMPOSSIBLE
