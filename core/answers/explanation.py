"""A plan in readable form, with enough of each axis to draw it. Its size does not grow with the input's."""

import math
from collections.abc import Sequence

from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction
from poolserve.schemas.messages.explanation import (
    SHOWN_FIRST,
    SHOWN_LAST,
    Resolved,
    ResolvedAxis,
    Unread,
    Window,
)
from poolserve.schemas.operator.geometry import Sliding, Unpooling, ceil_div, cells, counted, taps
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import json_number

_MOST_SHOWN = SHOWN_FIRST + SHOWN_LAST
_MOST_SCANNED = 1024  # cells of a dilated axis


def explain(x: Input, plan: Plan) -> Resolved:
    """Describe what a valid call computes, axis by axis."""
    divisor = plan.divisor if plan.reduction is Reduction.AVG else None
    return Resolved(
        reduction=plan.reduction,
        channels_last=plan.channels_last,
        divisor=divisor,
        power=json_number(plan.norm.power) if plan.norm else None,
        indices=index_convention(plan.indexing) if plan.indexing else None,
        axes=[_explain_axis(x, index, divisor) for index in range(len(x.axes))],
    )


def index_convention(indexing: Indexing) -> str:
    """Say how indices count, such as "int64, flat within each unpadded plane, row-major"."""
    scope = "over the whole tensor" if indexing.whole_tensor else "within each unpadded plane"
    order = "column-major" if indexing.column_major else "row-major"
    return f"{indexing.dtype}, flat {scope}, {order}"


def _shown(items: range) -> Sequence[int]:
    """Return all items, or only those at the two ends if there are too many."""
    if len(items) <= _MOST_SHOWN:
        return items
    return [*items[:SHOWN_FIRST], *items[-SHOWN_LAST:]]


def _explain_axis(x: Input, index: int, divisor: Divisor | int | None) -> ResolvedAxis:
    axis = x.axes[index]
    geometry = x.windows[index]
    window_count = 0 if isinstance(geometry, Unpooling) else axis.out
    if isinstance(geometry, Sliding):
        overhang = axis.overhang if window_count else 0
        dropped_window = geometry.dropped(axis.size)
        unread = _unread(axis)
    else:
        overhang = 0
        dropped_window = None
        unread = Unread(count=0, ranges=[], complete=True)
    return ResolvedAxis(
        name=x.axis_name(index),
        dim=x.dims[index],
        size=axis.size,
        out=axis.out,
        kernel=axis.most_taps if axis.adaptive else axis.kernel,
        stride=axis.stride,
        dilation=axis.dilation,
        pad_before=axis.pad_before,
        pad_after=axis.pad_after,
        adaptive=axis.adaptive,
        formula=geometry.formula(axis.size),
        overhang=overhang,
        dropped_window=dropped_window,
        unread=unread,
        windows=[_explain_window(axis, window, divisor) for window in _shown(range(window_count))],
        windows_complete=window_count <= _MOST_SHOWN,
    )


def _explain_window(axis: Axis, index: int, divisor: Divisor | int | None) -> Window:
    all_taps = taps(axis, index)
    real_taps = all_taps
    if all_taps.start < 0 or all_taps.stop > axis.size:
        real_taps = cells(axis, index)
    return Window(
        index=index,
        start=all_taps.start,
        step=all_taps.step,
        taps=len(all_taps),
        first=real_taps.start if real_taps else None,
        cells=len(real_taps),
        divisor=counted(axis, divisor, index) if isinstance(divisor, Divisor) else None,
    )


def _unread(axis: Axis) -> Unread:
    """Find the cells that no sliding window reads: the gaps between windows, and the tail after the last one.

    With a kernel of 2 and a stride of 5, 9 cells have the gap 2 to 4 and the tail 7 to 8.
    """
    if axis.dilation > 1 and axis.kernel > 1:
        return _unread_dilated(axis)
    tail_start = min(max(axis.size + axis.past_end, 0), axis.size)
    gap = max(axis.stride - axis.kernel, 0)
    gap_starts = range(0)
    if gap:
        # The first gap that reaches the input may start before it.
        first_gap_last_cell = (axis.kernel + gap - 1 - axis.pad_before) % axis.stride
        gap_starts = range(first_gap_last_cell - gap + 1, tail_start, axis.stride)
    ranges = [(max(start, 0), min(start + gap, tail_start)) for start in _shown(gap_starts)]
    if tail_start < axis.size:
        ranges.append((tail_start, axis.size))
    in_gaps = _gap_cells_before(axis, gap, tail_start) - _gap_cells_before(axis, gap, 0)
    return Unread(count=in_gaps + axis.size - tail_start, ranges=ranges, complete=len(gap_starts) <= _MOST_SHOWN)


def _gap_cells_before(axis: Axis, gap: int, cell: int) -> int:
    """Count the positions that lie in gaps, from the start of the padding up to a cell."""
    strides, rest = divmod(cell + axis.pad_before, axis.stride)
    return strides * gap + max(rest - axis.kernel, 0)


def _unread_dilated(axis: Axis) -> Unread:
    """Find the unread cells one by one, as dilated windows interleave. Only the start of a long axis is searched."""
    count = 0
    ranges: list[tuple[int, int]] = []
    for cell in range(min(axis.size, _MOST_SCANNED)):
        if _is_read(axis, cell):
            continue
        count += 1
        if ranges and ranges[-1][1] == cell:
            ranges[-1] = (ranges[-1][0], cell + 1)
        else:
            ranges.append((cell, cell + 1))
    scanned_all = axis.size <= _MOST_SCANNED
    return Unread(
        count=count if scanned_all else None,
        ranges=ranges[:_MOST_SHOWN],
        complete=scanned_all and len(ranges) <= _MOST_SHOWN,
    )


def _is_read(axis: Axis, cell: int) -> bool:
    """Return whether `window * stride + tap * dilation` is the cell's position for some window and tap.

    With a stride of 2 and a dilation of 3, position 7 needs window 2, 5, 8 and so on, and only window 2 starts by then.
    """
    position = cell + axis.pad_before
    common = math.gcd(axis.stride, axis.dilation)
    if position % common:
        return False
    # The windows that span the position.
    first = max(ceil_div(position - axis.extent + 1, axis.stride), 0)
    last = min(position // axis.stride, axis.out - 1)
    # Those with a tap on it solve `window * stride = position` modulo the dilation, and lie one period apart.
    period = axis.dilation // common
    solution = position // common * pow(axis.stride // common, -1, period)
    return first + (solution - first) % period <= last
