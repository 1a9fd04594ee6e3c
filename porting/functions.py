"""`poolserve.translate` and `poolserve.compare`, which run in this process. The clients have the same calls."""

from typing import Any

from poolserve.core.answers import questions
from poolserve.core.call import Call
from poolserve.core.functions import shared_device
from poolserve.core.job import Job
from poolserve.core.typing import DTypeSpec, LayerLike, ObservedLike, ShapeLike, TensorLike
from poolserve.kernels import forking
from poolserve.porting.comparison.observation import Observation
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.messages.translation import Translation


def compare(
    operator: LayerLike,
    x: TensorLike,
    observed: ObservedLike | tuple[ObservedLike, ObservedLike],
    observed_indices: ObservedLike | None = None,
    *,
    indices: TensorLike | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    cast: DTypeSpec | None = None,
    strict: bool = True,
    **params: Any,
) -> Comparison:
    """Say whether `observed` is the layer's output for `x` and, if not, which change of convention gives it."""
    with forking.postponed():
        from poolserve.porting.comparison.comparer import Comparer  # this loads Numba

    call = Call.from_python(operator, params, x, cast, strict, indices=indices)
    observation = Observation.from_python(call, observed, observed_indices, rtol, atol)
    job = Job(call)
    shared_device("cpu").run_blocking(job, threads=None, progress=None)
    comparer = Comparer(call.signature, job, observation)
    while comparer.advance():
        pass
    return comparer.result


def translate(
    source: LayerLike,
    target: str,
    shape: ShapeLike,
    dtype: DTypeSpec | None = None,
    *,
    strict: bool = True,
    **params: Any,
) -> Translation:
    """Return steps and code that give the result of `source` in `target`, which is a framework or an operator."""
    with forking.postponed():
        from poolserve.porting import translation  # slow to import

    question = questions.translate_question(source, target, shape, dtype, strict, params)
    answer = translation.translate(question.request)
    answer.notes = question.notes + answer.notes
    return answer
