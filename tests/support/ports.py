"""Hold a translation to what it promises, by running it."""

import random
from types import SimpleNamespace

import numpy as np

from poolserve.core.answers.validation import plan_for
from poolserve.kernels.dtypes import FLOATS, holds_all
from poolserve.kernels.plan import Reduction
from poolserve.porting.codegen import Ends, write_code
from poolserve.porting.translation import translate
from poolserve.schemas import MENU
from poolserve.schemas.messages.caveats import CaveatKind
from poolserve.schemas.messages.steps import CastStep, LocateStep, OperatorStep
from poolserve.schemas.messages.translation import Fidelity, TranslateRequest
from poolserve.schemas.operator.geometry import empty_window
from poolserve.schemas.operator.rules import RuleError
from poolserve.schemas.targets import find_target
from tests.support.calls import difference, expected, random_inputs, valid_call, verdict

_NUMPY_TARGET = find_target("ascend.Pooling")  # its code is NumPy around calls of `poolserve.pool`


def translated(source, target, params, shape, dtype="float32", strict=True):
    spec = {"shape": shape, "dtype": dtype}
    return translate(TranslateRequest(source=source, target=target, params=params, input=spec, strict=strict))


def any_layer(rng, source, largest=9):
    """Return the parameters, shape and dtype of a valid call that can be translated."""
    while True:
        params, shape, dtype = valid_call(rng, source, largest)
        if source != "mindspore.nn.MaxPool3d" or {"stride", "pad_mode"} & params.keys():
            return params, shape, dtype


def _at_batch(params, shape):
    """Return parameters whose `output_shape`, if they have one, names the batch and the channels of `shape`."""
    if "output_shape" not in params:
        return params
    return params | {"output_shape": [*shape[:2], *params["output_shape"][2:]]}


def _pool_by_oracle(operator, x, *operands, **params):
    plan = plan_for(operator, _at_batch(params, x.shape), x.shape, x.dtype)
    outputs = expected(plan, [x, *operands])
    if len(outputs) == 1:
        return outputs[0]
    return outputs


def _gives_indices(step):
    if isinstance(step, OperatorStep):
        return bool(step.params.get("return_indices"))
    return isinstance(step, LocateStep)


@np.errstate(all="ignore")
def run_in_numpy(steps, ends, inputs):
    """Write steps as NumPy code, run it with the oracle for each operator, and return its outputs as a list."""
    code = write_code(steps, ends, _NUMPY_TARGET).text
    scope = {"poolserve": SimpleNamespace(pool=_pool_by_oracle)}
    exec(code.replace("import poolserve\n", ""), scope)
    result = scope["pool"](*inputs)
    if isinstance(result, tuple | list):
        return list(result)
    return [result]


def simulate(answer, inputs):
    """Return what a translation's steps give, whatever its target."""
    x = inputs[0]
    axis_names = {axis: str(axis) for axis in range(x.ndim)}
    shape = ["N", *x.shape[1:]]
    if answer.any_size:
        shape = list(axis_names.values())
    index_dtype = "int64" if any(map(_gives_indices, answer.steps)) else None
    ends = Ends(x.dtype.name, shape, (), takes_indices=len(inputs) > 1, index_dtype=index_dtype, axis_names=axis_names)
    outputs = run_in_numpy(answer.steps, ends, inputs)
    if x.dtype.name == "bfloat16":  # in NumPy, a Python float widens it
        outputs[0] = outputs[0].astype(x.dtype)
    return outputs


def check_port(source, target, params, shape, dtype="float32", seed=0, strict=True, run=simulate, varying=()):
    """Translate a layer, run the port on every shape and kind of input that it claims, and return the translation.

    `run(answer, inputs)` gives the port's outputs. The axes in `varying` are left open in the request.
    """
    asked_shape = [None if axis in varying else size for axis, size in enumerate(shape)]
    answer = translated(source, target, params, asked_shape, dtype, strict)
    context = f"{source} {params} {asked_shape} {dtype} -> {target}: {answer.reason}\n{answer.code}"
    assert answer.reason, context
    if answer.verdict is Fidelity.IMPOSSIBLE:
        assert answer.code is None, context
        return answer
    assert answer.code is not None, context
    for step in answer.steps:
        if isinstance(step, OperatorStep):
            assert step.operator.startswith(target), context

    caveats = {caveat.id for caveat in answer.caveats}
    roundings = [step.cast for step in answer.steps if isinstance(step, CastStep) and step.cast in FLOATS]
    loses_values = not all(holds_all(dtype, cast) for cast in roundings)
    if "atlas" not in str(params):
        assert (CaveatKind.CAST in caveats) == loses_values, context
    if run is not simulate and target.startswith("mindspore"):
        roundings.append("float32")  # MindSpore rounds a Python number to it

    pooled_axes = [axis.dim for axis in verdict(source, params, shape, dtype, strict=False).resolved.axes]
    for run_shape in [shape, *_other_shapes(answer, shape, pooled_axes, varying, random.Random(seed))]:
        try:
            plan = plan_for(source, _at_batch(params, run_shape), run_shape, dtype, strict)
        except RuleError:
            continue
        was_asked_for = run_shape is shape and not varying
        if not was_asked_for and any(map(_dilation_skips_input, plan.axes)):
            continue
        for inputs in _samples(plan, seed, caveats):
            _check_run(run, answer, plan, inputs, roundings, f"at {run_shape}: {context}")
    return answer


def _check_run(run, answer, plan, inputs, roundings, context):
    try:
        outputs = run(answer, inputs)
    except Exception as error:
        raise AssertionError(f"{error!r} {context}") from None
    wanted = expected(plan, inputs)
    assert outputs[0].shape == wanted[0].shape, context
    assert outputs[0].dtype == wanted[0].dtype, context
    if answer.verdict is Fidelity.EXACT:
        mismatch = difference(outputs, wanted, plan, roundings)
        assert not mismatch, f"{mismatch} {context}"


def _dilation_skips_input(axis):
    """Return whether the input is so short that a window's taps all miss it."""
    return axis.dilation > axis.size and empty_window(axis) is not None


def _other_shapes(answer, shape, pooled_axes, varying, rng):
    """Yield another batch size and, if the answer claims them, other sizes of the other axes."""
    if 0 not in pooled_axes:
        yield [shape[0] + 2, *shape[1:]]
    free_axes = set(varying)
    if answer.any_size:
        free_axes.update(pooled_axes)
    if not free_axes:
        return
    for _ in range(3):
        yield [rng.randint(1, size + 7) if axis in free_axes else size for axis, size in enumerate(shape)]


def _samples(plan, seed, caveats):
    """Yield plain inputs, and then those with NaN or -inf unless a caveat excuses them."""
    is_cast = CaveatKind.CAST in caveats
    x, *operands = random_inputs(plan, seed, fine=not is_cast)
    is_float = plan.dtype.name in FLOATS
    if is_cast and not is_float:
        x = x % 1000  # even float16 holds these
    yield [x, *operands]
    if operands or not is_float:
        return

    def sprinkled(value, share):
        is_chosen = np.random.default_rng(seed).random(x.shape) < share
        return np.where(is_chosen, x.dtype.type(value), x)

    if CaveatKind.NAN not in caveats:
        yield [sprinkled(np.nan, 0.1)]
    if CaveatKind.NEGATIVE_INFINITY not in caveats:
        share = 0.8 if plan.reduction is Reduction.MAX else 0.05  # a maximum shows it only in a window that is full
        yield [sprinkled(-np.inf, share)]


def sources(*reductions):
    return [name for name, model in MENU.items() if set(model.reductions) & set(reductions or Reduction)]
