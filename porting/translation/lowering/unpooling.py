"""Translate between unpooling operators. They have no windows: only the output's size and the indices matter."""

from poolserve.kernels.plan import Reduction, Shape
from poolserve.porting.translation.lowering.calls import check_at_probe_sizes
from poolserve.porting.translation.lowering.guesses import spell_params
from poolserve.porting.translation.lowering.layouts import Layout, layouts, wrap_in_layout
from poolserve.porting.translation.lowering.toolkit import Lowering, Toolkit
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec, probe_shapes
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding, Unpooling, ceil_div
from poolserve.schemas.operator.model import Operator


def unpooling_call(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Unpool with one call whose output has the right shape at every probe size.

    Torch has no pad of (1, 0). A kernel of 3 with that pad gives the same sizes as a kernel of 2 with none.
    """
    for operator in toolkit.operators_for(spec):
        for layout in layouts(spec.axes, operator):
            if not layout.keeps_planes:
                continue
            if lowering := _call_in_layout(operator, layout, toolkit.dtype):
                return lowering
    return None


def size_formula(axis: PooledAxis) -> tuple[int, int]:
    """Return `a` and `b` such that unpooling makes an axis `a * size + b` long."""
    window = axis.window
    assert isinstance(window, Unpooling)
    if window.out is None:
        return window.stride, window.natural(0)
    return 0, window.out


def _call_in_layout(operator: type[Operator], layout: Layout, dtype: str) -> Lowering | None:
    output_axes = tuple(axis.after_pooling() if isinstance(axis, PooledAxis) else axis for axis in layout.axes)
    wanted_shapes = probe_shapes(output_axes)
    for guess in _guesses(layout.pooled, wanted_shapes[0]):
        params = spell_params(operator, guess)
        calls = list(check_at_probe_sizes(operator, params, layout.axes, dtype))
        if all(call.runs for call in calls) and [call.x.output_shape for call in calls] == wanted_shapes:
            return wrap_in_layout(calls[0], params, layout)
    return None


def _guesses(axes: list[PooledAxis], output_shape: Shape) -> list[WindowSpec]:
    """Return the ways to ask for the output's size, the nearest to the source's first."""
    as_given = []
    with_equal_pads = []
    for_this_size = []
    for axis in axes:
        lowered = axis.lowered
        as_given.append(Sliding(lowered.kernel, lowered.stride, before=lowered.pad_before, after=lowered.pad_after))
        with_equal_pads.append(_equally_padded(lowered.kernel - lowered.pad_before - lowered.pad_after, lowered.stride))
        for_this_size.append(_equally_padded(lowered.out - lowered.size + 1, stride=1))
    return [
        WindowSpec(Reduction.UNPOOL, as_given),
        WindowSpec(Reduction.UNPOOL, as_given, output_shape=output_shape),
        WindowSpec(Reduction.UNPOOL, with_equal_pads),
        WindowSpec(Reduction.UNPOOL, for_this_size),
    ]


def _equally_padded(kernel_less_pads: int, stride: int) -> Sliding:
    """Return the window with the least equal pads whose kernel, less those pads, is as given. That may be below 1."""
    pad = max(ceil_div(1 - kernel_less_pads, 2), 0)
    return Sliding(kernel_less_pads + 2 * pad, stride, before=pad, after=pad)
