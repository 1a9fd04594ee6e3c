"""Pools along a padded row in a few passes, each of which joins short windows into longer ones."""

import functools
from typing import Any

import numpy as np

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.kernel import unrolling
from poolserve.kernels.plan import Array

MOST_TERMS = 6
PASS_CYCLES = 1.5  # per vector, besides one for each term

# A pass joins windows of the last pass's length, and then single cells, that start at these taps.
Pass = tuple[list[int], list[int]]


def cycles(passes: list[Pass]) -> float:
    return sum(PASS_CYCLES + len(windows) + len(cells) for windows, cells in passes)


@functools.lru_cache(maxsize=4096)
def passes_for(kernel: int, may_overlap: bool) -> list[Pass]:
    """Return the cheapest passes that give a window of `kernel` taps. 15 taps can be 5, and then 3 of those.

    A sum must take each tap once. A maximum's terms `may_overlap`.
    """
    if kernel <= MOST_TERMS:
        return [([], list(range(kernel)))]
    ways = []
    for terms in range(2, MOST_TERMS + 1) if kernel < 1024 else (3, 4):
        length = -(-kernel // terms) if may_overlap else kernel // terms
        windows = [min(term * length, kernel - length) for term in range(terms)]
        cells = [*range(terms * length, kernel)]
        if len(windows) + len(cells) <= MOST_TERMS:
            ways.append([*passes_for(length, may_overlap), (windows, cells)])
    return min(ways, key=cycles)


def table(passes: list[Pass], shift: int) -> Array:
    """Return a row for each pass: its counts of windows and terms, how far later passes reach, each term's offset."""
    rows = []
    reach = 0
    for windows, cells in reversed(passes):
        offsets = [tap * shift for tap in windows + cells]
        rows.append([len(windows), len(offsets), reach, *offsets, *[0] * (MOST_TERMS - len(offsets))])
        reach += max(windows, default=0) * shift
    return np.array(rows[::-1])


@inlined
def _join(terms: int, scratch: Any, starts: tuple[int, ...], result: int, cells: int, rows: int, pitch: int) -> None:
    if cells + 2 * v.width() > pitch:  # the gaps between rows are not worth skipping
        cells, rows = (rows - 1) * pitch + cells, 1
    for row in range(rows):
        cell, end = row * pitch, row * pitch + cells
        while cell < end:
            total = v.load(scratch, starts[0] + cell)
            for term in range(1, terms):
                total = v.combine(total, v.load(scratch, starts[term] + cell))
            v.store(scratch, result + cell, total)
            cell += v.width()


_join_any = unrolling(_join, list(range(2, MOST_TERMS + 1)))


@inlined
def _start(passes: Array, number: int, term: int, row: int, result: int) -> int:
    return (result if term < passes[number, 0] else row) + passes[number, 3 + term]


@inlined
def slide(scratch: Any, row: int, result: int, cells: int, rows: int, pitch: int, passes: Array) -> None:
    """Make cell `i` of `result` the window that starts at cell `i` of `row`, in each of `rows` rows.

    A pass only reads ahead of where it writes, so it can work in place.
    """
    for number in range(len(passes)):
        terms, length = passes[number, 1], cells + passes[number, 2]
        starts = (
            _start(passes, number, 0, row, result),
            _start(passes, number, 1, row, result),
            _start(passes, number, 2, row, result),
            _start(passes, number, 3, row, result),
            _start(passes, number, 4, row, result),
            _start(passes, number, 5, row, result),
        )
        _join_any(terms, (scratch, starts, result, length, rows, pitch))
