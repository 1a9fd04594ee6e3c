"""Mistakes in the size, the spacing and the padding of windows."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import AVG, MAX, X, messages_of


@pytest.mark.parametrize(
    ("meant", "ported", "message", "fix"),
    [
        ("(3, 2), 1", "(2, 3), 1", "the kernel is 2x3, with its axes swapped", "kernel_size=[3, 2]"),
        ("2", "(7, 9)", "the kernel and the stride are 7x9", "kernel_size=2, stride=2"),
        ("3, 1", "3", "the stride is 3, the kernel's size", "stride=1"),
        ("3, 1, 0, 2", "3, 1", "the dilation is 1", "dilation=2"),
        ("3, 1, 1", "3, 1", "there is no padding", "padding=1"),
        ("5, 1", "5, 1, (1, 2)", "the padding is 1x2 before and 1x2 after", "padding=0"),
    ],
)
def test_the_message_and_the_fix(meant, ported, message, fix):
    [cause] = poolserve.compare(f"{MAX}({meant})", X, poolserve.pool(f"{MAX}({ported})", X)).causes
    assert cause.message == message
    assert cause.fix == fix


@pytest.mark.parametrize(
    ("mode", "after", "message"),
    [
        ("edge", 1, "the edge's values take part in place of the padding"),
        ("reflect", 1, "mirrored values take part in place of the padding"),
        ("reflect", 3, "mirrored values take part in place of the padding and beyond it"),
    ],
)
def test_padding_that_takes_part_where_the_last_window_hangs_over(mode, after, message):
    padded = np.pad(X, [(0, 0), (0, 0), (1, after), (1, after)], mode)
    observed = poolserve.pool(AVG, padded, kernel_size=4, stride=3, ceil_mode=True)[..., :5, :7]
    comparison = poolserve.compare(AVG, X, observed, kernel_size=4, stride=3, padding=1, ceil_mode=True)
    assert messages_of(comparison) == [message]
