"""Split a line that is too large for one step into a chain of smaller ones.

Kernel `k1` and stride `s1`, then `k2` and `s2`, is kernel `k1 + (k2 - 1) * s1` and stride `s1 * s2`. Maxima may
overlap on the way, but an average must weigh its cells alike, so its first windows tile, or its second only pick.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from poolserve.kernels.plan import Axis, Divisor
from poolserve.schemas.operator.geometry import Rounding, Sliding, cells, empty_window
from poolserve.schemas.translation.lines import Line

MOST_STEPS = 32
MOST_TRIES = 200
THOROUGH_TRIES = 3  # each can take a hundred times as long as a plain one


def split(line: Line, largest: Sliding, averaging: bool, fits: Callable[[Line, bool], bool]) -> list[Line] | None:
    """Legal steps that together pool this axis. The search is depth first, and gives up after MOST_TRIES."""
    tries = 0

    def search(wanted: Line, steps: int) -> list[Line] | None:
        nonlocal tries
        if fits(wanted, tries < THOROUGH_TRIES):
            return [wanted]
        for first, rest in _halves(wanted, largest, averaging) if steps > 1 else ():
            if (tries := tries + 1) > MOST_TRIES:
                break
            if fits(first, False) and (chain := search(rest, steps - 1)):
                return [first, *chain]
        return None

    return search(line, MOST_STEPS)


def _halves(line: Line, largest: Sliding, averaging: bool) -> Iterator[tuple[Line, Line]]:
    axis = line.axis
    if axis.adaptive or axis.dilation > 1 or empty_window(axis) is not None:
        return
    most = min(axis.kernel, largest.kernel)
    for stride in range(min(largest.stride, axis.size), 0, -1):
        if axis.stride % stride and axis.out > 1:
            continue
        tiling = [stride] * (axis.kernel % stride == 0)
        overlapping = (
            [] if averaging or (tiling and axis.kernel <= axis.stride) else [most - (most - axis.kernel) % stride]
        )
        for kernel in dict.fromkeys([*overlapping, *tiling, axis.kernel]):
            if kernel <= most and (kernel == axis.kernel or kernel >= stride):
                for first, rest in _stages(axis, kernel, stride):
                    pair = _weighed(line, first, rest) if averaging else (Line(line.name, first), Line(line.name, rest))
                    if pair:
                        yield pair


def _stages(axis: Axis, kernel: int, stride: int) -> Iterator[tuple[Axis, Axis]]:
    """A first axis with this kernel and stride, and the second that completes it."""
    rest_kernel, rest_stride = (axis.kernel - kernel) // stride + 1, max(axis.stride // stride, 1)
    if (rest_kernel, rest_stride) == (axis.kernel, axis.stride) or (stride == 1 and kernel == axis.kernel):
        return
    share = axis.pad_before * (kernel - 1) // max(axis.kernel - 1, 1)
    pads = [share + (axis.pad_before - share) % stride, axis.pad_before % stride]
    for pad in dict.fromkeys(pad for pad in pads if pad < kernel and pad <= axis.pad_before):
        for rounding in (Rounding.FLOOR, Rounding.CEIL):
            first = Sliding(kernel, stride, 1, pad, pad, rounding).lower(axis.size)
            rest = Axis(first.out, axis.out, rest_kernel, rest_stride, 1, (axis.pad_before - pad) // stride)
            complete = first.out > 0 and empty_window(first) is None and empty_window(rest) is None
            if complete and cells(first, first.out - 1).stop >= cells(axis, axis.out - 1).stop:
                yield first, rest


def _weighed(line: Line, first: Axis, rest: Axis) -> tuple[Line, Line] | None:
    """Share an average's weights between two stages, if that can be done."""
    axis = line.axis
    if rest.kernel == 1:
        return replace(line, axis=replace(first, pad_after=axis.pad_after)), Line(line.name, rest)
    tiles = Line(line.name, first, None, first.kernel)
    if len(weights := {line.weight(window) for window in line.landmarks}) == 1:
        return tiles, Line(line.name, rest, None, Fraction(weights.pop(), first.kernel))
    # Clipped windows weigh less. That carries over if they are clipped between tiles.
    end = axis.size + first.pad_before + (axis.pad_after if line.divisor is Divisor.PADDED else 0)
    after, uneven = divmod(end - rest.size * first.kernel, first.kernel)
    if uneven or after < 0 or (line.divisor is Divisor.REAL and first.pad_before):
        return None
    return tiles, replace(line, axis=replace(rest, pad_after=after))
