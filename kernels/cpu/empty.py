"""Overwrites the results of windows that hold no real cell, for which a kernel gives its lanes' identity."""

import numpy as np

from poolserve.kernels.cpu.geometry import Box, Geometry
from poolserve.kernels.plan import Array, Axis

WINDOWS_AT_ONCE = 1 << 14
CYCLES_PER_WINDOW, CYCLES_PER_CELL = 40, 4  # for finding scattered windows, and for writing to them


def _can_step_over(axis: Axis) -> bool:
    return axis.kernel > 1 and axis.dilation > axis.size


def cycles(shape: Geometry) -> float:
    scattered = filter(_can_step_over, shape.axes)
    return sum(CYCLES_PER_WINDOW * len(axis.reaching) + CYCLES_PER_CELL * shape.output_cells for axis in scattered)


def mark(output: Array, shape: Geometry, box: Box, value: float) -> None:
    """Write `value` to each output in `box` whose window holds no input cell. `output` has the axes of `shape`."""
    planes, *spans = map(slice, box[::2], box[1::2])
    for position, (axis, span) in enumerate(zip(shape.axes, spans, strict=True), start=1):
        if axis.adaptive:
            continue
        share = np.moveaxis(output[planes, *spans], position, 0)
        reaching = axis.reaching
        first, end = (min(max(edge, span.start), span.stop) for edge in (reaching.start, reaching.stop))
        share[: first - span.start] = share[end - span.start :] = value
        for start in range(first, end, WINDOWS_AT_ONCE) if _can_step_over(axis) else ():
            windows = np.arange(start, min(start + WINDOWS_AT_ONCE, end))
            share[windows[axis.windows(windows)[1] == 0] - span.start] = value
