"""`poolserve.translate` and `poolserve.compare`, which run in this process. The clients have the same calls."""

from typing import Any

from poolserve.core import questions
from poolserve.core.call import Call
from poolserve.core.functions import shared_device
from poolserve.core.job import Job
from poolserve.kernels import forking
from poolserve.porting.comparison.observation import Observation
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.messages.translation import Translation


def compare(
    operator: Any,
    x: Any,
    observed: Any,
    observed_indices: Any = None,
    *,
    indices: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    cast: Any = None,
    strict: bool = True,
    **params: Any,
) -> Comparison:
    """Whether `observed` is the layer's output for `x` and, if not, which change of convention gives it."""
    with forking.postponed():
        from poolserve.porting.comparison.comparer import Comparer  # this loads Numba

    call = Call.from_python(operator, params, x, cast, strict, indices=indices)
    observation = Observation.from_python(call, observed, observed_indices, rtol, atol)
    shared_device("cpu").run_blocking(job := Job(call), None, None)
    comparer = Comparer(call.signature, job, observation)
    while comparer.advance():
        pass
    return comparer.result


def translate(
    source: Any, target: str, shape: Any, dtype: Any = None, *, strict: bool = True, **params: Any
) -> Translation:
    """Steps and code that give the result of `source` in `target`, which is a framework or an operator."""
    with forking.postponed():
        from poolserve.porting import translation  # slow to import

    return translation.translate(questions.translate_request(source, target, shape, dtype, strict, params))
