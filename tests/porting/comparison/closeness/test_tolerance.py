"""How far rounding may move a sum or a norm."""

import numpy as np
import pytest

import poolserve
from tests.support.comparisons import AVG, PADDED, X, kinds_of, measure
from tests.support.messages import tensor


def one_by_one(x, dtype=np.float32):
    """Return the sum of each plane, as a plain loop makes it."""
    return x.reshape(*x.shape[:2], 1, -1).cumsum(-1, dtype)[..., -1:]


def flat_planes(side):
    levels = np.random.default_rng(0).uniform(0.1, 2, (1, 16, 1, 1)).astype(np.float32)
    return np.tile(levels, (side, side))


def test_noise_gets_a_place_and_no_cause_unless_the_tolerance_allows_it():
    y = poolserve.pool(AVG, X, **PADDED)
    y[:, 2] += np.random.default_rng(0).uniform(1e-3, 2e-3, y[:, 2].shape)
    comparison = poolserve.compare(AVG, X, y, **PADDED)
    assert not comparison.match
    assert comparison.where == "only channel 2"
    assert comparison.causes == []
    assert comparison.errors.cells == y[:, 2].size
    assert poolserve.compare(AVG, X, y, atol=2.1e-3, **PADDED).match
    assert not measure(AVG, X, y, atol=1.5e-3, **PADDED).match


def test_rtol_is_a_share_of_the_expected_value():
    layer = "torch.nn.MaxPool1d(1)"
    assert poolserve.compare(layer, [[[1, 100]]], [[[1.09, 109]]], rtol=0.1).match
    assert measure(layer, [[[1, 100]]], [[[1.11, 109]]], rtol=0.1).errors.cells == 1


@pytest.mark.parametrize("side", [2, 7, 60])
def test_the_order_of_a_sum_is_no_mismatch(side):
    x = tensor(2, 8, side, side) + 100
    assert poolserve.compare("onnx.GlobalAveragePool", x, one_by_one(x) / side**2).match


@pytest.mark.parametrize(("side", "is_match"), [(7, True), (32, False)])
def test_a_16_bit_sum_passes_only_where_the_framework_makes_one_and_it_is_short(side, is_match):
    x = flat_planes(side).astype(np.float16)
    y = one_by_one(x, np.float16) / np.float16(side**2)
    in_keras = f"keras.layers.AveragePooling2D({side}, data_format='channels_first')"
    assert poolserve.compare(in_keras, x, y).match == is_match
    assert kinds_of(poolserve.compare(AVG, x, y, kernel_size=side)) == [["precision"]]


def test_powers_may_underflow_only_where_the_framework_rounds_them():
    x = np.full((1, 1, 2), 1e-4, np.float16)
    zero = np.zeros((1, 1, 1), np.float16)
    assert poolserve.compare("torch.nn.LPPool1d(2, 2)", x, zero).match
    assert not measure("onnx.LpPool", x, zero, kernel_shape=[2]).match


@pytest.mark.parametrize("side", [7, 56, 64, 224])
def test_the_drift_of_a_sum_over_a_flat_image_is_no_mismatch(side):
    x = flat_planes(side)
    assert poolserve.compare(AVG, x, one_by_one(x) / side**2, kernel_size=side).match
    assert poolserve.compare("onnx.GlobalLpPool", x, np.sqrt(one_by_one(x * x))).match
    x[..., side // 2 :, :] *= -1
    assert poolserve.compare(AVG, x, one_by_one(x) / side**2, kernel_size=side).match


@pytest.mark.parametrize("side", [2, 64])
@pytest.mark.parametrize("factor", [0.999, 1.001])
@pytest.mark.parametrize("power", [None, 0.2, 1, 2, 3])
def test_a_tenth_of_a_percent_is_a_mismatch_in_every_cell(side, factor, power):
    x = flat_planes(side)
    layer = f"torch.nn.LPPool2d({power}, {side})" if power else f"torch.nn.AvgPool2d({side})"
    y = poolserve.pool(layer, x)
    assert measure(layer, x, y * factor).errors.cells == y.size


def test_a_huge_window_of_noise_does_not_pass_zeros():
    x = np.random.default_rng(0).standard_normal((1, 2, 768, 768), np.float32)
    assert poolserve.compare("onnx.GlobalAveragePool", x, one_by_one(x) / 768**2).match
    assert not measure("onnx.GlobalAveragePool", x, np.zeros((1, 2, 1, 1), np.float32)).match


def test_a_long_sum_may_drift_as_far_as_its_partial_sums_grow():
    x = np.full((1, 1, 512, 512), 0.1, np.float32)
    x[..., 256:, :] *= -1
    assert poolserve.compare("onnx.GlobalAveragePool", x, [[[[2e-4]]]]).match
    stripes = x.reshape(1, 1, 2, -1).swapaxes(2, 3).reshape(x.shape)  # the same cells, which now cancel in pairs
    assert not measure("onnx.GlobalAveragePool", stripes, [[[[2e-4]]]]).match


def test_no_window_is_so_large_that_an_eighth_more_matches():
    x = np.ones((1, 1, 1600, 1600), np.float32)
    assert poolserve.compare("onnx.GlobalAveragePool", x, [[[[1.09]]]]).match
    assert not measure("onnx.GlobalAveragePool", x, [[[[1.125]]]]).match


def test_float64_that_is_computed_in_float32():
    x = np.random.default_rng(0).random(X.shape)
    y = poolserve.pool(AVG, x.astype(np.float32), kernel_size=3).astype(np.float64)
    assert poolserve.compare("mindspore.nn.AvgPool2d(3, 3)", x, y).match
    [cause] = poolserve.compare(AVG, x, y, kernel_size=3).causes
    assert cause.message == "it is computed in float32"


def test_an_odd_norm_whose_powers_cancel():
    x = np.array([[[1, -1, 1, -1.0000001, 1, -0.5, 1, -2, 0, 0]]], np.float32)
    layer = "torch.nn.LPPool1d(3, 2)"
    y = poolserve.pool(layer, x)
    assert poolserve.compare(layer, x, [[[np.nan, 0.004, y[0, 0, 2], np.nan, 0]]]).match
    assert measure(layer, x, [[[0.1, 0.1, np.nan, 0, np.nan]]]).errors.cells == 5


def test_no_tolerance_covers_an_infinity():
    assert not measure("torch.nn.MaxPool1d(2)", [[[1, 2]]], [[[np.inf]]], atol=1e200).match
