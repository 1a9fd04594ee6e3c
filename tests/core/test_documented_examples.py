"""The examples and shapes that the frameworks' documents give, from a call's parameters to its result."""

import numpy as np
import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.kernels import cpu
from poolserve.schemas import MENU
from tests.support.calls import verdict

ASCEND = "ascend.Pooling"
MAXPOOL = "torch.nn.MaxPool2d"


@pytest.mark.parametrize(
    ("operator", "params", "shape", "output"),
    [
        (MAXPOOL, {"kernel_size": 3, "stride": 1}, [1, 2, 4, 4], [1, 2, 2, 2]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 3, "stride": 1}, [1, 2, 4, 4], [1, 2, 2, 2]),
        (MAXPOOL, {"kernel_size": 2, "stride": 1, "padding": 1}, [1, 2, 4, 4], [1, 2, 5, 5]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "pad_mode": "pad", "padding": 1}, [1, 2, 4, 4], [1, 2, 5, 5]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "data_format": "NHWC"}, [4, 5, 3], [3, 4, 3]),
        ("mindspore.nn.MaxPool2d", {"kernel_size": 2, "data_format": "NHWC"}, [4, 5], [3, 4]),
        ("torch.nn.AdaptiveMaxPool2d", {"output_size": [0, None]}, [1, 4, 5], [1, 0, 5]),
        ("onnx.GlobalAveragePool", {}, [2, 3, 2, 2, 2, 2, 2], [2, 3, 1, 1, 1, 1, 1]),
    ],
)
def test_documented_output_shapes(operator, params, shape, output):
    assert verdict(operator, params, shape).output.shape == output
    assert list(cpu.run(plan_for(operator, params, shape, "float32"), np.ones(shape, "float32"))[0].shape) == output


def run(operator, x, **params):
    return cpu.run(MENU[operator](**params).plan(x.shape, x.dtype), x)


def test_the_documents_worked_examples():
    x = np.arange(36, dtype="float32").reshape(1, 3, 3, 4)
    output, _ = run("mindspore.mint.nn.functional.avg_pool2d", x, kernel_size=2, stride=1)
    assert output[0, 0].tolist() == [[2.5, 3.5, 4.5], [6.5, 7.5, 8.5]]
    assert output[0, 2].tolist() == [[26.5, 27.5, 28.5], [30.5, 31.5, 32.5]]
    x = np.array([[1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 9, 3, 9, 5, 6, 7]], "float32").reshape(1, 2, 2, 2, 2)
    output, indices = run("mindspore.nn.MaxPool3d", x, kernel_size=3, stride=1, padding=1, return_indices=True)
    assert output.ravel().tolist() == [8] * 8 + [9] * 8
    assert indices.ravel().tolist() == [7] * 8 + [2] * 8


def test_atlas_precision_rounds_the_input_first():
    x = np.full((1, 2, 2), 1.0001, "float32")
    outputs = [
        run("mindspore.mint.nn.functional.avg_pool2d", x, kernel_size=2, atlas_precision=flag)[0]
        for flag in (False, True)
    ]
    assert [output.item() for output in outputs] == [pytest.approx(1.0001), 1]


@pytest.mark.parametrize(("pool", "outside"), [(0, -65504), (1, 0)])
def test_an_unpadded_ascend_window_may_lie_outside_the_input(pool, outside):
    x = np.array([[[[3, 4]]]], "float16")
    assert run(ASCEND, x, pool=pool, kernel_size=1, stride=2)[0].ravel().tolist() == [3, outside]


def test_depthwise_max_pooling_reduces_the_channels():
    x = np.arange(8, dtype="float32").reshape(1, 1, 2, 4)
    output, _ = run("tf.nn.max_pool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    assert output.tolist() == [[[[1, 3], [5, 7]]]]
