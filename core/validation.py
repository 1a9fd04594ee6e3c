"""Check a call against its operator's rules, to answer a question or before computing it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from poolserve.core.explanation import explain
from poolserve.core.sizes import least_size, output_shape, review_of
from poolserve.kernels.plan import Plan, Reduction
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.messages.validation import ValidateRequest, Verdict
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note

SIZES_VARY = "poolserve.sizes-vary"  # the id of the note that says at which sizes the rules were checked


def plan_for(
    operator: str, params: Mapping[str, Any], shape: Iterable[int], dtype: DTypeLike, strict: bool = True
) -> Plan:
    """The plan of a call, or a `RuleError` with the violations that `validate` gives."""
    return Review(find_operator(operator), params, shape, dtype, strict=strict).plan()


def validate(operator: str, request: ValidateRequest, on_text: Sequence[Note] = ()) -> Verdict:
    """`on_text` are the notes on how the layer was read. They come first among the verdict's."""
    model, x = find_operator(operator), request.input
    found = review_of(model, request.params, x, strict=request.strict)
    verdict = Verdict(
        valid=not found.violations,
        violations=found.violations,
        unchecked=found.unchecked,
        notes=[*on_text, *found.notes],
    )
    if not verdict.valid or not x:
        return verdict
    shape = output_shape(found, x)
    verdict.output = TensorSpec(shape=shape, dtype=found.operator.output_dtype(found.x))
    if any(varies(x.shape[axis]) for axis in found.x.dims):
        verdict.notes.append(Note(rule=SIZES_VARY, message=_sizes_checked(found)))
    elif not found.uncomputed:
        verdict.resolved = explain(found.x, found.plan())
    if indexing := model.reductions[0] is Reduction.MAX and found.operator.options(found.x).get("indexing"):
        verdict.indices = TensorSpec(shape=shape, dtype=indexing.dtype.name)
    return verdict


def _sizes_checked(found: Review) -> str:
    least = [least_size(window) for window in found.x.windows]
    needs = f"; a size under {' x '.join(map(str, least))} leaves no window" * (max(least) > 1)
    return f"rules that depend on the sizes were checked at {' x '.join(map(str, found.x.sizes))} only{needs}"
