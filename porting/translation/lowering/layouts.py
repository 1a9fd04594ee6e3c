"""Arrange a tensor so that the axes to pool lie where an operator looks for them."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from poolserve.core.layers.canonical import IDENTITY
from poolserve.porting.translation.lowering.toolkit import Lowering
from poolserve.porting.translation.spec import WHOLE, PooledAxis, TensorAxes, UnpooledAxis
from poolserve.schemas.messages.steps import OperatorStep, ReshapeStep, SqueezeStep, Step, TransposeStep, UnsqueezeStep
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review

_UNIT_AXIS = PooledAxis(IDENTITY, (1,))  # added to reach an operator's rank
_MOST_POOLED_AXES = 3  # for an operator of no fixed rank

Slot = int | None  # one axis of an operator's input: the tensor's axis that goes there, or None for a new one of size 1


class Layout(NamedTuple):
    axes: TensorAxes  # as the operator gets them: it pools exactly those that are a `PooledAxis`
    channels_last: bool
    before: list[Step]  # the steps that arrange the input
    after: list[Step]  # those that put the output back
    keeps_planes: bool  # whether the operator's planes are the source's, so that indices count the same cells

    @property
    def pooled(self) -> list[PooledAxis]:
        return [axis for axis in self.axes if isinstance(axis, PooledAxis)]


def wrap_in_layout(call: Review, params: Json, layout: Layout, factor: Fraction = Fraction(1)) -> Lowering:
    """Return a call between the steps that arrange its input and those that put its output back."""
    step = OperatorStep(operator=call.operator.name, params=params)
    return Lowering((*layout.before, step, *layout.after), factor, (call,))


def layouts(axes: TensorAxes, operator: type[Operator]) -> Iterator[Layout]:
    """Yield the layouts that only move and add axes, and so hold at any size, and then those that reshape."""
    channel_orders = [False]
    if operator.has_channels_last:
        is_channels_last = isinstance(axes[-1], UnpooledAxis)
        channel_orders = [is_channels_last, not is_channels_last]
    for channels_last in channel_orders:
        if layout := _transposed_layout(axes, operator, channels_last):
            yield layout
    for channels_last in channel_orders:
        yield from _reshaped_layouts(axes, operator, channels_last)


def _transposed_layout(axes: TensorAxes, operator: type[Operator], channels_last: bool) -> Layout | None:
    """Return the layout that moves axes, and adds some of size 1, if the operator's rank is high enough.

    For a 2-D operator with channels first, [N, W, C] becomes [N, C, 1, W].
    """
    pooled_dims = [dim for dim, axis in enumerate(axes) if isinstance(axis, PooledAxis)]
    rank = operator.rank or max(len(pooled_dims), len(axes) - 2, min(operator.ranks) - 2)
    # If there are too many pooled axes, idle ones can pass for the batch or the channels.
    excess = max(len(pooled_dims) - rank, 0)
    set_aside = [dim for dim in pooled_dims if not _is_active(axes[dim])][:excess]
    pooled_dims = [dim for dim in pooled_dims if dim not in set_aside]
    if len(pooled_dims) > rank or len(axes) > rank + 2:
        return None

    batch, channels, spatial = _assign_slots(len(axes), pooled_dims, operator, rank)
    if channels_last:
        slots = [*batch, *spatial, channels]
        first_spatial = len(batch)
    else:
        slots = [*batch, channels, *spatial]
        first_spatial = len(batch) + 1

    arranged: list[PooledAxis | UnpooledAxis] = []
    for place, dim in enumerate(slots):
        axis = _UNIT_AXIS if dim is None else axes[dim]
        if first_spatial <= place < first_spatial + rank:
            arranged.append(_as_pooled(axis))
        else:
            arranged.append(_as_unpooled(axis))
    transpose, transpose_back = _transposes([dim for dim in slots if dim is not None])
    added = [place for place, dim in enumerate(slots) if dim is None]
    before: list[Step] = [transpose, UnsqueezeStep(unsqueeze=added)]
    after: list[Step] = [SqueezeStep(squeeze=added), transpose_back]
    return Layout(tuple(arranged), channels_last, before, after, keeps_planes=not set_aside)


class _Slots(NamedTuple):
    batch: list[Slot]  # empty if the operator is called without one
    channels: Slot
    spatial: list[Slot]


def _assign_slots(ndim: int, pooled_dims: list[int], operator: type[Operator], rank: int) -> _Slots:
    """Choose which of a tensor's axes an operator sees as its batch, as its channels, and as those to pool."""
    spare = [dim for dim in range(ndim) if dim not in pooled_dims]
    channels = None
    if len(spare) == 1 or ndim - 1 in spare:
        channels = spare.pop()
    elif spare:
        channels = spare.pop(1)

    batch: list[Slot]
    if spare:
        batch = [spare.pop(0)]
    elif operator.rank and rank + 1 in operator.ranks:
        batch = []
    else:
        batch = [None]

    spatial_dims = sorted(pooled_dims + spare)  # what is still spare gets a kernel of 1
    new_axes = [None] * (rank - len(spatial_dims))
    return _Slots(batch, channels, [*new_axes, *spatial_dims])


def _reshaped_layouts(axes: TensorAxes, operator: type[Operator], channels_last: bool) -> Iterator[Layout]:
    """Yield the layouts in which every axis that is left alone joins the batch.

    To pool only H and W of [N, 3, 4, H, W] with a 2-D operator, that becomes [N * 12, 1, H, W].
    """
    outer_dims = [dim for dim, axis in enumerate(axes) if not _is_active(axis)]
    active_dims = [dim for dim, axis in enumerate(axes) if _is_active(axis)]
    rank = operator.rank or max(len(active_dims), min(operator.ranks) - 2)
    if not 0 < len(active_dims) <= min(rank, _MOST_POOLED_AXES):
        return
    if any(axes[dim].varies for dim in outer_dims[1:] + active_dims):
        return  # a reshape can leave only one size open, and that is the batch's

    active = [_as_pooled(axes[dim]) for dim in active_dims]
    outer_sizes = [axes[dim].size for dim in outer_dims]
    output_shape = [*outer_sizes, *(axis.lowered.out for axis in active)]
    if outer_dims:
        output_shape[0] = -1
    transpose, transpose_back = _transposes(outer_dims + active_dims)

    for planes, pooled in _planes(math.prod(outer_sizes), active, rank):
        arranged: TensorAxes
        if channels_last:
            arranged = (UnpooledAxis(planes), *pooled, UnpooledAxis(1))
        else:
            arranged = (UnpooledAxis(planes), UnpooledAxis(1), *pooled)
        input_shape = [-1, *(axis.size for axis in arranged[1:])]
        before: list[Step] = [transpose, ReshapeStep(reshape=input_shape)]
        after: list[Step] = [ReshapeStep(reshape=output_shape), transpose_back]
        yield Layout(arranged, channels_last, before, after, keeps_planes=False)


def _planes(batch: int, active: list[PooledAxis], rank: int) -> Iterator[tuple[int, list[PooledAxis]]]:
    """Yield the ways to make planes of an operator's rank: how many there are, and their axes.

    Along one axis, windows that tile can each be a plane: 4 windows of 300 cells are 4 planes for a global pool.
    """
    units = [_UNIT_AXIS] * (rank - len(active))
    yield batch, units + active
    if units:
        yield batch, active + units
    if len(active) == 1:
        axis = active[0]
        kernel = axis.lowered.kernel
        windows = axis.lowered.out
        if axis.is_tiling and windows * kernel == axis.size:
            yield batch * windows, [*units, PooledAxis(WHOLE, (kernel,), axis.divisor)]


def _is_active(axis: PooledAxis | UnpooledAxis) -> bool:
    return isinstance(axis, PooledAxis) and not axis.is_idle


def _as_pooled(axis: PooledAxis | UnpooledAxis) -> PooledAxis:
    if isinstance(axis, PooledAxis):
        return axis
    return PooledAxis(IDENTITY, (axis.size,))


def _as_unpooled(axis: PooledAxis | UnpooledAxis) -> UnpooledAxis:
    if isinstance(axis, UnpooledAxis):
        return axis
    return UnpooledAxis(axis.size, axis.varies)


def _transposes(order: Sequence[int]) -> tuple[TransposeStep, TransposeStep]:
    """Return the step that puts axes in this order, and the one that undoes it."""
    inverse = [order.index(dim) for dim in range(len(order))]
    return TransposeStep(transpose=list(order)), TransposeStep(transpose=inverse)
