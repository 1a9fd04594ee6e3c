"""Unpooling: zeros, with each input cell written where its index says."""

from collections.abc import Callable

import numpy as np

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.plan import Array, Plan

ZEROED_AT_ONCE = 2048  # cells; zeroing just ahead of the scatter keeps both in the cache
ALL_INSIDE = -1


@inlined
def _zero(out: Array, start: int, end: int) -> None:
    for cell in range(np.uintp(start), np.uintp(end)):
        out[cell] = 0


def scatter(x: Array, out: Array, positions: Array, groups: int, start: int, end: int) -> int:
    """Unpool groups `start` to `end`, within each of which indices count from 0.

    Return the offset of the first index that is out of range, or ALL_INSIDE.
    """
    cells, limit = x.size // groups, out.size // groups
    for group in range(start, end):
        base, zeroed = group * limit, 0
        for cell in range(group * cells, (group + 1) * cells):
            position = positions[np.uintp(cell)]
            if np.uintp(position) >= np.uintp(zeroed):
                if not 0 <= position < limit:
                    return cell
                ahead = min(position + ZEROED_AT_ONCE, limit)
                _zero(out, base + zeroed, base + ahead)
                zeroed = ahead
            out[np.uintp(base + position)] = x[np.uintp(cell)]
        _zero(out, base + zeroed, base + limit)
    return ALL_INSIDE


def gather(gradient: Array, out: Array, positions: Array, groups: int, start: int, end: int) -> int:
    """Give each cell the gradient that its index names, as torch does for equal indices too. Return as `scatter`."""
    cells, limit = out.size // groups, gradient.size // groups
    for group in range(start, end):
        for cell in range(group * cells, (group + 1) * cells):
            position = positions[np.uintp(cell)]
            if np.uintp(position) >= np.uintp(limit):
                return cell
            out[np.uintp(cell)] = gradient[np.uintp(group * limit + position)]
    return ALL_INSIDE


def loop(backward: bool) -> Callable[..., int]:
    return gather if backward else scatter


def seconds(plan: Plan) -> float:
    return 3e-6 + plan.input_size * 1e-9 + plan.output_bytes / 2e10
