"""`backward` against each framework's autograd. docs/operators.md lists the differences that are allowed here."""

import random

import numpy as np
import pytest

import poolserve
from poolserve.porting.codegen import Ends, write_code
from poolserve.schemas import MENU
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import find_target
from tests.real.runner import Refused
from tests.support.calls import SCALE, any_call, random_inputs

pytestmark = pytest.mark.slow

WITH_AUTOGRAD = [
    name for name, model in MENU.items() if model.framework.prefix in ("torch", "mindspore", "tf", "keras")
]
OTHER_TIES = [
    *(f"keras.layers.GlobalMaxPooling{rank}D" for rank in (1, 2, 3)),
    *(f"keras.layers.{name}D" for name in ("MaxPooling3", "AdaptiveMaxPooling2", "AdaptiveMaxPooling3")),
]


def calls(operator, count):
    rng, model = random.Random(f"{operator} {SCALE}"), MENU[operator]
    while count:
        params, shape, dtype = any_call(rng, operator)
        if operator.startswith("tf.") and len(shape) == 5:  # TensorFlow's gradient fails unless it is given
            params = {"data_format": "NDHWC"} | params
        review = Review(model, params, shape, dtype, advice=True)
        if dtype in ("float32", "float64") and review.runs and not any("empty" in note.rule for note in review.notes):
            yield params, review.plan()
            count -= 1


def differs(runner, operator, params, plan, ties):
    rng, dtype, operands = np.random.default_rng(plan.input_size), plan.dtype.name, random_inputs(plan, 0)[1:]
    cells = (
        rng.integers(0, 3, plan.input_size) if ties else (rng.permutation(plan.input_size) - plan.input_size / 2.1) / 8
    )
    x, weights = cells.reshape(plan.input_shape).astype(dtype), rng.uniform(0.5, 1, plan.output_shape).astype(dtype)
    ends = Ends(dtype, x.shape, plan.output_shape, bool(operands), plan.index_dtype and plan.index_dtype.name)
    code = write_code([OperatorStep(operator=operator, params=params)], ends, find_target(operator)).text
    is_average = plan.reduction == "avg"
    try:
        (y, *_), theirs = runner.run(code, [x, *operands], weights)
    except Refused:
        if operator.startswith("mindspore") and is_average and params.get("ceil_mode"):
            return False
        raise
    if np.allclose(poolserve.backward(operator, x, weights, *operands, **params), theirs, 1e-3, 1e-5, equal_nan=True):
        return False
    # An average is linear, so this shows that the framework's gradient is not that of its own forward pass.
    is_same = "same" in (str(params.get("padding")).lower(), params.get("pad_mode"))
    is_their_fault = np.vdot(theirs, x) != pytest.approx(np.vdot(y, weights), rel=1e-5)
    return not (is_average and len(plan.axes) == 3 and is_same and is_their_fault)


@pytest.mark.parametrize("operator", WITH_AUTOGRAD)
def test_the_gradient_is_the_frameworks(runners, operator):
    runner, other_ties = runners[MENU[operator].framework.prefix], []
    for params, plan in calls(operator, 20 * SCALE):
        assert not differs(runner, operator, params, plan, ties=False), (params, plan)
        if differs(runner, operator, params, plan, ties=True):
            assert operator in OTHER_TIES or (operator == "tf.nn.max_pool" and len(plan.axes) == 3), (params, plan)
            other_ties.append(params)
    assert other_ties or operator not in OTHER_TIES
