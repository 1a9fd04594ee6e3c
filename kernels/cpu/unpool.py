"""Unpooling: zeros, with each input cell written where its index says."""

import numpy as np

from poolserve.kernels.cpu import compiler
from poolserve.kernels.cpu.linking import inlined
from poolserve.kernels.plan import Array, Plan, PositionError

ZEROED_AT_ONCE = 2048  # cells; zeroing just ahead of the scatter keeps both in the cache
ALL_INSIDE = -1


@inlined
def _zero(out: Array, start: int, end: int) -> None:
    for cell in range(np.uintp(start), np.uintp(end)):
        out[cell] = 0


def kernel(x: Array, out: Array, positions: Array, groups: int, start: int, end: int) -> int:
    """Indices count within a group. Returns the offset of the first that is out of range, if there is one."""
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


class Unpooling:
    """The counterpart of `Program` for a plan that unpools."""

    def __init__(self, plan: Plan) -> None:
        self.groups = 1 if plan.indexing and plan.indexing.whole_tensor else plan.outer
        self.most_parts, self.scratch_bytes = self.groups, 0
        bits = np.empty(0, f"u{plan.dtype.itemsize}")
        self.variants, self._example = [f"unpool-{bits.dtype}"], (bits, bits, np.empty(0, np.int64), 1, 0, 1)
        self.seconds = 3e-6 + plan.input_size * 1e-9 + plan.output_bytes / 2e10

    def prepare(self) -> compiler.Entry:
        return compiler.entry_point(self.variants[0], kernel, self._example)

    def fill(self, x: Array, output: Array, indices: Array | None, part: int, parts: int) -> None:
        """The arrays are flat."""
        if indices is None or indices.dtype != np.int64 or indices.size != x.size:
            raise ValueError("unpooling needs one int64 index for each input cell")
        start, end = self.groups * part // parts, self.groups * (part + 1) // parts
        if (outside := self.prepare()(x, output, indices, self.groups, start, end)) != ALL_INSIDE:
            raise PositionError(int(indices[outside]), output.size // self.groups)
