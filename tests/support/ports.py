"""Hold a translation to what it promises, by running it."""

import random
from types import SimpleNamespace

import numpy as np

from poolserve.core.validation import plan_for
from poolserve.kernels.dtypes import FLOATS, holds_all
from poolserve.kernels.plan import Reduction
from poolserve.porting.codegen import Ends
from poolserve.porting.codegen.dialects import NUMPY
from poolserve.porting.codegen.python import PythonWriter
from poolserve.porting.codegen.script import Script
from poolserve.porting.translation import translate
from poolserve.schemas import MENU
from poolserve.schemas.messages.steps import CastStep, LocateStep, OperatorStep
from poolserve.schemas.messages.translation import TranslateRequest
from poolserve.schemas.operator.geometry import empty_window
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import difference, expected, random_inputs, valid_call, verdict


def translated(source, target, params, shape, dtype="float32", strict=True):
    spec = {"shape": shape, "dtype": dtype}
    return translate(TranslateRequest(source=source, target=target, params=params, input=spec, strict=strict))


def any_layer(rng, source, largest=9):
    """A valid call that can be translated."""
    while True:
        params, shape, dtype = valid_call(rng, source, largest)
        if source != "mindspore.nn.MaxPool3d" or {"stride", "pad_mode"} & params.keys():
            return params, shape, dtype


def _at_batch(params, shape):
    return params | {"output_shape": [*shape[:2], *params["output_shape"][2:]]} if "output_shape" in params else params


def _pool(operator, x, *operands, **params):
    result = expected(plan_for(operator, _at_batch(params, x.shape), x.shape, x.dtype), [x, *operands])
    return result if len(result) > 1 else result[0]


@np.errstate(all="ignore")
def simulate(answer, inputs):
    """Runs the steps in NumPy, with the oracle for each operator."""
    x = inputs[0]
    gives_indices = any("'return_indices': True" in str(step) or isinstance(step, LocateStep) for step in answer.steps)
    names = {axis: str(axis) for axis in range(x.ndim)}
    shape = list(names.values()) if answer.any_size else ["N", *x.shape[1:]]
    ends = Ends(x.dtype.name, shape, (), len(inputs) > 1, "int64" if gives_indices else None, names)
    code = Script(PythonWriter(ends, NUMPY)).source(answer.steps)
    exec(code.replace("import poolserve\n", ""), scope := {"poolserve": SimpleNamespace(pool=_pool)})
    result = scope["pool"](*inputs)
    y, *indices = result if isinstance(result, tuple | list) else [result]
    return [y.astype(x.dtype) if x.dtype.name == "bfloat16" else y, *indices]  # in NumPy, a Python float widens it


def _other_shapes(answer, source, params, shape, dtype, varying, rng):
    """Another batch size and, if the answer claims them, other sizes of the pooled axes."""
    pooled = [axis.dim for axis in verdict(source, params, shape, dtype, strict=False).resolved.axes]
    if 0 not in pooled:
        yield [shape[0] + 2, *shape[1:]]
    free = [*varying, *pooled * answer.any_size]
    for _ in range(3 * bool(free)):
        yield [rng.randint(1, size + 7) if axis in free else size for axis, size in enumerate(shape)]


def check_port(source, target, params, shape, dtype="float32", seed=0, strict=True, run=simulate, varying=()):
    asked = [None if axis in varying else size for axis, size in enumerate(shape)]
    answer = translated(source, target, params, asked, dtype, strict)
    context = f"{source} {params} {asked} {dtype} -> {target}: {answer.reason}\n{answer.code}"
    assert answer.reason, context
    assert (answer.verdict == "impossible") == (answer.code is None), context
    if answer.verdict == "impossible":
        return answer
    assert all(step.operator.startswith(target) for step in answer.steps if isinstance(step, OperatorStep)), context
    casts = [step.cast for step in answer.steps if isinstance(step, CastStep) and step.cast in FLOATS]
    # MindSpore rounds a Python number to float32.
    roundings = casts + ["float32"] * (run is not simulate and target.startswith("mindspore"))
    caveats = {caveat.id for caveat in answer.caveats}
    assert ("cast" in caveats) == (not all(holds_all(dtype, name) for name in casts)) or "atlas" in str(params), context
    for other in [shape, *_other_shapes(answer, source, params, shape, dtype, varying, random.Random(seed))]:
        try:
            plan = plan_for(source, _at_batch(params, other), other, dtype, strict)
        except RuleError:
            continue
        if (varying or other is not shape) and any(
            axis.dilation > axis.size and empty_window(axis) is not None for axis in plan.axes
        ):
            continue
        for inputs in _samples(plan, seed, caveats):
            try:
                got, wanted = run(answer, inputs), expected(plan, inputs)
            except Exception as error:
                raise AssertionError(f"at {other}: {error!r}\n{context}") from None
            assert (got[0].shape, got[0].dtype) == (wanted[0].shape, wanted[0].dtype), f"at {other}: {context}"
            if answer.verdict == "exact":
                assert not (found := difference(got, wanted, plan, roundings)), f"at {other}: {found}\n{context}"
    return answer


def _samples(plan, seed, caveats):
    """Plain input, and then every odd kind that no caveat excuses."""
    x, *operands = random_inputs(plan, seed, fine="cast" not in caveats)
    if plan.dtype.name not in FLOATS:
        yield [x % 1000 if "cast" in caveats else x, *operands]
        return
    yield [x, *operands]
    odd = {"nan": (np.nan, 0.1), "negative-infinity": (-np.inf, 0.8 if plan.reduction is Reduction.MAX else 0.05)}
    for value, share in (odd[name] for name in odd if name not in caveats and not operands):
        yield [np.where(np.random.default_rng(seed).random(x.shape) < share, x.dtype.type(value), x)]


def sources(*reductions):
    return [name for name, model in MENU.items() if set(model.reductions) & set(reductions or Reduction)]
