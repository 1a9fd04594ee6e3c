"""Results and refusals stored from the real frameworks."""

import json

import numpy as np
import pytest

from poolserve.core.validation import plan_for, validate
from poolserve.kernels import cpu
from poolserve.kernels.plan import Reduction
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.operator.rules import RuleError
from tests.cases.record import FILES, decode
from tests.support.oracle import TOLERANCE


def check(case):
    operator, params, x = case["op"], case["params"], decode(case["input"])
    spec, strict = {"shape": x.shape, "dtype": x.dtype.name}, case.get("strict", True)
    verdict = validate(operator, ValidateRequest(params=params, input=spec, strict=strict))
    if "error" in case:
        with pytest.raises(RuleError) as refusal:
            plan_for(operator, params, x.shape, x.dtype)
        assert refusal.value.violations == verdict.violations
        assert case["error"] in {"any", *(violation.error_type for violation in verdict.violations)}
        return
    plan = plan_for(operator, params, x.shape, x.dtype, strict)
    assert verdict.output.shape == case["output"]["shape"]
    output, indices = cpu.run(plan, x, decode(case["positions"]) if "positions" in case else None)
    tolerance = 0 if plan.reduction in (Reduction.MAX, Reduction.UNPOOL) else TOLERANCE[x.dtype.name]
    if tolerance:
        np.testing.assert_allclose(output, decode(case["output"]), tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(output, decode(case["output"]), strict=True)
    np.testing.assert_array_equal(indices, decode(case["indices"]) if "indices" in case else None, strict=True)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_stored_cases(file, subtests):
    for case in map(json.loads, file.read_text().splitlines()):
        with subtests.test(f"{case['op']} {case['id']} {case['params']}"):
            check(case)
