"""Run one comparison in short slices, so that a server can stop it or do other work in between."""

import math
import time
from collections.abc import Iterator

import numpy as np

from poolserve.core.call import Signature
from poolserve.core.job import Job
from poolserve.core.sizes import dims_text
from poolserve.kernels.dtypes import ignoring_float_errors
from poolserve.porting.comparison import places
from poolserve.porting.comparison.case import Case
from poolserve.porting.comparison.causes.indices import wrong_indices
from poolserve.porting.comparison.errors import measure_errors
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.search.diagnosis import Diagnosis
from poolserve.porting.comparison.search.trials import Trials
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.operator.rules import listed

_SLICE_SECONDS = 0.02
_MOST_SUGGESTED_SHAPES = 2


class Comparer:
    """Compares the output of a job that has run. Call `advance` until it returns False; `result` is then the answer."""

    def __init__(
        self, signature: Signature, job: Job, observation: Observation, most_seconds: float = math.inf
    ) -> None:
        self._case = Case.of(signature, job, observation)
        self._trials = Trials(self._case)
        self._diagnosis = Diagnosis(self._case, self._trials)
        self._steps = self._run()
        self._seconds_left = most_seconds
        self.result = Comparison(match=False, errors=None, where=None, causes=[])

    @ignoring_float_errors()
    def advance(self) -> bool:
        """Work for a moment, and return whether to go on. If time runs out, the causes are those found so far."""
        began = time.perf_counter()
        for _ in self._steps:
            spent = time.perf_counter() - began
            if spent > _SLICE_SECONDS:
                self._seconds_left -= spent
                self.result.timed_out = self._seconds_left <= 0
                return not self.result.timed_out
        return False

    def _run(self) -> Iterator[None]:
        """Fill in the result, and yield wherever the work may pause."""
        case = self._case
        if case.shapes_agree:
            values_agree = self._measure()
            if values_agree:
                if not self.result.match:
                    self.result.causes = self._diagnosis.causes_of_indices()
                return
        else:
            expected_shape = dims_text(case.signature.plan.output_shape)
            self.result.where = f"the shape is {dims_text(case.observed.shape)}, but the layer gives {expected_shape}"

        self.result.causes = self._diagnosis.causes  # the very list that the search adds to, in case it is cut short
        yield from self._diagnosis.search()

        is_dump_of_other_length = case.observed.ndim == 1 and not case.shapes_agree
        if is_dump_of_other_length and not self.result.causes:
            self.result.where = f"{self.result.where}; its cells would fit {self._suggested_shapes()}"

    def _measure(self) -> bool:
        """Record how far and where outputs of one shape differ. Return whether all values agree, indices aside."""
        case = self._case
        meant = case.meant
        wrong_values = self._trials.wrong_cells(meant, case.observed.reshape(meant.output_shape))
        wrong = wrong_values
        if case.observed_indices is not None and wrong.size:
            wrong = wrong | wrong_indices(meant, case.x, case.observed_indices.reshape(wrong.shape), case.indexing)
        wrong_value_count = int(np.count_nonzero(wrong_values))
        index_cells = int(np.count_nonzero(wrong)) - wrong_value_count

        self.result.errors = measure_errors(case.observed, case.expected, wrong_values, index_cells)
        self.result.match = self.result.errors.cells == 0
        if not self.result.match:
            pooled_dims = range(meant.first_pooled, meant.after_pooled)
            self.result.where, self.result.picture = places.describe(wrong, pooled_dims)
        return wrong_value_count == 0

    def _suggested_shapes(self) -> str:
        shapes = [f"{dims_text(shape)} (if {message})" for shape, message in self._diagnosis.fitting_shapes.items()]
        if not shapes:
            return "no shape that a usual mistake gives"
        return listed(shapes[:_MOST_SUGGESTED_SHAPES])
