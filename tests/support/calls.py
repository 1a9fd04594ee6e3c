"""Seeded random calls of any operator, and ways to put a call to validation or translation."""

import math
import os

import numpy as np

from poolserve.core.validation import validate
from poolserve.kernels.plan import Reduction
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.parameters import Choice, Flag, Number, Switch
from tests.support import oracle

SCALE = int(os.environ.get("POOLSERVE_TEST_SCALE", "1"))  # multiplies the number of random cases
ROUNDING = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 1e-5, "float64": 1e-11}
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
    spec = None if shape is None else {"shape": shape, "dtype": dtype or find_operator(operator).example.dtype}
    return validate(operator, ValidateRequest(params=params, input=spec, strict=strict))


def _has_ends(name, kind, rank):
    return name.startswith("pad") and 2 * rank in kind.lengths(rank)


def _value(rng, name, kind, rank):
    if name in CHOICES:
        return rng.choice(CHOICES[name]) or (None if kind.nullable else 0)
    if isinstance(kind, Choice):
        pairs = [[rng.randint(0, 2), rng.randint(0, 2)] for _ in range(rank)]
        return rng.choice([*kind.words, *[[[0, 0], *pairs, [0, 0]]] * (name == "padding")])
    if isinstance(kind, Flag | Switch | Number):
        return (bool if isinstance(kind, Flag) else int)(rng.random() < 0.5)
    low, high = next(bounds for start, bounds in RANGES.items() if name.startswith(start))
    if kind.scalar and (not kind.lengths or rng.random() < 0.4):
        return rng.randint(low, high)
    return [rng.randint(low, high) for _ in range(rank * 2 if _has_ends(name, kind, rank) else rank)]


def any_call(rng, operator, largest=9):
    """Parameters, shape and dtype of the right types, which may break other rules."""
    model = find_operator(operator)
    ndim = rng.choice(model.ranks[:3])
    rank = model.rank or ndim - 2
    params = {
        name: _value(rng, name, kind, rank)
        for name, (kind, _) in model.parameters().items()
        if name not in model.defaults() or rng.random() < 0.55
    }
    sizes = [rng.randint(1, largest if rank < 3 else min(largest, 6)) for _ in range(rank)]
    lead = [rng.randint(1, 2) for _ in range(ndim - rank)]
    usual = "NHWC" if model.framework.prefix in ("tf", "keras") else "NCHW"
    last = params.get("data_format", usual).endswith(("C", "last"))
    shape = [*lead[:-1], *sizes, *lead[-1:]] if last else [*lead, *sizes]
    if "output_shape" in params:
        params["output_shape"] = lead + params["output_shape"]
    return params, shape, rng.choice([model.example.dtype, *[rng.choice(model.dtypes)] * 2])


def valid_call(rng, operator, largest=9):
    while True:
        call = any_call(rng, operator, largest)
        if (found := verdict(operator, *call)).valid and math.prod(found.output.shape) < 5000:
            return call


def random_inputs(plan, seed, fine=True):
    """Mostly negative, so that padding with zeros shows, and with ties. Unless `fine`, floats are exact in float16."""
    rng = np.random.default_rng(seed)
    if plan.dtype.kind in "iu":
        limits = np.iinfo(plan.dtype)
        x = rng.integers(limits.min, limits.max, plan.input_shape, plan.dtype, endpoint=True)
        x[rng.random(x.shape) < 0.5] = limits.min
    else:
        signs = rng.choice([-1, -1, -1, 1], plan.input_shape)
        x = (signs * rng.integers(8, 64, plan.input_shape) / (33 if fine else 32)).astype(plan.dtype)
    if plan.reduction is not Reduction.UNPOOL:
        return [x]
    # As pooling would give them: within their own plane, and with equal values where they are equal.
    plane = plan.output_size // max(plan.outer, 1)
    positions = rng.integers(0, max(plane, 1), plan.input_shape)
    starts = np.arange(x.size).reshape(x.shape) // max(x.size // max(plan.outer, 1), 1) * plane
    return [np.resize(x, plan.output_size)[positions + starts], positions + starts * plan.indexing.whole_tensor]


@np.errstate(all="ignore")
def expected(plan, inputs):
    return [each for each in oracle.run(plan, *inputs) if each is not None]


@np.errstate(all="ignore")
def difference(got, wanted, plan, casts=()):
    """How a result differs from the right one by more than the rounding of sums, if it does."""
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in wanted]:
        return f"{[(each.shape, each.dtype.name) for each in got]} in place of {wanted[0].shape}"
    got, wanted = (list(map(oracle.plain, arrays)) for arrays in (got, wanted))
    if plan.reduction in (Reduction.AVG, Reduction.LP):
        tolerance = max(ROUNDING[name] for name in [plan.dtype.name, *casts])
        reach = np.nanmax(abs(expected(plan, [np.full(plan.input_shape, 2, plan.dtype)])[0].astype(float)), initial=0)
        same = np.isclose(got[0], wanted[0], tolerance, tolerance * reach, equal_nan=True)
        if plan.norm and not plan.norm.absolute:  # a root magnifies the rounding of a sum that nearly cancels
            powers = [each.astype(float) ** plan.norm.power for each in (got[0], wanted[0])]
            same |= np.isclose(*map(np.nan_to_num, powers), 0, tolerance * reach**plan.norm.power)
    else:
        same = (got[0] == wanted[0]) | ((got[0] != got[0]) & (wanted[0] != wanted[0]))
    if not same.all():
        return f"{got[0][~same][:3]} in place of {wanted[0][~same][:3]}"
    return "other indices" if len(got) > 1 and not np.array_equal(got[1], wanted[1]) else None
