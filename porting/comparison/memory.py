"""The most memory that a comparison takes, and the limits that keep the search within it."""

import math

import numpy as np

from poolserve.core.job import Job
from poolserve.kernels import cpu
from poolserve.kernels.plan import Axis, Plan
from poolserve.porting.comparison.closeness.exact import CHUNK_CELLS
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.variants.filling import MOST_FILLED_AT_ONCE

MOST_VERDICTS = 1024  # in each of the two tables that `Trials` keeps

_FIXED_BYTES = 10 << 20  # those tables, and the plans for small boxes

# How many are held at once.
_INPUT_COPIES = 2  # a candidate's changes to the input, such as rounding and negating: one is made from the last
_OUTPUT_COPIES = 5  # a candidate's output, and what bounds its rounding
_OBSERVED_COPIES = 2  # the observed values in a candidate's layout, and those made flat
_SCRATCH_COPIES = 2  # of the layer's own scratch space, as a candidate's windows can be larger

# Bytes for each cell of...
_MASK_BYTES = 1  # the input: where it is NaN
_CHUNK_BYTES = 128  # the chunk that is being compared
_MARK_BYTES = 4  # the output: masks of the cells that differ
_INDEX_COPY_BYTES = 16  # the output: the observed indices in another layout
_POSITION_BYTES = 160  # a group of planes: where each maximum lies, in several countings
_PLANE_BYTES = 40  # one plane of the output: divisors, or the shares that say where cells differ
_TABLE_BYTES = 400  # a window along one axis: the tables that a kernel makes for a dilated one

# How far padding that is written out may grow a plane.
_FILLED_GROWTH = 2  # any plane
_SMALL_INPUT_GROWTH = 1024  # times the input's cells are allowed on top, as a tiny plane's padding can dwarf it


def most_filled_cells(input_cells: int, plane_cells: int) -> int:
    """Return how large one plane may be with its padding written out. A fill that needs more is not tried."""
    return _FILLED_GROWTH * plane_cells + min(_SMALL_INPUT_GROWTH * input_cells, MOST_FILLED_AT_ONCE)


def memory_needed(job: Job, observation: Observation) -> int:
    """Return a bound on the bytes that a comparison allocates beside its tensors."""
    plan = job.plan
    itemsize = np.promote_types(plan.dtype, np.float32).itemsize
    input_bytes = _input_bytes(plan, itemsize)
    output_bytes = _output_bytes(plan, itemsize, observation)
    return _FIXED_BYTES + input_bytes + output_bytes + _kernel_bytes(plan)


def _input_bytes(plan: Plan, itemsize: int) -> int:
    copies = (_INPUT_COPIES * itemsize + _MASK_BYTES) * plan.input_size
    plane_cells = plan.input_size // max(plan.outer, 1)
    return copies + itemsize * most_filled_cells(plan.input_size, plane_cells)


def _output_bytes(plan: Plan, itemsize: int, observation: Observation) -> int:
    cells = max(plan.output_size, observation.values.size)
    plane_cells = cells // _fewest_planes(plan)
    chunk_cells = min(cells, CHUNK_CELLS)
    total = (_OUTPUT_COPIES * itemsize + _OBSERVED_COPIES * observation.values.itemsize + _MARK_BYTES) * cells
    total += _CHUNK_BYTES * chunk_cells
    total += _PLANE_BYTES * plane_cells
    if observation.indices is not None:
        total += _INDEX_COPY_BYTES * cells
        total += _POSITION_BYTES * max(plane_cells, chunk_cells)
    return total


def _kernel_bytes(plan: Plan) -> int:
    longest_window = 0
    for axis in plan.axes:
        if axis != Axis.whole(axis.size):
            window = min(max(axis.kernel, axis.stride), axis.size)  # a candidate may take the stride for the kernel
            longest_window = max(longest_window, window)
    return _TABLE_BYTES * longest_window + _SCRATCH_COPIES * cpu.scratch_bytes(plan)


def _fewest_planes(plan: Plan) -> int:
    """Return the fewest planes that a candidate can see. One in another layout pools other axes."""
    shape = plan.input_shape
    rank = len(plan.axes)
    largest_plane = max(math.prod(shape[start : start + rank]) for start in range(len(shape)))
    planes = min(plan.input_size // max(largest_plane, 1), plan.outer * plan.inner)
    return max(planes, 1)
