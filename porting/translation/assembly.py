"""Make one attempt at a port: lower the windows, and put around them the steps for norms, indices and dtypes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Indexing, Norm, Reduction
from poolserve.porting.steps import outgrows_float16, repeats_cells, simplify_steps, starts_with_padding
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.lowering.calls import single_call
from poolserve.porting.translation.lowering.scaling import lower_and_scale
from poolserve.porting.translation.lowering.strategies import split_into_passes
from poolserve.porting.translation.lowering.toolkit import Lowering, Operators, Strategy, Toolkit
from poolserve.porting.translation.lowering.unpooling import size_formula
from poolserve.porting.translation.port import Port
from poolserve.porting.translation.spec import PoolingSpec
from poolserve.schemas.messages.steps import (
    CastStep,
    IndexNumbering,
    IndexStep,
    PadStep,
    PowerStep,
    ScaleStep,
    SqueezeStep,
    Step,
    TakeStep,
)
from poolserve.schemas.operator.declaration import Ties
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import Target


class Attempt(NamedTuple):
    strategy: Strategy
    operators: Operators
    spec: PoolingSpec
    allows_scaling: bool = True  # if not, the calls themselves must give the source's values
    must_export: bool = False


def assemble_port(layer: SourceLayer, target: Target, attempt: Attempt, dtype: str) -> Port | None:
    """Return the port that an attempt gives in a dtype, or None if it gives none that is right."""
    spec = attempt.spec
    if spec.reduction is Reduction.LP and not _suits_norm(attempt, layer):
        return None
    if spec.reduction is Reduction.MAX:
        spec = replace(spec, fill=_maximum_fill(layer, dtype), repeats_cells=not spec.can_have_empty_window)

    toolkit = Toolkit(target, attempt.operators, dtype, attempt.must_export)
    lowering = _lower(layer, attempt, toolkit, spec)
    if lowering and _multiplies_gradient(lowering):
        spec = replace(spec, repeats_cells=False)
        lowering = _lower(layer, attempt, toolkit, spec)
    if not lowering:
        return None
    if spec.indexing and not is_float(dtype) and any(map(starts_with_padding, lowering.steps)):
        return None  # an integer pad could tie with a real cell, and win the index

    if spec.indexing:
        steps = _with_renumbering(lowering, spec, spec.indexing)
    elif layer.plan.norm:
        steps = _with_powers(lowering, spec, layer.plan.norm)
    else:
        steps = list(lowering.steps)
    if _is_too_narrow(dtype, steps) and target.takes_dtype("float32"):
        return None  # the same attempt in float32 is safer

    if not layer.review.operator.keeps_pooled_axes():
        steps.append(SqueezeStep(squeeze=list(spec.pooled)))
    steps = simplify_steps(_with_casts(steps, layer, dtype))
    return Port(layer, target, steps, lowering.calls, spec, dtype)


def _lower(layer: SourceLayer, attempt: Attempt, toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    factor = layer.division.factor
    strategy = attempt.strategy
    if strategy is single_call:
        strategy = partial(single_call, wanted_factor=factor)
    if attempt.allows_scaling:
        return lower_and_scale(strategy, toolkit, spec, factor)
    lowering = strategy(toolkit, spec)
    if not lowering or lowering.factor * factor != 1:
        return None
    if spec.reduction is Reduction.LP and drops_signs(layer, lowering.calls):
        return None
    return lowering


def _maximum_fill(layer: SourceLayer, dtype: str) -> int | float:
    """Return what pads a maximum. The source's lowest value is kept where it can be a window's result."""
    if is_float(dtype) and not layer.has_empty_window:
        return -math.inf
    return layer.empty_maximum


def _multiplies_gradient(lowering: Lowering) -> bool:
    """Return whether a cell would get its window's gradient once for each copy of it."""
    if not any(map(repeats_cells, lowering.steps)):
        return False
    return any(call.operator.ties(call.x) is Ties.EACH for call in lowering.calls)


def _is_too_narrow(dtype: str, steps: list[Step]) -> bool:
    """Return whether the steps need more range than float16 has, or more digits than bfloat16 has.

    In bfloat16, the exponent 1/3 becomes 0.334, so the cube root of 1e18 comes out 3% too large.
    """
    if dtype == "float16":
        return any(map(outgrows_float16, steps))
    if dtype == "bfloat16":
        return any(isinstance(step, PowerStep) and step.power != (1, 1) for step in steps)
    return False


def _with_casts(steps: list[Step], layer: SourceLayer, dtype: str) -> list[Step]:
    """Return the steps between a cast to the dtype in which they work, and one back to the source's."""
    with_casts: list[Step] = []
    current_dtype = layer.dtype
    if layer.plan.through_float16:
        current_dtype = "float16"
        with_casts.append(CastStep(cast=current_dtype))
    if dtype != current_dtype:
        with_casts.append(CastStep(cast=dtype))
    with_casts += steps
    if dtype != layer.dtype:
        with_casts.append(CastStep(cast=layer.dtype))
    return with_casts


def _suits_norm(attempt: Attempt, layer: SourceLayer) -> bool:
    """Return whether a strategy keeps a norm as it is.

    Padding with zeros does so only for a positive, finite power. A norm of partial norms also needs absolute values.
    """
    if attempt.strategy is single_call:
        return True
    if not 0 < attempt.spec.power < math.inf:
        return False
    return attempt.strategy is not split_into_passes or _ignores_signs(layer.review)


def _ignores_signs(call: Review) -> bool:
    norm = call.plan().norm
    return norm is not None and (norm.absolute or norm.power % 2 == 0)


def drops_signs(layer: SourceLayer, calls: Sequence[Review]) -> bool:
    """Return whether a call takes the norm of absolute values, where the source does not."""
    return not _ignores_signs(layer.review) and any(map(_ignores_signs, calls))


def _with_powers(lowering: Lowering, spec: PoolingSpec, norm: Norm) -> list[Step]:
    """Return the steps for a norm, around those that pool. A 3-norm from sums is: cube, sum, take the cube root."""
    needs_absolute = norm.absolute and norm.power % 2 != 0
    take_absolute = PowerStep(power=(1, 1), absolute=True)
    if spec.reduction is Reduction.LP:  # the calls take the norm themselves
        if needs_absolute and not _ignores_signs(lowering.calls[0]):
            return [take_absolute, *lowering.steps]
        return list(lowering.steps)
    if norm.power == math.inf:
        return [take_absolute, *lowering.steps]
    if norm.power == -math.inf:
        negate = ScaleStep(scale=(-1, 1))
        return [take_absolute, negate, *lowering.steps, negate]
    # A norm has no gradient where it is 0. A root or an absolute value sees to that, but a plain sum does not.
    is_plain_sum = norm.power == 1 and not needs_absolute
    power = PowerStep(power=(norm.power, 1), absolute=needs_absolute)
    root = PowerStep(power=(1, norm.power), flat_at_zero=is_plain_sum)
    return [power, *lowering.steps, root]


def _with_renumbering(lowering: Lowering, spec: PoolingSpec, indexing: Indexing) -> list[Step]:
    """Return the steps, with one that converts indices between the source's numbering and the target's if needed.

    In the second plane of 4x4 cells, torch's index 5 is ONNX's 21.
    """
    dims = list(spec.pooled)
    target_indexing = lowering.calls[0].plan().indexing if lowering.calls else None
    source = _numbering(indexing, len(dims))
    target = _numbering(target_indexing or Indexing(), len(dims))
    steps = list(lowering.steps)
    if spec.reduction is Reduction.UNPOOL:
        if source != target:
            sizes = [size_formula(axis) for axis in spec.pooled.values()]
            steps.insert(0, IndexStep(indices=target, given=source, pooled_axes=dims, unpooled=sizes))
        return steps
    moves_cells = any(isinstance(step, PadStep | TakeStep) for step in steps)
    if moves_cells or source != target:
        steps.append(IndexStep(indices=source, given=target, pooled_axes=dims))
    return steps


def _numbering(indexing: Indexing, rank: int) -> IndexNumbering:
    over: Literal["plane", "tensor"] = "tensor" if indexing.whole_tensor else "plane"
    if indexing.column_major and rank > 1:
        return IndexNumbering(over=over, order="column-major", dtype=indexing.dtype.name)
    return IndexNumbering(over=over, order="row-major", dtype=indexing.dtype.name)
