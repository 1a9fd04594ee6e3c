"""Which of the candidates that fit are reported."""

import numpy as np

import poolserve
from tests.support.comparisons import MAX, X, kinds_of, messages_of
from tests.support.messages import tensor


def test_a_part_of_a_pair_that_is_not_needed_is_not_named():
    # A stride of 71 is tried only beside a kernel of 71, but on a falling input the kernel does not show.
    x = -np.arange(300, dtype=np.float32).reshape(1, 1, -1)
    observed = poolserve.pool("torch.nn.MaxPool1d(70, 71)", x)
    assert kinds_of(poolserve.compare("torch.nn.MaxPool1d(70, 1)", x, observed)) == [["stride"]]


def test_causes_that_the_input_cannot_tell_apart_are_all_listed():
    observed = poolserve.pool(MAX, X, kernel_size=3, stride=2, ceil_mode=True)
    assert kinds_of(poolserve.compare(MAX, X, observed, kernel_size=3, stride=2))[:2] == [["rounding"], ["padding"]]


def test_at_most_four_causes_are_listed():
    x = np.ones((1, 300, 8), np.float32)
    comparison = poolserve.compare("torch.nn.MaxPool1d(3, 2, 1, 2)", x, x[..., :4])
    assert len(comparison.causes) == 4


def test_a_variant_that_fails_in_one_far_cell_is_no_cause():
    x = tensor(2, 5, 60, 60)
    observed = poolserve.pool(MAX, x, kernel_size=2, stride=1)
    assert kinds_of(poolserve.compare(MAX, x, observed, kernel_size=2)) == [["stride"]]
    observed[0, 3, 15, 45] += 1
    assert poolserve.compare(MAX, x, observed, kernel_size=2).causes == []


def test_each_reduction_that_fits_is_listed():
    x = np.zeros((1, 300, 2), np.float32)
    x[..., 0] = np.arange(1, 301)  # beside a 0, each is both the maximum and any norm
    messages = messages_of(poolserve.compare("torch.nn.AvgPool1d(2)", x, x[..., :1]))
    assert "it takes the maximum" in messages
    assert "it takes the 1-norm" in messages
