"""Seeded random calls of any operator, and ways to put a call to validation or translation."""

import math

import numpy as np

from poolserve.kernels.plan import Reduction
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.parameters import Choice, Flag, Number, Switch
from poolserve.schemas.translation import CastStep, OperatorStep, TranslateRequest, TransposeStep, translate
from poolserve.schemas.validation import ValidateRequest, plan_for, validate
from tests import oracle

ROUNDING = {"float16": 5e-3, "float32": 1e-5, "float64": 1e-11}
RANGES = {"kernel": (1, 5), "ksize": (1, 5), "stride": (1, 4), "pad": (0, 2), "dilation": (1, 3), "output": (1, 9)}
CHOICES = {
    "norm_type": [1, 1, 2, 2, 3, 1.5, -2, "Infinity", "-Infinity"],
    "p": [1, 2, 3],
    "divisor_override": [None, 1, 4, 6, -3],
}


def verdict(operator, params, shape=None, dtype=None, strict=True):
    spec = None if shape is None else {"shape": shape, "dtype": dtype or OPERATORS[operator].example.dtype}
    return validate(operator, ValidateRequest(params=params, input=spec, strict=strict))


def _value(rng, name, kind, rank):
    if name in CHOICES:
        return rng.choice(CHOICES[name])
    if isinstance(kind, Choice):
        pairs = [[rng.randint(0, 2), rng.randint(0, 2)] for _ in range(rank)]
        return rng.choice([*kind.words, *[[[0, 0], *pairs, [0, 0]]] * (name == "padding")])
    if isinstance(kind, Flag | Switch | Number):
        return (bool if isinstance(kind, Flag) else int)(rng.random() < 0.5)
    low, high = next(bounds for start, bounds in RANGES.items() if name.startswith(start))
    if kind.scalar and (not kind.lengths or rng.random() < 0.4):
        return rng.randint(low, high)
    return [rng.randint(low, high) for _ in range(rank * 2 if name == "pads" else rank)]


def any_call(rng, operator, largest=9):
    """Parameters, shape and dtype of the right types, which may break other rules."""
    model = OPERATORS[operator]
    ndim = rng.choice(model.ranks[:3])
    rank = model.rank or ndim - 2
    params = {
        name: _value(rng, name, kind, rank)
        for name, (kind, _) in model.parameters().items()
        if name not in model.defaults() or rng.random() < 0.55
    }
    sizes = [rng.randint(1, largest if rank < 3 else min(largest, 6)) for _ in range(rank)]
    lead = [rng.randint(1, 2) for _ in range(ndim - rank)]
    last = params.get("data_format", "NHWC" if model.framework.prefix == "tf" else "NCHW").endswith("C")
    shape = [*lead[:-1], *sizes, *lead[-1:]] if last else [*lead, *sizes]
    if "output_shape" in params:
        params["output_shape"] = lead + params["output_shape"]
    return params, shape, rng.choice([model.example.dtype, *[rng.choice(model.dtypes)] * 2])


def valid_call(rng, operator, largest=9):
    while True:
        call = any_call(rng, operator, largest)
        if (found := verdict(operator, *call)).valid and math.prod(found.output.shape) < 5000:
            return call


def translated(source, target, params, shape, dtype="float32", strict=True):
    spec = {"shape": shape, "dtype": dtype}
    return translate(TranslateRequest(source=source, target=target, params=params, input=spec, strict=strict))


@np.errstate(all="ignore")
def run_steps(steps, x, indices=None):
    for step in steps:
        if isinstance(step, OperatorStep):
            x, indices = oracle.run(plan_for(step.operator, step.params, x.shape, x.dtype), x, indices)
        elif isinstance(step, CastStep):
            x = x.astype(step.cast)
        elif isinstance(step, TransposeStep):
            x = x.transpose(step.transpose)
        else:
            x, indices = (None if array is None else array.reshape(step.reshape) for array in (x, indices))
    return x, indices


def random_input(plan, seed):
    rng = np.random.default_rng(seed)
    if plan.dtype.kind != "f":
        limits = np.iinfo(plan.dtype)
        return rng.integers(limits.min, limits.max, plan.input_shape, plan.dtype, endpoint=True)
    # Exact in float16, so that a cast makes no new ties.
    x = rng.integers(32, 256, plan.input_shape) / 128
    return (x * rng.choice([-1, 1], x.shape)).astype(plan.dtype)


def check_translation(source, target, params, shape, dtype, seed=0, strict=True):
    """Run the source and its translation, and hold the translation to its verdict."""
    result, plan = (
        translated(source, target, params, shape, dtype, strict),
        plan_for(source, params, shape, dtype, strict),
    )
    context = f"{source} {params} {shape} {dtype} -> {result}"
    assert result.reason, context
    assert (result.verdict == "impossible") == (not result.steps), context
    if not result.steps:
        return result
    assert {step.operator for step in result.steps if isinstance(step, OperatorStep)} == {target}
    x, positions = random_input(plan, seed), None
    if plan.reduction is Reduction.UNPOOL:
        period = plan.output_size // (1 if plan.indexing.whole_tensor else plan.outer)
        positions = np.random.default_rng(seed).integers(0, period, shape)
    (want, want_indices), (got, got_indices) = oracle.run(plan, x, positions), run_steps(result.steps, x, positions)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), context
    if result.verdict == "exact":
        casts = [step.cast for step in result.steps if isinstance(step, CastStep)]
        summed = plan.reduction in (Reduction.AVG, Reduction.LP)
        tolerance = max(ROUNDING[name] for name in [dtype, *casts]) if summed else 0
        if tolerance:
            scale = float(np.nanmax(abs(oracle.run(plan, abs(x))[0])))
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=context)
        else:
            np.testing.assert_array_equal(got, want, err_msg=context)
        np.testing.assert_array_equal(got_indices, want_indices, err_msg=context)
    return result
