"""A plan in readable form, with enough of each axis to draw it. Its size does not grow with the input's."""

import math
from collections.abc import Sequence
from itertools import groupby

from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction
from poolserve.schemas.messages.explanation import FIRST, LAST, Resolved, ResolvedAxis, Unread, Window
from poolserve.schemas.operator.geometry import Sliding, Unpooling, ceil_div, cells, counted, taps
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import json_number

MOST_LISTED = FIRST + LAST
MOST_SCANNED = 1024


def explain(x: Input, plan: Plan) -> Resolved:
    divisor = plan.divisor if plan.reduction is Reduction.AVG else None
    return Resolved(
        reduction=plan.reduction,
        channels_last=plan.channels_last,
        divisor=divisor,
        power=json_number(plan.norm.power) if plan.norm else None,
        indices=index_convention(plan.indexing) if plan.indexing else None,
        axes=[_axis(x, index, divisor) for index in range(len(x.axes))],
    )


def index_convention(indexing: Indexing) -> str:
    scope = "over the whole tensor" if indexing.whole_tensor else "within each unpadded plane"
    return f"{indexing.dtype}, flat {scope}, {'column' if indexing.column_major else 'row'}-major"


def _ends(items: range) -> Sequence[int]:
    return items if len(items) <= MOST_LISTED else [*items[:FIRST], *items[-LAST:]]


def _axis(x: Input, index: int, divisor: Divisor | int | None) -> ResolvedAxis:
    axis, geometry = x.axes[index], x.windows[index]
    count = 0 if isinstance(geometry, Unpooling) else axis.out
    return ResolvedAxis(
        **vars(axis) | ({"kernel": axis.most_taps} if axis.adaptive else {}),
        name=x.axis_name(index),
        dim=x.dims[index],
        formula=geometry.formula(axis.size),
        overhang=max(taps(axis, count - 1)[-1] + 1 - axis.size - axis.pad_after, 0) if count else 0,
        dropped_window=geometry.dropped(axis.size) if isinstance(geometry, Sliding) else None,
        unread=_unread(axis) if isinstance(geometry, Sliding) else Unread(count=0, ranges=[], complete=True),
        windows=[_window(axis, window, divisor) for window in _ends(range(count))],
        windows_complete=count <= MOST_LISTED,
    )


def _window(axis: Axis, index: int, divisor: Divisor | int | None) -> Window:
    every = taps(axis, index)
    real = every if every.start >= 0 and every.stop <= axis.size else cells(axis, index)
    return Window(
        index=index,
        start=every.start,
        step=every.step,
        taps=len(every),
        first=real.start if real else None,
        cells=len(real),
        divisor=counted(axis, divisor, index) if isinstance(divisor, Divisor) else None,
    )


def _unread(axis: Axis) -> Unread:
    if axis.dilation > 1 and axis.kernel > 1:
        return _unread_dilated(axis)
    end = min(max(taps(axis, axis.out - 1)[-1] + 1, 0), axis.size)
    gap = max(axis.stride - axis.kernel, 0)
    # Gaps follow each window, from the first that ends on the input; `end` cuts the last of them short.
    starts = (
        range((axis.kernel - axis.pad_before + gap - 1) % axis.stride - gap + 1, end, axis.stride) if gap else range(0)
    )
    ranges = [(max(start, 0), min(start + gap, end)) for start in _ends(starts)]

    def in_gaps(position: int) -> int:
        periods, rest = divmod(position + axis.pad_before, axis.stride)
        return periods * gap + max(rest - axis.kernel, 0)

    tail = [(end, axis.size)] if end < axis.size else []
    count = in_gaps(end) - in_gaps(0) + axis.size - end
    return Unread(count=count, ranges=ranges + tail, complete=len(starts) <= MOST_LISTED)


def _unread_dilated(axis: Axis) -> Unread:
    unread = [cell for cell in range(min(axis.size, MOST_SCANNED)) if not _is_read(axis, cell)]
    runs = [[cell for _, cell in run] for _, run in groupby(enumerate(unread), lambda item: item[1] - item[0])]
    scanned_all = axis.size <= MOST_SCANNED
    return Unread(
        count=len(unread) if scanned_all else None,
        ranges=[(run[0], run[-1] + 1) for run in runs[:MOST_LISTED]],
        complete=scanned_all and len(runs) <= MOST_LISTED,
    )


def _is_read(axis: Axis, cell: int) -> bool:
    """Whether `window * stride + tap * dilation` reaches the cell for some window and tap."""
    position, common = cell + axis.pad_before, math.gcd(axis.stride, axis.dilation)
    period = axis.dilation // common
    first = max(ceil_div(position - axis.extent + 1, axis.stride), 0)
    first += (position // common * pow(axis.stride // common, -1, period) - first) % period
    return position % common == 0 and first <= min(position // axis.stride, axis.out - 1)
