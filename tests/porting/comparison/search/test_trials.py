"""The limit on trials of the whole tensor."""

import poolserve
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.search.trials import Outcome, Trials
from tests.support.comparisons import MAX, PADDED, X, comparer_arguments


def test_a_variant_past_the_limit_is_untried_and_may_be_tried_later():
    case = Case.of(*comparer_arguments(MAX, X, -poolserve.pool(MAX, -X, **PADDED), **PADDED))
    trials = Trials(case)
    minimum = case.meant._replace(takes_minimum=True)
    assert trials.judge(case.meant, most_whole_trials=0) is Outcome.DIFFERS  # a few cells show that
    assert trials.judge(minimum, most_whole_trials=0) is Outcome.UNTRIED
    assert trials.judge(minimum, most_whole_trials=1) is Outcome.REPRODUCES
