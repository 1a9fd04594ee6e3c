"""A comparison takes no more memory than the service reserves for it."""

import numpy as np
import pytest

import poolserve
from poolserve.porting.comparison.comparer import Comparer
from poolserve.porting.comparison.memory import memory_needed
from tests.support.comparisons import comparer_arguments
from tests.support.memory import traced
from tests.support.messages import tensor


def memory_of(layer, x, observed, indices=None):
    """Return the most bytes that a search held at once, and those that were counted for it."""
    signature, job, observation = comparer_arguments(layer, x, observed, indices)
    poolserve.compare(layer, x, observed, indices)  # the compiler's memory is not the comparison's
    with traced() as used:
        comparer = Comparer(signature, job, observation)
        while comparer.advance():
            pass
    return used.peak, memory_needed(job, observation)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("torch.nn.AvgPool2d(32768, 32768, 16384)", (1, 1, 2, 2)),
        ("torch.nn.MaxPool2d(32768, 32768, 16384)", (1, 1, 2, 2)),
        ("onnx.AveragePool(kernel_shape=[3, 3], dilations=[30000, 30000], auto_pad='SAME_UPPER')", (1, 1, 2, 2)),
        ("torch.nn.MaxPool2d(9, 9, 4)", (1, 50000, 1, 1)),
    ],
)
def test_a_huge_window_on_a_small_plane_takes_little_memory(layer, shape):
    x = np.ones(shape, np.float32)
    used, counted = memory_of(layer, x, poolserve.pool(layer, x) * 0 + 7)
    assert used <= counted
    assert counted < 24 << 20


def test_the_tables_for_a_long_window_are_counted():
    x = tensor(1, 1, 120_000)
    used, counted = memory_of("torch.nn.MaxPool1d(60000)", x, np.full((1, 1, 2), 7, np.float32))
    assert used <= counted


@pytest.mark.parametrize("mistake", ["zeros", "float64", "indices"])
def test_all_that_a_large_comparison_allocates_is_counted(mistake):
    layer = "torch.nn.MaxPool3d(3, 1, 1)"
    x = -abs(tensor(1, 1, 80, 80, 80))
    y, indices = poolserve.pool("torch.nn.MaxPool3d(3, 1, return_indices=True)", np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 3))
    observed = {"zeros": (y,), "float64": (np.asfortranarray(y, np.float64) + 1e-9,), "indices": (y, indices)}
    used, counted = memory_of(layer, x, *observed[mistake])
    assert used <= counted
