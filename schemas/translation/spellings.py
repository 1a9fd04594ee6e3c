"""The kernels, strides and pads that give a line's windows, or nearly do.

Away from the edges there is one spelling. But a stride is free when there is one window, a pad is free when
all windows start at the edge, and so on; there, the values are tried that some framework's limits could need.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import product

from poolserve.kernels.plan import MAX_PARAMETER, Axis
from poolserve.schemas.operator.geometry import SAME, Rounding, Sliding, ceil_div, cells
from poolserve.schemas.translation.lines import Line, canonical, distance, same_windows

SLACK = 5  # values tried past the least, where one is free


class Reach(Enum):
    OWN = auto()  # the line's own kernel, stride and pad
    EQUAL = auto()  # any with the same windows
    NEAR = auto()  # also those with nearly the same, nearest first


@lru_cache(maxsize=256)
def spellings(line: Line, rounding: Rounding, reach: Reach) -> list[Sliding]:
    """Those that have the line's number of windows under this rounding."""
    size, found = line.axis.size, []
    for axis in _axes(line, reach):
        if max(axis.kernel, axis.stride) > MAX_PARAMETER:
            continue
        needed = max((axis.out - 1) * axis.stride + axis.extent - axis.pad_before - size, 0)
        afters = [axis.pad_before] if rounding in SAME else [axis.pad_before, line.axis.pad_after, needed, 0]
        for after in dict.fromkeys(afters):
            window = Sliding(axis.kernel, axis.stride, axis.dilation, axis.pad_before, after, rounding)
            lowered = window.lower(size)
            if (lowered.out, lowered.pad_before) == (axis.out, axis.pad_before):
                found.append(window._replace(after=lowered.pad_after))
    return found


@lru_cache(maxsize=64)
def _axes(line: Line, reach: Reach) -> list[Axis]:
    own = [] if line.axis.adaptive else [line.axis]
    if reach is Reach.OWN or line.axis.out == 0 or not line.name:  # a line with no name only fills up the rank
        return own
    if reach is Reach.EQUAL:
        others = dict.fromkeys(map(canonical, _equal_candidates(line.axis))) if own else {}
        return own + [axis for axis in others if same_windows(line, Line("", axis))]
    near = sorted(dict.fromkeys(_near_candidates(line.axis)), key=lambda axis: distance(line, Line("", axis)))
    return _axes(line, Reach.EQUAL) + near


def _equal_candidates(axis: Axis) -> Iterator[Axis]:
    size, out, first, last = axis.size, axis.out, cells(axis, 0), cells(axis, axis.out - 1)
    if not first or not last:  # under torch's limits, only two taps on either side of the input miss it
        yield from (Axis(size, out, 2, s, size + d, 1) for s, d in product(range(1, SLACK), repeat=2))
        return
    second = cells(axis, min(1, out - 1)) or first
    strides = [axis.stride, len(first), size, size - len(first) + 1, second[0], second[-1] - first[-1]]
    strides += range(1, SLACK + 2)
    for dilation, stride in product(dict.fromkeys([axis.dilation, 1]), dict.fromkeys(strides)):
        travel = (out - 1) * stride
        least = max(travel - last[0], 0)
        pads = range(least, least + (SLACK * dilation if last[0] < dilation else 1), dilation)
        for pad in dict.fromkeys([*pads, axis.pad_before]) if stride > 0 else ():
            fewest = (first[-1] + pad) // dilation + 1
            kernels = [fewest]
            if first[-1] + dilation >= size:
                flush = (size + 2 * pad - travel - 1) // dilation + 1  # the last window ends with an equal pad
                kernels += [*range(fewest + 1, fewest + SLACK), axis.kernel, flush, flush + 1, 2 * pad]
            yield from (Axis(size, out, kernel, stride, dilation, pad) for kernel in kernels if kernel >= fewest)


def _near_candidates(axis: Axis) -> Iterator[Axis]:
    size, out = axis.size, axis.out
    strides = [max(size // out, 1), ceil_div(size, out)] if axis.adaptive else [axis.stride]
    for stride in strides:
        travel, own = (out - 1) * stride, axis.most_taps if axis.adaptive else axis.kernel
        centred = ceil_div(travel + (own - 1) * axis.dilation + 1 - size, 2)
        for pad in (axis.pad_before, axis.pad_before + 1, axis.pad_before - 1, centred, centred - 1, own // 2, 0):
            flush = (size + 2 * pad - travel - 1) // axis.dilation + 1
            for kernel in (own, own - 1, own + 1, flush):
                if kernel > 0 and pad >= 0:
                    yield canonical(Axis(size, out, kernel, stride, axis.dilation, pad))
