"""Results and refusals stored from the real frameworks."""

import json

import numpy as np
import pytest

from poolserve.core.answers.validation import plan_for, validate
from poolserve.kernels import cpu
from poolserve.kernels.plan import Reduction
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.operator.rules import RuleError
from tests.cases.record import FILES, decode
from tests.support.oracle import TOLERANCE


def check(case):
    x = decode(case["input"])
    spec = {"shape": x.shape, "dtype": x.dtype.name}
    request = ValidateRequest(params=case["params"], input=spec, strict=case.get("strict", True))
    verdict = validate(case["op"], request)
    if "error" in case:
        check_refusal(case, x, verdict)
    else:
        check_result(case, x, verdict)


def check_refusal(case, x, verdict):
    with pytest.raises(RuleError) as refusal:
        plan_for(case["op"], case["params"], x.shape, x.dtype)
    assert refusal.value.violations == verdict.violations
    assert case["error"] in {"any", *(violation.error_type for violation in verdict.violations)}


def check_result(case, x, verdict):
    assert verdict.output.shape == case["output"]["shape"]
    plan = plan_for(case["op"], case["params"], x.shape, x.dtype, case.get("strict", True))
    output, indices = cpu.run(plan, x, tensor_or_none(case, "positions"))
    if plan.reduction in (Reduction.MAX, Reduction.UNPOOL):
        np.testing.assert_array_equal(output, decode(case["output"]), strict=True)
    else:
        tolerance = TOLERANCE[x.dtype.name]
        np.testing.assert_allclose(output, decode(case["output"]), tolerance, tolerance, strict=True)
    np.testing.assert_array_equal(indices, tensor_or_none(case, "indices"), strict=True)


def tensor_or_none(case, name):
    return decode(case[name]) if name in case else None


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_stored_cases(file, subtests):
    for case in map(json.loads, file.read_text().splitlines()):
        with subtests.test(f"{case['op']} {case['id']} {case['params']}"):
            check(case)
