"""Say whether another implementation's output is a layer's, and if not, which change of convention it is."""

import math
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from poolserve.core.call import Signature
from poolserve.core.job import Job
from poolserve.core.sizes import dims_text
from poolserve.kernels.dtypes import ignoring_float_errors
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.porting.comparison import fixes, indices, places
from poolserve.porting.comparison.changes import Change, without_first
from poolserve.porting.comparison.memory import memory_needed
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.search import MOST_CONFIRMED, Candidate, Search, TrialOutcome
from poolserve.porting.comparison.tolerance import Tolerance
from poolserve.porting.comparison.variants import LayerVariant
from poolserve.schemas.messages.comparison import Comparison, FoundCause
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.geometry import Adaptive, Unpooling
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import listed

__all__ = ["Comparer", "memory_needed"]

_MOST_CAUSES = 4
_SLICE_SECONDS = 0.02
# A pair may have taken the search's last trial on the whole tensor, so the checks of its parts have as many again.
_MOST_CONFIRMED_WITH_PARTS = 2 * MOST_CONFIRMED


def _kinds(candidate: Candidate) -> tuple[str, ...]:
    return tuple(change.kind for change in candidate)


def _own_indexing(signature: Signature) -> Indexing:
    """Return how the layer counts its indices, also if the call did not ask for them."""
    plan = signature.plan
    model = find_operator(signature.operator)
    if plan.indexing is None and "return_indices" in model.parameters():
        params = signature.params | {"return_indices": True}
        review = Review(model, params, plan.input_shape, plan.dtype, strict=signature.strict)
        if not review.violations:
            plan = review.plan()
    return plan.indexing or Indexing()


class Comparer:
    """For a job that has run. Call `advance` until it returns False; `result` is then the answer."""

    def __init__(
        self, signature: Signature, job: Job, observation: Observation, most_seconds: float = math.inf
    ) -> None:
        plan, self._model = job.plan, find_operator(signature.operator)
        self._operator = signature.operator
        review = Review(self._model, signature.params, plan.input_shape, plan.dtype, strict=signature.strict)
        windows, shape, start = tuple(review.x.windows), plan.input_shape, review.x.dims.start
        if len(windows) > len(plan.axes):  # the plan folds axes together
            shape = (*shape[:start], *(axis.size for axis in plan.axes))
            windows = tuple(
                Unpooling(1, 1, 0, 0, axis.out) if "indices" in plan.inputs else Adaptive(1) for axis in plan.axes
            )
            whole = (*shape[:start], *(axis.out for axis in plan.axes))
            is_own = observation.values.shape == plan.output_shape
            observation = observation._replace(values=observation.values.reshape(whole)) if is_own else observation
        self._meant = LayerVariant(windows, shape, start, plan.reduction, plan.divisor, plan.norm)
        self._x, self._output = job.arrays[0].reshape(shape), job.arrays[1].reshape(self._meant.output_shape)
        self._observation = observation
        self._shape = plan.output_shape
        self._indexing = Indexing() if observation.indices is None else _own_indexing(signature)
        tolerance = Tolerance.of(signature.operator, plan.dtype, observation.rtol, observation.atol)
        keeps_axes = review.operator.keeps_pooled_axes()
        self._search = Search(self._meant, self._x, self._output, observation.values, tolerance, keeps_axes)
        self._index_trials = 0
        self._tried: Counter[tuple[str, ...]] = Counter()  # candidates, by their kinds
        self.result = Comparison(match=False, errors=None, where=None, causes=[])
        self._steps, self._seconds_left = self._run(), most_seconds

    @ignoring_float_errors()
    def advance(self) -> bool:
        """Works for a moment. When its time is used up, the causes are those found so far."""
        began = time.perf_counter()
        for _ in self._steps:
            if (spent := time.perf_counter() - began) > _SLICE_SECONDS:
                self._seconds_left -= spent
                return self._seconds_left > 0
        return False

    def _run(self) -> Iterator[None]:
        result, search = self.result, self._search
        if search.fits(self._meant) is None:
            given = dims_text(self._observation.values.shape)
            result.where = f"the shape is {given}, but the layer gives {dims_text(self._shape)}"
        elif self._measure():
            return
        fitting: dict[str, str] = {}
        for candidates in (search.single, search.double):
            for candidate in candidates():
                yield
                variant = candidate[-1].variant
                self._tried[_kinds(candidate)] += 1
                if len(candidate) == 1 and not variant.written and search.fits(self._meant) is None:
                    fitting.setdefault(dims_text(variant.output_shape), candidate[0].message)
                if self._is_new(candidate) and search.judge(variant) is TrialOutcome.REPRODUCES:
                    result.causes += self._least_causes(candidate)
                if len(result.causes) >= _MOST_CAUSES:
                    return
            if result.causes:
                return
        if self._observation.values.ndim == 1 and result.errors is None:
            shapes = [f"{shape} (if {message})" for shape, message in list(fitting.items())[:2]]
            result.where = (
                f"{result.where}; its cells would fit {listed(shapes or ['no shape that a usual mistake gives'])}"
            )

    def _measure(self) -> bool:
        """For outputs of one shape. Returns whether there is nothing left to search for."""
        result = self.result
        meant = self._meant
        wrong = wrong_values = self._search.differing(meant, self._observation.values.reshape(meant.output_shape))
        values_agree = not wrong.any()
        if (given := self._observation.indices) is not None and wrong.size:
            wrong = wrong | indices.wrong_indices(meant, self._x, given.reshape(wrong.shape), self._indexing)
        index_cells = int(np.count_nonzero(wrong) - np.count_nonzero(wrong_values))
        result.errors = places.errors(self._observation.values, self._output, wrong_values, index_cells)
        result.match = not result.errors.cells
        if not result.match:
            result.where, result.picture = places.describe(wrong, range(meant.start, meant.stop))
            result.causes = self._causes(()) if values_agree else []
        return values_agree

    def _is_new(self, candidate: Candidate) -> bool:
        """Of each set of kinds, the first cause is enough, unless it is the arithmetic that differs."""
        kinds = list(_kinds(candidate))
        return kinds in (["divisor"], ["reduction"]) or all(
            cause.kinds[: len(kinds)] != kinds for cause in self.result.causes
        )

    def _least_causes(self, candidate: Candidate) -> list[FoundCause]:
        """Return the causes that a candidate with the right values gives, less any part that is not needed."""
        for part in self._parts(candidate):
            outcome = self._search.judge(part.variant, _MOST_CONFIRMED_WITH_PARTS)
            if outcome is TrialOutcome.UNTRIED:
                return []  # this part may be enough, and the pair would then blame a change that was never made
            if outcome is TrialOutcome.DIFFERS:
                continue
            if self._may_be_luck((part,)) or not self._is_new((part,)):
                return []
            if causes := self._causes((part,)):
                return causes
        if self._may_be_luck(candidate):
            return []
        return self._causes(candidate)

    def _parts(self, candidate: Candidate) -> list[Change]:
        """Return each change of a pair that, made alone, also gives the observed shape."""
        if len(candidate) != 2:
            return []
        first, second = candidate
        parts = (first, without_first(self._meant, first, second))
        return [part for part in parts if part and self._search.fits(part.variant) is not None]

    def _may_be_luck(self, candidate: Candidate) -> bool:
        """A single change competes with those of its kind. A pair is a last resort, after all that was tried."""
        tried = self._tried.total()
        if len(candidate) == 1:
            tried = max(self._tried[_kinds(candidate)], 1)
        return self._search.may_be_luck(candidate[-1].variant, tried)

    def _causes(self, candidate: Candidate) -> list[FoundCause]:
        """Return the causes that also give the observed indices, for a candidate that gives the values."""
        if self._observation.indices is None:
            return [self._cause(candidate)]
        variant = candidate[-1].variant if candidate else self._meant
        observed = self._search.in_own_shape(variant, self._observation.indices)
        if observed is None or variant.reduction is not Reduction.MAX or self._index_trials >= MOST_CONFIRMED:
            return []
        self._index_trials += 1
        arranged = indices.channels_first(variant, self._x, observed)
        # With no candidate, the indices are already known to be wrong.
        if candidate and not indices.wrong_indices(*arranged, self._indexing).any():
            return [self._cause(candidate)]
        messages = indices.explanations(*arranged, self._indexing)[:2]
        return [self._cause((*candidate, Change("indices", message, variant))) for message in messages]

    def _cause(self, candidate: Candidate) -> FoundCause:
        befores = [self._meant, *(change.variant for change in candidate)]
        advice = [
            fixes.fix(change.kind, self._model, self._meant, before, change.variant, self._x.dtype.name)
            for change, before in zip(candidate, befores, strict=False)
        ]
        params = {name: value for fix in advice for name, value in fix.params.items()}
        messages = [change.message for change in candidate]
        # Beside another mistake, the values no longer agree.
        message = (
            messages[0]
            if len(messages) == 1
            else ", and ".join(messages).replace("the values agree, but are", "the output is")
        )
        return FoundCause(
            kinds=list(_kinds(candidate)),
            message=message,
            fix="; ".join(dict.fromkeys(fix.text for fix in advice)),
            fix_operator=self._operator if params else None,
            fix_params=params,
        )
