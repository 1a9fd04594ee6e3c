"""Find one call that does some pooling. Each guess is reviewed as a user's call would be, and its windows compared."""

import itertools
from collections.abc import Iterator
from fractions import Fraction

from poolserve.core.layers.canonical import division_of
from poolserve.kernels.plan import Plan
from poolserve.porting.translation.lowering.guesses import guess_params, weight_ratio
from poolserve.porting.translation.lowering.layouts import Layout, layouts, wrap_in_layout
from poolserve.porting.translation.lowering.toolkit import Lowering, Toolkit
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec, TensorAxes, probe_shapes
from poolserve.schemas.operator.geometry import empty_window
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review


def single_call(toolkit: Toolkit, spec: PoolingSpec, wanted_factor: Fraction = Fraction(1)) -> Lowering | None:
    """Pool with one call, and move axes around it if need be.

    Torch's kernel of 3 with stride 1 and a pad of 1 becomes TensorFlow's SAME, between two transposes.

    The caller will multiply the result by `wanted_factor`. A call that leaves no scaling to do is preferred, but is not
    worth another layout than that of the first call with the right windows.
    """
    first = None
    for lowering in _matching_calls(toolkit, spec, wanted_factor):
        if lowering.factor * wanted_factor == 1:
            return lowering
        if first is None:
            first = lowering
        elif lowering.calls[0].x.shape != first.calls[0].x.shape:
            break
    return first


def check_at_probe_sizes(operator: type[Operator], params: Json, axes: TensorAxes, dtype: str) -> Iterator[Review]:
    """Review a call at the given shape, and then at the others at which it must be legal."""
    given_shape, *other_shapes = probe_shapes(axes)
    yield Review(operator, params, given_shape, dtype, advice=True)
    for *leading, width in other_shapes:
        if operator.widest:
            width = min(width, operator.widest)  # a caveat tells of this limit
        yield Review(operator, params, (*leading, width), dtype, advice=True)


def _matching_calls(toolkit: Toolkit, spec: PoolingSpec, wanted_factor: Fraction) -> Iterator[Lowering]:
    for operator in _candidates(toolkit, spec):
        for layout in layouts(spec.axes, operator):
            if spec.indexing and not layout.keeps_planes:
                continue
            for params in guess_params(operator, spec, layout, wanted_factor):
                if lowering := _try_call(operator, params, toolkit, spec, layout):
                    yield lowering


def _candidates(toolkit: Toolkit, spec: PoolingSpec) -> list[type[Operator]]:
    """Return the operators to try: adaptive ones first for adaptive windows, and last for sliding ones."""
    operators = toolkit.operators_for(spec)
    if spec.indexing:
        operators = [operator for operator in operators if "return_indices" in operator.parameters()]
    adaptive = [operator for operator in operators if operator.can_be_adaptive()]
    sliding = [operator for operator in operators if not operator.can_be_adaptive()]
    if spec.is_adaptive:
        return adaptive + sliding
    return sliding + adaptive


def _try_call(
    operator: type[Operator], params: Json, toolkit: Toolkit, spec: PoolingSpec, layout: Layout
) -> Lowering | None:
    """Return the call in its layout, if it has the wanted windows and runs at every probe size."""
    if toolkit.target.is_too_new(operator, params, toolkit.dtype):
        return None
    reviews = check_at_probe_sizes(operator, params, layout.axes, toolkit.dtype)
    call = next(reviews)
    if not call.runs:
        return None
    if toolkit.must_export and call.operator.export_obstacle(call.x):
        return None
    plan = call.plan()
    if plan.norm and plan.norm.power != spec.power:
        return None
    factor = _factor_left(call.x, plan, layout.pooled)
    if factor is None:
        return None
    for review in itertools.chain([call], reviews):
        if not review.runs or not _fills_empty_windows(review, spec.fill):
            return None
    return wrap_in_layout(call, params, layout, factor)


def _factor_left(x: Input, plan: Plan, wanted_axes: list[PooledAxis]) -> Fraction | None:
    """Return what turns a call's result into the wanted one, or None if no constant does."""
    if len(x.windows) != len(wanted_axes):
        return None
    division = division_of(x, plan)
    factor = 1 / division.factor
    for wanted, window in zip(wanted_axes, x.windows, strict=True):
        actual = PooledAxis(window, wanted.sizes, division.divisor)
        if actual.canonical != wanted.canonical or actual.lowered.out != wanted.lowered.out:
            return None
        ratio = weight_ratio(actual, wanted)
        if ratio is None:
            return None
        factor *= ratio
    return factor


def _fills_empty_windows(call: Review, fill: float) -> bool:
    """Return whether each window with no cell is known to give `fill`. That is where real builds differ most."""
    if all(empty_window(axis) is None for axis in call.x.axes):
        return True
    return call.operator.empty_value(call.x) == fill
