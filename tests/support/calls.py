"""Seeded random calls of any operator, their inputs, and the check of their results against the oracle."""

import math
import os
from functools import cache

import numpy as np

from poolserve.core.answers.validation import validate
from poolserve.kernels.plan import Reduction
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.parameters import Choice, Flag, Switch
from poolserve.schemas.operator.review import Review
from tests.support import oracle

SCALE = int(os.environ.get("POOLSERVE_TEST_SCALE", "1"))  # multiplies the number of random cases
ROUNDING = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 1e-5, "float64": 1e-11}
# The least and the greatest random value of a parameter, by how its name starts.
RANGES = {
    "kernel": (1, 5),
    "ksize": (1, 5),
    "pool_size": (1, 5),
    "window": (1, 5),
    "stride": (1, 4),
    "pad": (0, 2),
    "dilation": (1, 3),
    "output": (1, 9),
}
CHOICES = {
    "norm_type": [1, 1, 2, 2, 3, 1.5, -2, "Infinity", "-Infinity"],
    "p": [1, 2, 3],
    "divisor_override": [None, 1, 4, 6, -3],
}


def verdict(operator, params, shape=None, dtype=None, strict=True):
    """Validate a call. The dtype is the operator's usual one unless it is given."""
    spec = None
    if shape is not None:
        spec = {"shape": shape, "dtype": dtype or find_operator(operator).example.dtype}
    return validate(operator, ValidateRequest(params=params, input=spec, strict=strict))


def _random_value(rng, name, kind, rank):
    if name in CHOICES:
        value = rng.choice(CHOICES[name])
        return 0 if value is None and not kind.nullable else value
    if isinstance(kind, Choice):
        pairs = [[rng.randint(0, 2), rng.randint(0, 2)] for _ in range(rank)]
        values = list(kind.words)
        if name == "padding":
            values.append([[0, 0], *pairs, [0, 0]])  # TensorFlow's explicit pads
        return rng.choice(values)
    if isinstance(kind, Flag):
        return rng.random() < 0.5
    if isinstance(kind, Switch):
        return int(rng.random() < 0.5)
    return _random_integers(rng, name, kind, rank)


def _random_integers(rng, name, kind, rank):
    low, high = next(bounds for start, bounds in RANGES.items() if name.startswith(start))
    if kind.scalar and (not kind.lengths or rng.random() < 0.4):
        return rng.randint(low, high)
    has_both_ends = name.startswith("pad") and 2 * rank in kind.lengths(rank)
    length = 2 * rank if has_both_ends else rank
    return [rng.randint(low, high) for _ in range(length)]


@cache
def _is_usually_channels_last(model):
    return Review(model, model.example.params, model.example.shape, model.example.dtype).x.channels_last


def any_call(rng, operator, largest=9):
    """Return parameters, a shape and a dtype that have the right types, but may break other rules."""
    model = find_operator(operator)
    ndim = rng.choice(model.ranks[:3])
    rank = model.rank or ndim - 2
    params = {}
    for name, parameter in model.parameters().items():
        if name not in model.defaults() or rng.random() < 0.55:
            params[name] = _random_value(rng, name, parameter.kind, rank)

    if rank >= 3:
        largest = min(largest, 6)
    sizes = [rng.randint(1, largest) for _ in range(rank)]
    batch_and_channels = [rng.randint(1, 2) for _ in range(ndim - rank)]
    if "data_format" in params:
        channels_last = params["data_format"].endswith(("C", "last"))
    else:
        channels_last = _is_usually_channels_last(model)
    if channels_last:
        shape = [*batch_and_channels[:-1], *sizes, *batch_and_channels[-1:]]
    else:
        shape = [*batch_and_channels, *sizes]
    if "output_shape" in params:
        params["output_shape"] = batch_and_channels + params["output_shape"]

    other_dtype = rng.choice(model.dtypes)
    return params, shape, rng.choice([model.example.dtype, other_dtype, other_dtype])


def valid_call(rng, operator, largest=9):
    """Return parameters, a shape and a dtype that keep every rule and give a small output."""
    while True:
        call = any_call(rng, operator, largest)
        answer = verdict(operator, *call)
        if answer.valid and math.prod(answer.output.shape) < 5000:
            return call


def random_inputs(plan, seed, fine=True):
    """Return a plan's tensors. The values have ties, and most are negative, so that padding with zeros shows.

    Unless `fine`, floats are exact in float16.
    """
    rng = np.random.default_rng(seed)
    if plan.dtype.kind in "iu":
        limits = np.iinfo(plan.dtype)
        x = rng.integers(limits.min, limits.max, plan.input_shape, plan.dtype, endpoint=True)
        x[rng.random(x.shape) < 0.5] = limits.min
    else:
        signs = rng.choice([-1, -1, -1, 1], plan.input_shape)
        denominator = 33 if fine else 32
        x = (signs * rng.integers(8, 64, plan.input_shape) / denominator).astype(plan.dtype)
    if plan.reduction is Reduction.UNPOOL:
        return _as_if_pooled(rng, plan, x)
    return [x]


def _as_if_pooled(rng, plan, x):
    """Return values and indices as pooling gives them: an index is in its own plane, and has only one value."""
    planes = max(plan.outer, 1)
    input_plane = max(x.size // planes, 1)
    output_plane = plan.output_size // planes
    within_plane = rng.integers(0, max(output_plane, 1), plan.input_shape)
    plane_of_cell = np.arange(x.size).reshape(x.shape) // input_plane
    within_tensor = plane_of_cell * output_plane + within_plane
    values = np.resize(x, plan.output_size)[within_tensor]
    return [values, within_tensor if plan.indexing.whole_tensor else within_plane]


@np.errstate(all="ignore")
def expected(plan, inputs):
    """Return the oracle's output, and its indices if the plan has any."""
    return [array for array in oracle.run(plan, *inputs) if array is not None]


@np.errstate(all="ignore")
def difference(got, wanted, plan, casts=()):
    """Return how a result differs from the right one by more than the rounding of sums, or None if it does not."""
    if _specs(got) != _specs(wanted):
        return f"{_specs(got)} in place of {_specs(wanted)}"
    output, *indices = map(oracle.plain, got)
    wanted_output, *wanted_indices = map(oracle.plain, wanted)
    if plan.reduction in (Reduction.AVG, Reduction.LP):
        same = _within_rounding(output, wanted_output, plan, casts)
    else:
        both_nan = (output != output) & (wanted_output != wanted_output)
        same = (output == wanted_output) | both_nan
    if not same.all():
        return f"{output[~same][:3]} in place of {wanted_output[~same][:3]}"
    if not all(map(np.array_equal, indices, wanted_indices)):
        return "other indices"
    return None


def _specs(arrays):
    return [(array.shape, array.dtype) for array in arrays]


def _within_rounding(output, wanted, plan, casts):
    """Return which cells agree as closely as sums can in the plan's dtype and in the dtypes `casts`."""
    tolerance = max(ROUNDING[name] for name in [plan.dtype.name, *casts])
    # No random input is larger than 2, so the result for all twos gives the scale of the sums.
    for_twos = expected(plan, [np.full(plan.input_shape, 2, plan.dtype)])[0]
    scale = np.nanmax(abs(for_twos.astype(float)), initial=0)
    same = np.isclose(output, wanted, tolerance, tolerance * scale, equal_nan=True)
    if plan.norm and not plan.norm.absolute:  # a root magnifies the rounding of a sum that nearly cancels
        power = plan.norm.power
        sums = np.nan_to_num(output.astype(float) ** power)
        wanted_sums = np.nan_to_num(wanted.astype(float) ** power)
        same |= np.isclose(sums, wanted_sums, 0, tolerance * scale**power)
    return same
