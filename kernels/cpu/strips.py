"""Cuts a row of outputs into strips whose windows fit in one or two vectors, and tabulates their permutes."""

from typing import NamedTuple

import numpy as np

from poolserve.kernels.cpu import permute, target
from poolserve.kernels.cpu.job import Geometry, Job
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.plan import Array, Divisor


class Run(NamedTuple):
    """Consecutive strips that are alike. Positions are columns, each of `inner` cells."""

    first_strip: int
    strips: int
    first_output: int
    outputs: int  # in each strip
    first_input: int


def cut(shape: Geometry, lanes: Lanes, vectors: int) -> list[Run]:
    """Strips as long as they can be; none if a single window does not fit."""
    axis, interior, room = shape.width, shape.width.interior, vectors * lanes.count // shape.inner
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
        if outputs < 1:
            return []
        strips = max((interior.stop - output) // outputs, 1) if output in interior else 1
        runs.append(Run(strip, strips, output, outputs, start))
        strip, output = strip + strips, output + strips * outputs
    return runs


def patterns(shape: Geometry, lanes: Lanes, job: Job, runs: Array) -> Array:
    """The bytes of each run's vector of divisors, followed by the order of each tap's permute."""
    axis, size = shape.width, target.VECTOR_BYTES
    _, _, first_output, outputs, first_input = runs.T[..., None, None]
    column, channel = np.divmod(np.arange(lanes.count), shape.inner)
    windows, tap = first_output + np.minimum(column, outputs - 1), np.arange(axis.most_taps)[:, None]
    first, count = axis.windows(windows)
    # A window short of taps repeats its last one, which a maximum does not notice; a sum gets a 0 instead.
    cells = (first - first_input + np.minimum(tap, count - 1) * axis.dilation) * shape.inner + channel
    buffer = np.zeros(size * (len(runs) * (axis.most_taps + 1) + 1), np.uint8)
    skip = -buffer.ctypes.data % size
    table = buffer[skip : skip - size].reshape(len(runs), -1, size)
    table[:, 1:] = permute.order_table(np.where((tap >= count) & lanes.is_sum, -1, cells), lanes.cell_bytes)
    if lanes.is_sum:
        counts = [1, count, axis.counted(Divisor.PADDED, windows)][job.width.counting]
        table[:, :1].view(f"f{lanes.cell_bytes}")[:] = counts
    return table.ravel()
