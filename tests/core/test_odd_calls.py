"""Whatever the parameters and the shape, `validate` answers briefly, and computing agrees with it."""

import json
import random

import pytest

from poolserve.core.answers.validation import plan_for
from poolserve.schemas import MENU
from poolserve.schemas.operator.rules import RuleError
from tests.support.calls import any_call, verdict


def nested(depth):
    return [nested(depth - 1)] if depth else 1


ODD_VALUES = [None, True, 0, -1, 1, 2**31 - 1, 2**31, 10**5000, -(10**30), 1.5, float("nan"), float("inf"), "", "1"]
ODD_VALUES += [
    "\ud800",
    "x" * 10**5,
    [],
    [None],
    [[1, 2]],
    [1] * 1000,
    [10**5000] * 2,
    {"a": 1},
    nested(200),
    "Infinity",
]
ODD_VALUES += [[2**31 - 1] * 2, [[0, 0], [0, 10**5000], [0, 0], [0, 0]], ["a", 1.5]]
ODD_SIZES = [0, -2, 1, 2**31, 10**12, 2**63, 10**5000]


@pytest.mark.parametrize("operator", MENU)
def test_any_input_gets_a_short_verdict_that_computation_agrees_with(operator):
    rng = random.Random(operator)
    names = [*MENU[operator].parameters(), "\ud800" * 999]
    for _ in range(40):
        params, shape, dtype = any_call(rng, operator)
        params |= {rng.choice(names): rng.choice(ODD_VALUES) for _ in range(rng.choice([0, 1, 1, 2]))}
        shape = [rng.choice(ODD_SIZES) if rng.random() < 0.15 else size for size in shape]
        shape, dtype = rng.choice([(shape, dtype)] * 9 + [([], "O"), ([1] * 999, "float" * 999)])
        answer = verdict(operator, params, shape, dtype)
        assert json.loads(answer.model_dump_json())["valid"] == answer.valid
        assert all(len(item.message) < 700 for item in answer.violations + answer.notes)
        if answer.valid:
            assert list(plan_for(operator, params, shape, dtype).output_shape) == answer.output.shape
        else:
            with pytest.raises(RuleError) as refusal:
                plan_for(operator, params, shape, dtype)
            assert refusal.value.violations == answer.violations
