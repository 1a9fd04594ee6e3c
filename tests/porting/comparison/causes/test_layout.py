"""Outputs and inputs with their channels in another place."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import MAX, PADDED, X, kinds_of
from tests.support.messages import tensor
from tests.support.mistakes import in_blocks


def channels_last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("write", [channels_last, in_blocks])
def test_an_unusual_window_is_found_from_a_shape_in_another_layout(write):
    observed = write(poolserve.pool(MAX, X, kernel_size=(5, 2), stride=1))
    cause = poolserve.compare(MAX, X, observed, kernel_size=3, stride=1).causes[0]
    assert cause.kinds == ["layout", "kernel"]
    assert cause.message.startswith("the output is written")  # and not that the values agree
    assert cause.message.endswith(", and the kernel is 5x2")


def test_an_unusual_window_is_found_for_a_layer_with_its_channels_last():
    observed = poolserve.pool(MAX, X, kernel_size=(5, 2), stride=1)
    comparison = poolserve.compare("tf.nn.max_pool", channels_last(X), observed, ksize=3, strides=1, padding="VALID")
    assert kinds_of(comparison)[0] == ["layout", "kernel"]


def test_an_input_whose_memory_is_read_in_the_other_layout():
    observed = poolserve.pool("keras.layers.MaxPooling2D(2)", X.reshape(2, 14, 18, 5)).reshape(2, 5, 7, 9)
    [cause] = poolserve.compare(MAX, X, observed, kernel_size=2).causes
    assert cause.message == "the input's memory is read and written with its channels last, but it has them first"
    assert cause.fix == "keep the channels first, in the shape 2x5x7x9"


@pytest.mark.parametrize("is_flat", [False, True])
def test_ascends_blocked_layout(is_flat):
    blocked = np.zeros((2, 1, 7, 9, 16), np.float32)
    blocked[:, 0, ..., :5] = poolserve.pool(MAX, X, **PADDED).transpose(0, 2, 3, 1)
    comparison = poolserve.compare(MAX, X, blocked.ravel() if is_flat else blocked, **PADDED)
    assert not comparison.match
    assert kinds_of(comparison) == [["layout"]]
    assert "the values agree" in comparison.causes[0].message
    assert "NC1HWC0" in comparison.causes[0].message


def test_a_row_of_garbage_is_not_the_blocked_layout():
    x = X[:1, :1, :2, :2]
    row = tensor(16)
    row[0] = x.max()
    assert poolserve.compare(MAX, x, row, kernel_size=2).causes == []
    row[1:] = 0
    assert kinds_of(poolserve.compare(MAX, x, row, kernel_size=2)) == [["layout"]]
