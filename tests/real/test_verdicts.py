"""`valid` with no note means that the real framework runs the call, and gives poolserve's result."""

import random

import pytest

from poolserve.porting.codegen import Ends, write_code
from poolserve.schemas import MENU
from poolserve.schemas.messages.steps import OperatorStep
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import find_target
from tests.real.runner import FRAMEWORKS, Refused
from tests.support.calls import SCALE, any_call, difference, expected, random_inputs

pytestmark = pytest.mark.slow


def fault(runner, operator, params, shape, dtype):
    """What the framework does that the verdict does not say, and whether it ran the call."""
    review = Review(MENU[operator], params, shape, dtype, advice=True)
    if (
        review.violations
        or review.uncomputed
        or review.gaps
        or any("empty-window" in note.rule for note in review.notes)
    ):
        return None, False
    plan = review.plan()
    index_dtype = plan.index_dtype and plan.index_dtype.name
    ends = Ends(dtype, shape, plan.output_shape, "indices" in plan.inputs, index_dtype)
    inputs = random_inputs(plan, seed=0)
    try:
        code = write_code([OperatorStep(operator=operator, params=params)], ends, find_target(operator))
        got, _ = runner.run(code.text, inputs)
    except Refused as error:
        return str(error), True
    return difference(got, expected(plan, inputs), plan), True


@pytest.mark.parametrize("operator", [name for name, model in MENU.items() if model.framework.prefix in FRAMEWORKS])
def test_a_call_that_is_valid_without_a_note_runs_and_agrees(runners, operator):
    rng, faults, ran = random.Random(f"{operator} {SCALE}"), [], 0
    while ran < 25 * SCALE:
        params, shape, dtype = any_call(rng, operator)
        shape[0] *= rng.random() > 0.05
        found, did_run = fault(runners[MENU[operator].framework.prefix], operator, params, shape, dtype)
        faults, ran = faults + [f"{params} {shape} {dtype}: {found}"] * bool(found), ran + did_run
    assert not faults, "\n".join(faults)
