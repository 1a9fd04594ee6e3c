"""Check a call against its operator's rules, to answer a question or before computing it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from poolserve.core.answers.explanation import explain
from poolserve.core.sizes import least_size, output_shape, review_of
from poolserve.kernels.plan import Indexing, Plan, Reduction
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.messages.validation import ValidateRequest, Verdict
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note

SIZES_VARY = "poolserve.sizes-vary"  # the id of the note that says at which sizes the rules were checked


def plan_for(
    operator: str, params: Mapping[str, Any], shape: Iterable[int], dtype: DTypeLike, strict: bool = True
) -> Plan:
    """Return the plan of a call, or raise a `RuleError` with the violations that `validate` gives."""
    return Review(find_operator(operator), params, shape, dtype, strict=strict).plan()


def validate(operator: str, request: ValidateRequest, on_text: Sequence[Note] = ()) -> Verdict:
    """Return every rule that a call breaks or, if it breaks none and has an input, what it gives.

    `on_text` are the notes on how the layer was read. They come first among the verdict's.
    """
    x = request.input
    review = review_of(find_operator(operator), request.params, x, strict=request.strict)
    verdict = Verdict(
        valid=not review.violations,
        violations=review.violations,
        unchecked=review.unchecked,
        notes=[*on_text, *review.notes],
    )
    if not verdict.valid or x is None:
        return verdict

    shape = output_shape(review, x)
    verdict.output = TensorSpec(shape=shape, dtype=review.operator.output_dtype(review.x))
    if indexing := _returned_indexing(review):
        verdict.indices = TensorSpec(shape=shape, dtype=indexing.dtype.name)
    if any(varies(x.shape[dim]) for dim in review.x.dims):
        verdict.notes.append(_note_on_sizes(review))
    elif not review.uncomputed:
        verdict.resolved = explain(review.x, review.plan())
    return verdict


def _returned_indexing(review: Review) -> Indexing | None:
    """Return how the call's indices count, if it gives any. A call that poolserve cannot compute has no plan to ask."""
    if review.operator.reductions[0] is not Reduction.MAX:
        return None
    indexing: Indexing | None = review.operator.options(review.x).get("indexing")
    return indexing


def _note_on_sizes(review: Review) -> Note:
    """Say which sizes stood in for those that vary, and which are the least that work."""
    message = f"rules that depend on the sizes were checked at {_joined(review.x.sizes)} only"
    least_sizes = [least_size(window) for window in review.x.windows]
    if max(least_sizes) > 1:
        message += f"; a size under {_joined(least_sizes)} leaves no window"
    return Note(rule=SIZES_VARY, message=message)


def _joined(sizes: Iterable[int]) -> str:
    return " x ".join(map(str, sizes))
