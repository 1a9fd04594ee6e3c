"""Joins a loop to its lanes, as a function that Python can call."""

from typing import Any

import numpy as np

from poolserve.kernels.cpu.jit import cache
from poolserve.kernels.cpu.jit.binding import SCRATCH, SOURCE, TARGET, define_operations, opener
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.plan import Array

NOTHING = np.empty(0, np.uint8)
open_source, open_target, open_scratch = map(opener, (SOURCE, TARGET, SCRATCH))


def compiled(name: str, loop: cache.Entry, lanes: Lanes, job: Any, *rest: Any) -> cache.Entry:
    """Call it with None, the input, the output, the bytes of the indices and of the scratch space, `job` and `rest`.

    It returns whether a maximum must be redone on lanes that keep NaN.
    """

    def run(lanes: Lanes, x: Array, out: Array, indices: Array, buffer: Array, job: Any, rest: Any) -> bool:
        v.watch_for_nan()
        aligned = buffer[-np.intp(buffer.ctypes.data) & target.VECTOR_BYTES - 1 :]
        source, output = open_source(x, x, job.options), open_target(out, indices, job.options)
        loop(source, output, open_scratch(aligned, aligned, job.options), job, *rest)
        must_redo = v.may_have_dropped_nan()
        define_operations(lanes)  # last, when every operation in use is known
        return must_redo

    x, out = (np.empty(0, f"u{size}") for size in (lanes.dtype.itemsize, lanes.output_bytes))
    return cache.entry_point(name, run, (lanes, x, out, NOTHING, NOTHING, job, rest))


def aligned_zeros(size: int) -> Array:
    """Bytes that start at a multiple of a vector's size."""
    buffer = np.zeros(size + target.VECTOR_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % target.VECTOR_BYTES :][:size]
