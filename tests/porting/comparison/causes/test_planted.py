"""Mistakes that the oracle makes in random layers are found."""

import random

import pytest

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.schemas import MENU
from poolserve.schemas.messages.comparison import CauseKind
from tests.support import oracle
from tests.support.calls import any_call
from tests.support.comparisons import kinds_of
from tests.support.mistakes import MISTAKES, POOLING, is_usual, plainly_differ, planted_cases, right_port

WINDOW_PARAMETERS = {
    "kernel_size",
    "kernel_shape",
    "ksize",
    "pool_size",
    "stride",
    "strides",
    "dilation",
    "dilations",
    "padding",
    "pads",
    "pad",
    "auto_pad",
    "pad_mode",
    "ceil_mode",
    "count_include_pad",
    "data_format",
}


def test_every_kind_that_changes_values_is_planted():
    assert {*MISTAKES, CauseKind.INDICES} == set(CauseKind)


@pytest.mark.parametrize("kind", MISTAKES)
def test_each_kind_of_mistake_is_named(kind):
    cases = planted_cases([kind], 8)
    named = 0
    for case in cases:
        comparison = case.compare()
        assert not comparison.match, case
        assert comparison.where
        assert comparison.causes, case
        assert len(comparison.causes[0].kinds) == 1, case
        if [kind] in kinds_of(comparison):
            named += 1
    assert cases
    assert named >= len(cases) * 0.75  # a small input may fit four other causes as well


@pytest.mark.slow
@pytest.mark.parametrize("first", list(MISTAKES)[:-1])
def test_two_mistakes_at_once_are_explained(first):
    kinds = list(MISTAKES)
    cases = []
    for second in kinds[kinds.index(first) + 1 :]:
        cases += planted_cases([first, second], 2)
    assert cases
    for case in cases:
        comparison = case.compare()
        assert not comparison.match, case
        assert comparison.causes, case


def outputs_with_one_other_parameter(rng, operator, params, x):
    """Yield usual calls that differ from `params` in one parameter of the windows, each with its output."""
    tried = [params]
    for _ in range(8):
        other_params, _, _ = any_call(rng, operator)
        for name in sorted(other_params.keys() & WINDOW_PARAMETERS):
            wrong_params = params | {name: other_params[name]}
            if wrong_params in tried or not poolserve.validate(operator, x.shape, x.dtype, **wrong_params).valid:
                continue
            tried.append(wrong_params)
            plan = plan_for(operator, wrong_params, x.shape, x.dtype.name)
            if is_usual(plan):
                yield wrong_params, oracle.run(plan, x)[0]


@pytest.mark.parametrize("operator", [name for name in POOLING if WINDOW_PARAMETERS & MENU[name].parameters().keys()])
def test_any_one_parameter_with_another_value_is_explained(operator):
    rng = random.Random(operator)
    params, port = right_port(rng, operator)
    if port is None:
        pytest.skip("it has no usual layer without indices")
    expected = port.output()
    for wrong_params, observed in outputs_with_one_other_parameter(rng, operator, params, port.x):
        comparison = poolserve.compare(operator, port.x, observed, **params)
        if plainly_differ(observed, expected):
            assert not comparison.match, (params, wrong_params, port.x.shape)
            assert comparison.causes, (params, wrong_params, port.x.shape)
        else:
            assert comparison.match, (params, wrong_params, port.x.shape)
