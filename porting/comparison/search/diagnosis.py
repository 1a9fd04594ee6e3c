"""Go through the candidates, and decide which of those that fit are reported."""

import itertools
from collections import Counter
from collections.abc import Iterator

from poolserve.kernels.plan import Reduction, Shape
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.causes import fixes
from poolserve.porting.comparison.causes.cause import Candidate, Change
from poolserve.porting.comparison.causes.indices import index_changes, wrong_indices
from poolserve.porting.comparison.search import candidates, chance
from poolserve.porting.comparison.search.trials import MOST_WHOLE_TRIALS, Outcome, Trials
from poolserve.porting.comparison.variants.maxima import with_channels_first
from poolserve.porting.comparison.variants.variant import OutputLayout
from poolserve.schemas.messages.comparison import CauseKind, FoundCause

_MOST_CAUSES = 4
_MOST_INDEX_CAUSES = 2  # for one variant
# A pair may have taken the last trial on the whole tensor, so the checks of its halves have as many again.
_MOST_TRIALS_WITH_HALVES = 2 * MOST_WHOLE_TRIALS


class Diagnosis:
    """The search for the causes of one mismatch."""

    def __init__(self, case: Case, trials: Trials) -> None:
        self._case = case
        self._trials = trials
        self._tried: Counter[tuple[CauseKind, ...]] = Counter()  # candidates, by their kinds
        self._index_trials = 0
        self.causes: list[FoundCause] = []
        # The output shapes that have as many cells as the observed one, each with a mistake that gives it.
        self.fitting_shapes: dict[Shape, str] = {}

    def search(self) -> Iterator[None]:
        """Fill `causes`, and yield before each candidate. Pairs are tried only if no single change is a cause."""
        clues = candidates.gather_clues(self._case)
        yield from self._try_all(candidates.singles(self._case, clues))
        if not self.causes:
            yield from self._try_all(candidates.pairs(self._case, clues))

    def causes_of_indices(self) -> list[FoundCause]:
        """Return the causes of wrong indices beside values that all agree."""
        return self._with_indices(())

    def _try_all(self, untried: Iterator[Candidate]) -> Iterator[None]:
        for candidate in untried:
            yield
            self._tried[_kinds(candidate)] += 1
            if len(candidate) == 1:
                self._note_shape(candidate[0])
            if self._is_news(candidate) and self._trials.judge(candidate[-1].variant) is Outcome.REPRODUCES:
                self.causes.extend(self._simplest_causes(candidate))
            if len(self.causes) >= _MOST_CAUSES:
                return

    def _note_shape(self, change: Change) -> None:
        if change.variant.output_layout is OutputLayout.SAME:
            self.fitting_shapes.setdefault(change.variant.output_shape, change.message)

    def _is_news(self, candidate: Candidate) -> bool:
        """Say whether a candidate would add to the causes. A second kernel that fits would only repeat the first."""
        if len(candidate) == 1 and candidate[0].cause.reports_every_fit:
            return True
        kinds = list(_kinds(candidate))
        return all(cause.kinds[: len(kinds)] != kinds for cause in self.causes)

    def _simplest_causes(self, candidate: Candidate) -> list[FoundCause]:
        """Return the causes for a candidate that gives the values, without any change that is not needed.

        On a falling input, every maximum is its window's first cell. A wrong kernel and a wrong stride then fit
        together, but so does the stride alone, and only that is reported.
        """
        for half in candidates.halves(candidate, self._case):
            outcome = self._trials.judge(half.variant, _MOST_TRIALS_WITH_HALVES)
            if outcome is Outcome.UNTRIED:
                return []  # this half may be enough, and the pair would then blame a change that was never made
            if outcome is Outcome.DIFFERS:
                continue
            if self._may_be_luck((half,)) or not self._is_news((half,)):
                return []
            if causes := self._with_indices((half,)):
                return causes
        if self._may_be_luck(candidate):
            return []
        return self._with_indices(candidate)

    def _may_be_luck(self, candidate: Candidate) -> bool:
        """Say whether a fit could be chance. One change competes with its own kind, and a pair with all before it."""
        rivals = self._tried.total()
        if len(candidate) == 1:
            rivals = max(self._tried[_kinds(candidate)], 1)
        variant = candidate[-1].variant
        observed = self._trials.observed_for(variant)
        return observed is not None and chance.may_be_luck(variant, observed, self._case, rivals)

    def _with_indices(self, candidate: Candidate) -> list[FoundCause]:
        """Return the causes that give the observed indices too, for a candidate that gives the values.

        An empty candidate stands for the layer that was meant, whose indices are known to be wrong.
        """
        case = self._case
        if case.observed_indices is None:
            return [fixes.describe(candidate, case)]
        variant = candidate[-1].variant if candidate else case.meant
        observed = case.arranged_for(variant, case.observed_indices)
        if observed is None or variant.reduction is not Reduction.MAX or self._index_trials >= MOST_WHOLE_TRIALS:
            return []
        self._index_trials += 1

        variant, x, observed = with_channels_first(variant, case.x, observed)
        if candidate and not wrong_indices(variant, x, observed, case.indexing).any():
            return [fixes.describe(candidate, case)]
        changes = itertools.islice(index_changes(variant, x, observed, case.indexing), _MOST_INDEX_CAUSES)
        return [fixes.describe((*candidate, change), case) for change in changes]


def _kinds(candidate: Candidate) -> tuple[CauseKind, ...]:
    return tuple(change.cause.kind for change in candidate)
