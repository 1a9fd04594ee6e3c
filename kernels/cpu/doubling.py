"""Pools along a padded row in a few passes, each of which makes the windows four times as long."""

from typing import Any

from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.linking import inlined

MOST_DIRECT_TAPS = 5


def loads(kernel: int) -> float:
    """Per vector, counting stores too."""
    return kernel + 1.0 if kernel <= MOST_DIRECT_TAPS else 6 + loads(kernel // 4)


@inlined
def slide(scratch: Any, row: int, table: int, result: int, cells: int, kernel: int, shift: int) -> None:
    """Cell `i` of `result` becomes the `kernel` cells, `shift` apart, from cell `i` of `row`.

    `table` holds windows of 1, 4, 16 ... taps in turn, and `result` the window of what `kernel` leaves over
    from a multiple of that. No cell is taken twice, so it serves sums as it does maxima.
    """
    has_rest = False
    while kernel > MOST_DIRECT_TAPS:
        digit, cell = kernel & 3, 0
        while cell < cells + (kernel - digit) * shift:
            at = row + cell
            one = v.load(scratch, at)
            two = v.combine(one, v.load(scratch, at + shift))
            three = v.combine(two, v.load(scratch, at + 2 * shift))
            v.store(scratch, table + cell, v.combine(three, v.load(scratch, at + 3 * shift)))
            if digit:
                rest = one if digit == 1 else two if digit == 2 else three
                if has_rest:
                    rest = v.combine(rest, v.load(scratch, result + cell + digit * shift))
                v.store(scratch, result + cell, rest)
            cell += v.width()
        row, has_rest, kernel, shift = table, has_rest or digit > 0, kernel >> 2, shift * 4
    cell = 0
    while cell < cells:
        total = v.load(scratch, result + cell + kernel * shift) if has_rest else v.identity()
        for tap in range(MOST_DIRECT_TAPS):
            if tap < kernel:
                total = v.combine(total, v.load(scratch, row + cell + tap * shift))
        v.store(scratch, result + cell, total)
        cell += v.width()
