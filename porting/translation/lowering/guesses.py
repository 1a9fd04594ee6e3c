"""Guess the parameters with which an operator has some windows. The guesses come in the order that reads best."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache

from poolserve.kernels.plan import Divisor, Reduction
from poolserve.porting.translation.lowering.layouts import Layout
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec, constant_weight
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json


def guess_params(
    operator: type[Operator], spec: PoolingSpec, layout: Layout, wanted_factor: Fraction
) -> Iterator[Json]:
    """Yield each set of parameters that may give the layout's windows, once. The caller checks them."""
    axes = layout.pooled
    guesses = []
    for rounding in _roundings(operator, axes):
        for divisor in _divisors(operator, spec, axes, wanted_factor):
            counted = None
            if spec.reduction is Reduction.AVG and isinstance(divisor, Divisor):
                counted = divisor
            choices = [_equal_windows(axis, rounding, counted, spec.reduction) for axis in axes]
            for windows in itertools.product(*choices):
                wanted = WindowSpec(spec.reduction, windows, layout.channels_last, divisor, spec.power, spec.indexing)
                params = spell_params(operator, wanted)
                if params not in guesses:
                    guesses.append(params)
                    yield params


def spell_params(operator: type[Operator], wanted: WindowSpec) -> Json:
    """Return the operator's parameters for some windows, in its own order and without those that are the default."""
    spelled = operator.spell(wanted)
    defaults = operator.defaults()
    params = {}
    for name in operator.parameters():
        if name not in spelled:
            continue
        is_default = name in defaults and spelled[name] == defaults[name]
        if not is_default or name in operator.always_spelled:
            params[name] = spelled[name]
    return params


def weight_ratio(actual: PooledAxis, wanted: PooledAxis) -> Fraction | None:
    """Return the constant that turns a sum over one axis's weight into a sum over the other's, if there is one."""
    if isinstance(actual.weight, int) and isinstance(wanted.weight, int):
        return Fraction(actual.weight, wanted.weight)
    if actual.weight == wanted.weight:
        return Fraction(1)
    return None


def _roundings(operator: type[Operator], axes: Sequence[PooledAxis]) -> list[Rounding | None]:
    """Return the operator's roundings with the source's own first. For explicit pads, the operator's order decides."""
    source_rounding = _source_rounding(axes)
    has_pads = any(axis.lowered.pad_before or axis.lowered.pad_after for axis in axes)
    if source_rounding is Rounding.FLOOR and has_pads:
        return sorted(operator.roundings, key=lambda rounding: rounding is None)
    return sorted(operator.roundings, key=lambda rounding: rounding is not source_rounding)


def _source_rounding(axes: Sequence[PooledAxis]) -> Rounding | None:
    """Return how the first axis that is not idle rounds, or None if it is adaptive."""
    for axis in axes:
        if not axis.is_idle:
            return axis.window.rounding if isinstance(axis.window, Sliding) else None
    return Rounding.FLOOR


def _divisors(
    operator: type[Operator], spec: PoolingSpec, axes: Sequence[PooledAxis], wanted_factor: Fraction
) -> list[Divisor | int]:
    if spec.reduction is not Reduction.AVG:
        return [Divisor.PADDED]  # it has no effect
    divisors: list[Divisor | int] = [Divisor.PADDED, Divisor.REAL]
    if "divisor_override" in operator.parameters() and spec.has_constant_weight:
        override = constant_weight(axes) / wanted_factor
        if override.denominator == 1:
            divisors.append(override.numerator)
    return divisors


@lru_cache(1024)  # a search asks the same for each operator, layout and strategy
def _equal_windows(
    axis: PooledAxis, rounding: Rounding | None, counted: Divisor | None, reduction: Reduction
) -> list[Sliding | Adaptive]:
    """Return the windows under one rounding that equal the axis's, with weights that a constant can put right.

    On 8 cells, a kernel of 3 with stride 2 and a pad of (0, 1) is the same with no pad under ceil.
    """
    candidates: Sequence[Sliding | Adaptive]
    if rounding is None:
        candidates = [Adaptive(axis.lowered.out), Adaptive(None)]
        if counted:
            counted = Divisor.REAL  # adaptive windows have no padding
    else:
        candidates = _sliding_candidates(axis, rounding)
    windows: list[Sliding | Adaptive] = []
    for window in candidates:
        candidate = PooledAxis(window, axis.sizes, counted)
        if window in windows or candidate.canonical != axis.canonical:
            continue
        if reduction is not Reduction.AVG or weight_ratio(candidate, axis) is not None:
            windows.append(window)
    return windows


def _sliding_candidates(axis: PooledAxis, rounding: Rounding) -> list[Sliding]:
    """Return the axis's windows as given and as canonical, each with its own pads and with equal ones."""
    lowered = axis.lowered
    bases = []
    if not lowered.adaptive:
        bases.append(Sliding(lowered.kernel, lowered.stride, lowered.dilation, lowered.pad_before, lowered.pad_after))
    if axis.is_whole:
        bases.append(Sliding(axis.size, stride=axis.size))
        bases.append(Sliding(axis.size, stride=1))
    if isinstance(axis.canonical, Sliding):
        bases.append(axis.canonical)
    candidates = []
    for kernel, stride, dilation, before, after, _ in bases:
        if rounding in SAME:
            candidates.append(Sliding(kernel, stride, dilation, rounding=rounding))
        else:
            candidates.append(Sliding(kernel, stride, dilation, before, after, rounding))
            candidates.append(Sliding(kernel, stride, dilation, before, before, rounding))
    return candidates
