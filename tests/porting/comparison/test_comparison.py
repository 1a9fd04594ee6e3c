import itertools
import random
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import poolserve
from poolserve.core.call import Call
from poolserve.core.job import Job
from poolserve.core.validation import plan_for
from poolserve.kernels import cpu
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.porting.comparison.comparer import Comparer, memory_needed
from poolserve.porting.comparison.observation import Observation
from poolserve.schemas import MENU
from poolserve.schemas.operator.geometry import Rounding, Sliding
from poolserve.schemas.operator.review import Review
from tests.support import oracle
from tests.support.calls import any_call, random_inputs, valid_call
from tests.support.messages import tensor
from tests.support.mistakes import MISTAKES, Port
from tests.support.ports import sources

POOLING = sources(Reduction.MAX, Reduction.AVG, Reduction.LP)
MAX, AVG = "torch.nn.MaxPool2d", "torch.nn.AvgPool2d"
WINDOW_PARAMETERS = {
    "kernel_size",
    "kernel_shape",
    "ksize",
    "pool_size",
    "stride",
    "strides",
    "dilation",
    "dilations",
    "padding",
    "pads",
    "pad",
    "auto_pad",
    "pad_mode",
    "ceil_mode",
    "count_include_pad",
    "data_format",
}
PADDED = {"kernel_size": 3, "stride": 2, "padding": 1}
X = tensor(2, 5, 14, 18)


def kinds_of(found):
    return [cause.kinds for cause in found.causes]


def any_port(rng, operator):
    """A float32 layer with several cells in each window, and whose windows are all on the input."""
    for _ in range(300):
        params, shape, _ = valid_call(rng, operator, 14)
        dtype = "float32" if "float32" in MENU[operator].dtypes else "float16"
        if poolserve.validate(operator, shape, dtype, **params).valid:
            plan = plan_for(operator, params, shape, dtype)
            if is_usual(plan) and len(plan.output_shape) == len(shape) > len(plan.axes) and plan.indexing is None:
                return params, Port(plan, (np.random.default_rng(rng.getrandbits(32)).random(shape) - 2).astype(dtype))
    return None, None


def is_usual(plan):
    windows = [oracle.taps(axis, o)[0] for axis in plan.axes for o in range(axis.out)]
    return (
        all(windows) and all(axis.adaptive or axis.extent <= axis.size for axis in plan.axes) and plan.output_size > 1
    )


def planted(rng, operator, kinds):
    """The layer's parameters, input and wrong output; or None unless each mistake changes the output."""
    params, port = any_port(rng, operator)
    if port is None or port.plan.through_float16:
        return None
    windows = Review(MENU[operator], params, port.x.shape, port.x.dtype).x.windows
    # Planting keeps the padding and rounds down, which would be a further mistake in other layers.
    is_fixed = all(isinstance(window, Sliding) and window.rounding is Rounding.FLOOR for window in windows)
    if "nan" in kinds:
        port.x.flat[:: rng.randint(5, 9)] = np.nan
    x, last = port.x, port.output()
    for kind in kinds:
        if kind in ("kernel", "stride", "dilation", "padding", "rounding", "pad-value") and not is_fixed:
            return None
        if kind == "adaptive" and not all(axis.adaptive and axis.out <= axis.size for axis in port.plan.axes):
            return None
        if (port := MISTAKES[kind](port, rng)) is None or not is_usual(port.plan):
            return None
        previous, last = last, port.output()
        if previous.shape == last.shape and np.allclose(previous, last, 1e-5, 0, equal_nan=True):
            return None
    return params, x, last


def samples(kinds, count, seed=0):
    rng = random.Random(f"{kinds}{seed}")
    tried = (
        (operator, *case)
        for operator in rng.sample(POOLING * 3, 3 * len(POOLING))
        if (case := planted(rng, operator, kinds))
    )
    return list(itertools.islice(tried, count))


@pytest.mark.parametrize("kind", MISTAKES)
def test_each_kind_of_mistake_is_named(kind):
    cases, named = samples([kind], 12), 0
    for operator, params, x, observed in cases:
        found = poolserve.compare(operator, x, observed, **params)
        assert not found.match
        assert found.where
        assert [len(kinds) for kinds in kinds_of(found)[:1]] == [1], (operator, params, x.shape, found)
        named += [kind] in kinds_of(found)
    assert named >= len(cases) * 0.75 > 0  # a small input may fit four other causes as well


@pytest.mark.parametrize("operator", [name for name in POOLING if WINDOW_PARAMETERS & MENU[name].parameters().keys()])
def test_any_one_parameter_with_another_value_is_explained(operator):
    rng = random.Random(operator)
    params, port = any_port(rng, operator)
    for _ in range(8 * bool(port)):
        other = any_call(rng, operator)[0]
        for name in other.keys() & WINDOW_PARAMETERS:
            wrong = params | {name: other[name]}
            if poolserve.validate(operator, port.x.shape, port.x.dtype, **wrong).valid:
                plan = plan_for(operator, wrong, port.x.shape, port.x.dtype.name)
                found = poolserve.compare(operator, port.x, oracle.run(plan, port.x)[0], **params)
                assert found.match or found.causes or not is_usual(plan), (params, name, other[name], port.x.shape)


@pytest.mark.parametrize("written", ["last", "first", "blocked"])
def test_an_unusual_window_is_found_from_a_shape_in_another_layout(written):
    y = poolserve.pool(MAX, X, kernel_size=(5, 2), stride=1)
    blocked = np.moveaxis(np.pad(y, [(0, 0), (0, 11), (0, 0), (0, 0)]), 1, -1)[:, None]
    if written == "first":
        found = poolserve.compare("tf.nn.max_pool", np.moveaxis(X, 1, -1), y, ksize=3, strides=1, padding="VALID")
    else:
        observed = blocked if written == "blocked" else np.moveaxis(y, 1, -1)
        found = poolserve.compare(MAX, X, observed, kernel_size=3, stride=1)
    assert kinds_of(found)[0] == ["layout", "kernel"]


@pytest.mark.slow
@pytest.mark.parametrize("first", list(MISTAKES)[:-1])
def test_two_mistakes_at_once_are_explained(first):
    later = list(MISTAKES)[list(MISTAKES).index(first) + 1 :]
    cases = [case for second in later for case in samples([first, second], 2)]
    assert cases
    for operator, params, x, observed in cases:
        found = poolserve.compare(operator, x, observed, **params)
        assert found.causes or found.match, (operator, params, x.shape, found)


@pytest.mark.parametrize("operator", MENU)
def test_a_right_output_matches_and_one_spoilt_cell_has_no_cause(operator):
    rng = random.Random(operator)
    for seed in range(3):
        params, shape, dtype = valid_call(rng, operator)
        plan = plan_for(operator, params, shape, dtype)
        x, *positions = random_inputs(plan, seed)
        given = params | ({"indices": positions[0]} if positions else {})
        y, indices = oracle.run(plan, x, *positions)
        found = poolserve.compare(operator, x, y, indices, **given)
        assert (found.match, found.errors.cells, found.where, found.causes) == (True, 0, None, []), (params, shape)
        if y.size:
            y = y.astype(np.float64 if y.dtype.kind == "f" else y.dtype)
            y.flat[y.size // 2] = 77
            found = poolserve.compare(operator, x, y, indices, **given)
            assert (found.match, found.errors.cells, found.causes) == (False, 1, []), (params, shape)


def test_noise_gets_a_place_and_no_cause_unless_the_tolerance_allows_it():
    y = poolserve.pool(AVG, X, **PADDED)
    y[:, 2] += np.random.default_rng(0).uniform(1e-3, 2e-3, y[:, 2].shape)
    found = poolserve.compare(AVG, X, y, **PADDED)
    assert (found.match, found.where, found.causes) == (False, "only channel 2", [])
    assert found.errors.cells == y[:, 2].size
    assert 1e-3 < found.errors.max_absolute < 2.1e-3
    assert poolserve.compare(AVG, X, y, atol=2.1e-3, **PADDED).match
    assert not poolserve.compare(AVG, X, y, atol=1.5e-3, **PADDED).match


@pytest.mark.parametrize("side", [2, 7, 60])
def test_the_order_of_a_sum_is_no_mismatch(side):
    x = tensor(2, 8, side, side) + 100
    one_by_one = x.reshape(2, 8, 1, -1).cumsum(-1)[..., -1:] / side**2
    assert poolserve.compare("onnx.GlobalAveragePool", x, one_by_one).match


def test_a_cause_says_where_and_what_to_set():
    found = poolserve.compare(AVG, X, poolserve.pool(AVG, X, count_include_pad=False, **PADDED), **PADDED)
    assert found.where == "only the first row and column"
    assert [(cause.kinds, cause.fix) for cause in found.causes] == [(["divisor"], "count_include_pad=True")]
    assert found.picture[0][:2] == [1, 1]
    assert found.picture[1][:2] == [1, 0]


def test_a_fix_says_whose_parameters_it_names():
    [cause] = poolserve.compare(AVG, X, poolserve.pool(AVG, X, count_include_pad=False, **PADDED), **PADDED).causes
    assert cause.fix_operator == AVG
    assert cause.fix_params == {"count_include_pad": True}
    [cause] = poolserve.compare(AVG, X, poolserve.pool(MAX, X, **PADDED), **PADDED).causes
    assert cause.fix_operator is None
    assert cause.fix_params == {}


def test_cells_are_counted_by_how_they_differ():
    y, indices = poolserve.pool(MAX, X, return_indices=True, **PADDED)
    y.flat[:4] = [np.nan, np.inf, -np.inf, 77]
    indices.flat[3:7] += 1
    errors = poolserve.compare(MAX, X, y, indices, **PADDED).errors
    assert errors.cells == 7
    assert errors.nan_cells == 1
    assert errors.infinite_cells == 2
    assert errors.index_cells == 3


def test_ceil_rounding_in_float16():
    observed = poolserve.pool(AVG, X.astype(np.float16), kernel_size=3, stride=2, ceil_mode=True)
    found = poolserve.compare(AVG, X, observed, kernel_size=3, stride=2)
    assert found.errors is None
    assert found.causes[0].kinds == ["rounding", "precision"]
    assert found.causes[0].fix.startswith("ceil_mode=False")


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("side", [4, 14])
def test_a_sum_that_is_rounded_at_each_step(narrow, side):
    x = tensor(2, 5, 14, 14) + 90
    total = np.zeros((2, 5, 14 // side, 14 // side), narrow)
    for row, column in np.ndindex(side, side):
        total += x[..., row::side, column::side][..., : 14 // side, : 14 // side].astype(narrow)
    observed = (total.astype(np.float32) / side**2).astype(narrow).astype(np.float32)
    messages = [cause.message for cause in poolserve.compare(AVG, x, observed, kernel_size=side).causes]
    assert messages == [f"each partial sum is rounded to {np.dtype(narrow).name}"]


def test_a_part_of_a_pair_that_is_not_needed_is_not_named():
    # A stride of 71 is tried only beside a kernel of 71, but on a falling input the kernel does not show.
    x = -np.arange(300, dtype=np.float32).reshape(1, 1, -1)
    observed = poolserve.pool("torch.nn.MaxPool1d(70, 71)", x)
    assert kinds_of(poolserve.compare("torch.nn.MaxPool1d(70, 1)", x, observed)) == [["stride"]]


def test_causes_that_the_input_cannot_tell_apart_are_all_listed():
    observed = poolserve.pool(MAX, X, kernel_size=3, stride=2, ceil_mode=True)
    assert kinds_of(poolserve.compare(MAX, X, observed, kernel_size=3, stride=2))[:2] == [["rounding"], ["padding"]]


@pytest.mark.parametrize("is_flat", [False, True])
def test_ascends_blocked_layout(is_flat):
    blocked = np.zeros((2, 1, 7, 9, 16), np.float32)
    blocked[:, 0, ..., :5] = poolserve.pool(MAX, X, **PADDED).transpose(0, 2, 3, 1)
    found = poolserve.compare(MAX, X, blocked.ravel() if is_flat else blocked, **PADDED)
    assert not found.match
    assert kinds_of(found) == [["layout"]]
    assert "the values agree" in found.causes[0].message
    assert "NC1HWC0" in found.causes[0].message


def test_a_dump_of_another_length_is_given_the_shape_that_it_would_fit():
    found = poolserve.compare(MAX, X, tensor(2 * 5 * 7 * 9), kernel_size=3, stride=2)
    assert not found.causes
    assert "would fit 2x5x7x9" in found.where


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("indexing", [Indexing(whole_tensor=True), Indexing(whole_tensor=True, column_major=True)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_indices_that_count_otherwise(rank, indexing, ceil_mode):
    operator, x = f"torch.nn.MaxPool{rank}d", tensor(2, 3, *[5, 7, 9][:rank])
    plan = plan_for(operator, {"kernel_size": 2, "ceil_mode": ceil_mode, "return_indices": True}, x.shape, "float32")
    found = poolserve.compare(operator, x, oracle.run(replace(plan, indexing=indexing), x), kernel_size=2)
    assert found.causes[0].kinds == [*["rounding"] * ceil_mode, "indices"]
    assert "over the whole tensor" in found.causes[0].message


def test_ties_that_are_broken_otherwise_and_indices_that_are_just_wrong():
    x, y = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 2, 2), np.float32)
    found = poolserve.compare(MAX, x, y, np.array([[[[5, 7], [13, 15]]]]), kernel_size=2)
    assert kinds_of(found) == [["indices"]]
    assert "tie" in found.causes[0].message
    found = poolserve.compare(MAX, x, y, np.array([[[[0, 2], [8, 3]]]]), kernel_size=2)
    assert (found.match, found.errors.cells, found.causes) == (False, 1, [])


def test_a_clamped_infinity():
    x = np.where(X > 1, X, -np.inf)
    observed = np.nan_to_num(poolserve.pool(MAX, x, **PADDED))
    assert kinds_of(poolserve.compare(MAX, x, observed, **PADDED)) == [["nan"]]


def test_a_row_of_garbage_is_not_the_blocked_layout():
    x = X[:1, :1, :2, :2]
    row = tensor(16)
    row[0] = x.max()
    assert poolserve.compare(MAX, x, row, kernel_size=2).causes == []
    row[1:] = 0
    assert kinds_of(poolserve.compare(MAX, x, row, kernel_size=2)) == [["layout"]]


def test_no_cause_is_named_while_the_indices_are_unexplained():
    x = abs(X)
    y, indices = poolserve.pool(MAX, x, kernel_size=3, stride=2, ceil_mode=True, return_indices=True)
    assert poolserve.compare(MAX, x, y, indices[..., ::-1], kernel_size=3, stride=2).causes == []


def _with_zero_padding(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return poolserve.pool(MAX, padded, kernel_size=3, stride=2, return_indices=True)


def _as_minimum(x):
    y, indices = poolserve.pool(MAX, -x, return_indices=True, **PADDED)
    return -y, indices


def _without_nan(x):
    return poolserve.pool(MAX, np.nan_to_num(x, nan=-np.inf), return_indices=True, **PADDED)


@pytest.mark.parametrize(
    ("x", "port", "kinds"),
    [
        (-abs(X), _with_zero_padding, ["pad-value", "indices"]),
        (X, _as_minimum, ["reduction"]),
        (np.where(X > 1.5, np.nan, X), _without_nan, ["nan"]),
    ],
)
def test_other_arithmetic_is_confirmed_on_the_indices_too(x, port, kinds):
    y, indices = port(x)
    assert kinds_of(poolserve.compare(MAX, x, y, indices, **PADDED)) == [kinds]
    indices[1, 2, 3, 4] += 40
    assert poolserve.compare(MAX, x, y, indices, **PADDED).causes == []


def test_fills_and_indices_are_confirmed_beyond_the_first_group_of_planes():
    x = -abs(tensor(4, 700, 14, 18))
    y, indices = _with_zero_padding(x)
    assert kinds_of(poolserve.compare(MAX, x, y, indices, **PADDED)) == [["pad-value", "indices"]]
    indices[2, 0, 3, 4] += 40
    assert poolserve.compare(MAX, x, y, indices, **PADDED).causes == []


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_count_as_the_layer_does_without_return_indices(storage_order):
    params = {"kernel_shape": [2, 2], "storage_order": storage_order}
    pair = poolserve.pool("onnx.MaxPool", X, return_indices=True, **params)
    assert poolserve.compare("onnx.MaxPool", X, pair, **params).match


def test_a_tie_names_no_other_counting_without_need():
    x = np.ones((1, 1, 2, 2), np.float32)
    [cause] = poolserve.compare("onnx.MaxPool", x, x[..., :1, :1], [[[[3]]]], kernel_shape=[2, 2]).causes
    assert cause.message == "another of equal cells wins a tie"


def test_nan_is_not_blamed_for_an_input_without_it():
    x = np.where(X > 1, X, -np.inf)
    y, indices = poolserve.pool(MAX, x, return_indices=True, **PADDED)
    assert poolserve.compare(MAX, x, np.nan_to_num(y), indices[::-1], **PADDED).causes == []


@pytest.mark.parametrize("stand_in", [-np.inf, 0])
def test_an_average_that_replaces_nan_has_one_cause(stand_in):
    x = np.ones((1, 1, 4, 4), np.float32)
    x[0, 0, 0, 0] = np.nan
    observed = np.array([[[[stand_in, 1], [1, 1]]]], np.float32)
    assert kinds_of(poolserve.compare(AVG, x, observed, kernel_size=2)) == [["nan"]]


def test_a_minimum_that_drops_nan_keeps_the_other_cells():
    x = np.where(X > 1.5, np.nan, X)
    observed = -_without_nan(-x)[0]
    assert kinds_of(poolserve.compare(MAX, x, observed, **PADDED)) == [["reduction", "nan"]]


def one_by_one(x, dtype=np.float32):
    """The sum of each plane, as a plain loop makes it."""
    return x.reshape(*x.shape[:2], 1, -1).cumsum(-1, dtype)[..., -1:]


def flat_planes(side):
    levels = np.random.default_rng(0).uniform(0.1, 2, (1, 16, 1, 1)).astype(np.float32)
    return np.tile(levels, (side, side))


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
    assert poolserve.compare(layer, x, y * factor).errors.cells == y.size


def test_a_huge_window_of_noise_does_not_pass_zeros():
    x = np.random.default_rng(0).standard_normal((1, 2, 768, 768), np.float32)
    assert poolserve.compare("onnx.GlobalAveragePool", x, one_by_one(x) / 768**2).match
    assert not poolserve.compare("onnx.GlobalAveragePool", x, np.zeros((1, 2, 1, 1), np.float32)).match


def test_a_long_sum_may_drift_as_far_as_its_partial_sums_grow():
    x = np.full((1, 1, 512, 512), 0.1, np.float32)
    x[..., 256:, :] *= -1
    assert poolserve.compare("onnx.GlobalAveragePool", x, [[[[2e-4]]]]).match
    stripes = x.reshape(1, 1, 2, -1).swapaxes(2, 3).reshape(x.shape)  # the same cells, which now cancel in pairs
    assert not poolserve.compare("onnx.GlobalAveragePool", stripes, [[[[2e-4]]]]).match


def test_no_window_is_so_large_that_an_eighth_more_matches():
    x = np.ones((1, 1, 1600, 1600), np.float32)
    assert poolserve.compare("onnx.GlobalAveragePool", x, [[[[1.09]]]]).match
    assert not poolserve.compare("onnx.GlobalAveragePool", x, [[[[1.125]]]]).match


def test_a_16_bit_sum_passes_only_where_the_framework_makes_one_and_it_is_short():
    for side, is_right in ((7, True), (32, False)):
        x = flat_planes(side).astype(np.float16)
        y = one_by_one(x, np.float16) / np.float16(side**2)
        assert (
            poolserve.compare(f"keras.layers.AveragePooling2D({side}, data_format='channels_first')", x, y).match
            == is_right
        )
        assert kinds_of(poolserve.compare(AVG, x, y, kernel_size=side)) == [["precision"]]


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
    assert poolserve.compare(layer, x, [[[0.1, 0.1, np.nan, 0, np.nan]]]).errors.cells == 5


def test_bare_lists_are_read_in_the_layers_dtype():
    assert poolserve.compare("torch.nn.MaxPool1d(2)", [[[0.1, 0.3]]], [[[0.3]]]).match
    assert poolserve.compare("torch.nn.MaxPool1d(2)", [[[1, 2**53 + 1]]], [[[2**53 + 1]]], cast="int64").match
    assert not poolserve.compare("torch.nn.MaxPool1d(2)", [[[0.1, 0.3]]], [[[1e300]]]).match


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
def test_long_integers_are_compared_exactly(dtype):
    x = np.array([[[0, 2**53 + 1]]], np.int64)
    observed = np.array([[[2**53]]], dtype)
    for atol in (None, 0, 0.5):
        found = poolserve.compare("torch.nn.MaxPool1d(2)", x, observed, atol=atol)
        assert not found.match
        assert found.errors.max_absolute == 1
    assert poolserve.compare("torch.nn.MaxPool1d(2)", x, observed, atol=1).match


@pytest.mark.parametrize("atol", [None, 0])
@pytest.mark.parametrize("planes", [1, 300])
@pytest.mark.parametrize(("dtype", "large"), [(np.int64, 2**53), (np.int32, 2**30)])
def test_a_large_integer_that_is_off_by_one_has_no_cause(dtype, large, planes, atol):
    x = np.tile(np.array([[1, 2], [3, large]], dtype), (planes, 1, 1))
    observed = np.full((planes, 1, 1), large, dtype)
    observed[-1] += 1
    assert poolserve.compare(MAX, x, observed, kernel_size=2, atol=atol).causes == []


def test_a_large_integer_that_is_rounded_has_that_cause():
    found = poolserve.compare("torch.nn.MaxPool1d(2)", np.array([[[1, 2**53 + 1]]]), np.array([[[2**53]]]))
    assert [cause.message for cause in found.causes] == ["it is computed in bfloat16"]


@pytest.mark.parametrize(("seed", "copies", "kernel"), [(0, 1, 64), (1, 3, 64), (2, 1, 32)])
def test_a_cell_that_some_variant_fits_by_luck_has_no_cause(seed, copies, kernel):
    x = np.tile(np.random.default_rng(seed).random((64, 64), np.float32) + 1, (copies, 1, 1))
    observed = poolserve.pool(AVG, x, kernel_size=64) * np.float32(1.001)
    found = poolserve.compare(AVG, x, observed, kernel_size=kernel)
    assert not found.match
    assert found.causes == []


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("value", "kind"), [(4, "reduction"), (10, "divisor"), (1.5, "kernel")])
def test_one_exact_cell_keeps_its_cause(dtype, value, kind):
    x = np.array([[[1, 2], [3, 4]]], dtype)
    assert [kind] in kinds_of(poolserve.compare(AVG, x, [[[value]]], kernel_size=2))


def test_no_tolerance_covers_an_infinity():
    assert not poolserve.compare("torch.nn.MaxPool1d(2)", [[[1, 2]]], [[[np.inf]]], atol=1e200).match


def memory_of(layer, x, observed, indices=None):
    """The most bytes that a search held at once, and those that were counted for it."""
    call = Call.from_python(layer, {}, x, None, True)
    job = Job(call)
    cpu.fill(call.plan, *job.arrays)
    observation = Observation.from_python(call, observed, indices, None, None)
    poolserve.compare(layer, x, observed, indices)  # the compiler's memory is not the comparison's
    tracemalloc.start()
    try:
        comparer = Comparer(call.signature, job, observation)
        while comparer.advance():
            pass
        return tracemalloc.get_traced_memory()[1], memory_needed(job, observation)
    finally:
        tracemalloc.stop()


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
    assert used <= counted < 24 << 20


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


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"rtol": -1}, "rtol is -1"),
        ({"atol": np.nan}, "atol is"),
        ({"observed_indices": np.zeros(3, int)}, "must be integers in the shape"),
        ({"observed": np.zeros(3, complex)}, "complex"),
    ],
)
def test_bad_input(given, words):
    with pytest.raises(ValueError, match=words):
        poolserve.compare(MAX, X, **{"observed": X} | given, **PADDED)
