import itertools
import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import poolserve
from benchmarks.messages import tensor
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.geometry import Rounding, Sliding
from poolserve.schemas.operator.review import Review
from poolserve.schemas.validation import plan_for
from tests import oracle
from tests.app.core.mistakes import MISTAKES, Port
from tests.schemas.calls import any_call, random_inputs, valid_call
from tests.schemas.ports import sources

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
        dtype = "float32" if "float32" in OPERATORS[operator].dtypes else "float16"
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
    windows = Review(OPERATORS[operator], params, port.x.shape, port.x.dtype).x.windows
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


@pytest.mark.parametrize(
    "operator", [name for name in POOLING if WINDOW_PARAMETERS & OPERATORS[name].parameters().keys()]
)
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


@pytest.mark.parametrize("operator", OPERATORS)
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
