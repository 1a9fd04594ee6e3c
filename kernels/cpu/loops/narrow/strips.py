"""Cuts the outputs into strips whose windows fit in one or two vectors, and tabulates their permutes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu.geometry import Geometry, Workload
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.indices import Contest
from poolserve.kernels.cpu.loops.entry import aligned_zeros
from poolserve.kernels.cpu.simd import permute, target
from poolserve.kernels.plan import Array, Axis, Divisor

SHIFTED = 0  # in place of the vectors: with stride 1, each tap can be a load of its own, and nothing is permuted
FOLDING_COST = 1.5  # in permutes


class Run(NamedTuple):
    """Consecutive strips of a row that are alike. Positions are columns, each of `inner` cells."""

    first_strip: int
    strips: int
    first_output: int
    outputs: int  # in each strip
    first_input: int
    vectors: int  # or SHIFTED
    taps: int  # of a shifted strip


class Cut(NamedTuple):
    runs: list[Run]
    rows: int  # of outputs in one strip, which is more than 1 only for short rows
    vectors: int
    taps: int  # permutes that line the columns up
    folds: int  # permutes that then gather the taps which went to spare lanes

    @property
    def strips(self) -> int:
        return sum(run.strips for run in self.runs)


def _shifted(axis: Axis, strip: int, output: int, most: int) -> Run:
    """Return a run of shifted strips: the windows from `output` on that have the same taps on the input."""
    start = output - axis.pad_before
    skipped = max(-(start // axis.dilation), 0)
    taps = min(-((start - axis.size) // axis.dilation), axis.kernel) - skipped
    first = start + skipped * axis.dilation
    alike = min(
        axis.size - first - (taps - 1) * axis.dilation,
        axis.dilation - first if skipped else axis.out,
        axis.out - output,
    )
    return Run(strip, max(alike // most, 1), output, min(alike, most), first, SHIFTED, taps)


def _runs(shape: Geometry, lanes: Lanes, vectors: int, may_shift: bool) -> list[Run]:
    """Cut a row into strips that are as long as they can be. Return none if a single window does not fit."""
    axis = shape.width
    interior = shape.width.interior
    room = vectors * lanes.count // shape.inner
    runs: list[Run] = []
    strip = output = 0
    while output < axis.out:
        if axis.adaptive:
            start = output * axis.size // axis.out
            end = (start + room) * axis.out // axis.size
        else:
            start = max(output * axis.stride - axis.pad_before, 0)
            end = (start + room + axis.pad_before - axis.extent) // axis.stride + 1
        end = axis.out if start + room >= axis.size else min(end, axis.out)
        outputs = min(end - output, lanes.count // shape.inner)
        strips = max((interior.stop - output) // max(outputs, 1), 1) if output in interior else 1
        is_short = (axis.size - start) * shape.inner <= lanes.count
        run = Run(strip, strips, output, outputs, start, 1 if is_short else vectors, 0)
        if may_shift and (shifted := _shifted(axis, strip, output, lanes.count // shape.inner)).outputs >= outputs:
            run = shifted
        if run.outputs < 1:
            return []
        runs.append(run)
        strip = strip + run.strips
        output = output + run.strips * run.outputs
    return runs


def _permutes(taps: int, fit: int) -> tuple[int, int]:
    """Return the cheapest counts of permutes and of folds for a window of `taps` taps.

    If a strip's outputs `fit` in a vector several times, one permute fetches several taps, and folds then join them.
    """
    ways = [(-(-taps // at_once), at_once - 1) for at_once in range(1, min(fit, taps) + 1)]
    return min(ways, key=lambda way: sum(way) + FOLDING_COST * (way[1] > 0))


def cuts(shape: Geometry, lanes: Lanes) -> Iterator[Cut]:
    height = shape.height
    width = shape.width
    row = shape.width.size * shape.inner
    may_fold = not isinstance(lanes, Contest)
    is_dense = width.stride == 1 and not width.adaptive and shape.inner <= lanes.count
    may_shift = target.SHIFTS_BY_LOADS and lanes.is_common and is_dense
    for vectors in 1, 2:
        runs = _runs(shape, lanes, vectors, True) if may_shift else []
        if any(run.taps for run in runs):
            yield Cut(runs, 1, vectors, width.most_taps, 0)
        if runs := _runs(shape, lanes, vectors, False):
            fit = lanes.count // (max(run.outputs for run in runs) * shape.inner)
            yield Cut(runs, 1, runs[0].vectors, *_permutes(width.most_taps, fit if may_fold else 1))
            rows = min((vectors * lanes.count - row) // (height.stride * row) + 1, fit, len(height.interior))
            if rows > 1 and runs[0].outputs == width.out:
                yield Cut(runs, rows, vectors, *_permutes(width.most_taps, fit // rows if may_fold else 1))


def patterns(shape: Geometry, lanes: Lanes, job: Workload, cut: Cut) -> Array:
    """Return the table of bytes that the loop reads: for each run, its divisors and then each permute's order."""
    runs, rows, _, taps, folds = cut
    axis = shape.width
    size = target.VECTOR_BYTES
    _, _, first_output, outputs, first_input, *_ = np.array(runs).T[..., None, None]
    lane = np.arange(lanes.count)
    part_lanes = lanes.count // (folds + 1)
    part = lane // part_lanes
    pixel, channel = np.divmod(lane % part_lanes, shape.inner)
    row, column = np.divmod(np.minimum(pixel, rows * outputs - 1), outputs)
    windows = first_output + column
    tap = np.arange(taps)[:, None] * (folds + 1) + part
    first, count = axis.windows(windows)
    # A window short of taps repeats its last one, which a maximum does not notice; a sum gets a 0 instead.
    pixels = row * shape.height.stride * axis.size + first - first_input + np.minimum(tap, count - 1) * axis.dilation
    cells = np.where((tap >= count) & lanes.is_sum, -1, pixels * shape.inner + channel)
    table = aligned_zeros(size * len(runs) * (taps + folds + 1)).reshape(len(runs), -1, size)
    table[:, 1 : taps + 1] = permute.order_table(cells, lanes.cell_bytes)
    for fold in range(1, folds + 1):
        table[:, taps + fold] = permute.order_table((lane + fold * part_lanes) % lanes.count, lanes.cell_bytes)
    if lanes.is_sum:
        counts = [1, count, axis.counted(Divisor.PADDED, windows)][job.width.counting]
        table[:, :1].view(f"f{lanes.cell_bytes}")[:] = counts
    return table.ravel()
