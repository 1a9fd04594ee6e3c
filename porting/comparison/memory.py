"""The most memory that a comparison takes, and the limits that keep the search within it."""

import math

import numpy as np

from poolserve.core.job import Job
from poolserve.kernels import cpu
from poolserve.kernels.plan import Axis, Plan
from poolserve.porting.comparison.closeness import CHUNK
from poolserve.porting.comparison.observation import Observation
from poolserve.porting.comparison.variants import MOST_PADDED_AT_ONCE

MOST_VERDICTS = 1024  # that each of the search's two tables keeps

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
_PADDED_GROWTH = 2  # any plane
_SMALL_INPUT_GROWTH = 1024  # times the input's cells are allowed on top, as a tiny plane's padding can dwarf it


def most_padded_cells(input_size: int, plane_size: int) -> int:
    """Return how large one plane may be with its padding written out. A fill that needs more is not tried."""
    return _PADDED_GROWTH * plane_size + min(_SMALL_INPUT_GROWTH * input_size, MOST_PADDED_AT_ONCE)


def memory_needed(job: Job, observation: Observation) -> int:
    """Return a bound on the bytes that a comparison allocates beside its tensors."""
    plan = job.plan
    width = np.promote_types(plan.dtype, np.float32).itemsize
    cells = max(plan.output_size, observation.values.size)
    plane_cells = cells // _fewest_planes(plan)

    inputs = (_INPUT_COPIES * width + _MASK_BYTES) * plan.input_size
    padded = width * most_padded_cells(plan.input_size, plan.input_size // max(plan.outer, 1))
    outputs = (_OUTPUT_COPIES * width + _OBSERVED_COPIES * observation.values.itemsize + _MARK_BYTES) * cells
    outputs += _CHUNK_BYTES * min(cells, CHUNK) + _PLANE_BYTES * plane_cells
    if observation.indices is not None:
        outputs += _INDEX_COPY_BYTES * cells + _POSITION_BYTES * max(plane_cells, min(cells, CHUNK))
    sliding = [axis for axis in plan.axes if axis != Axis.whole(axis.size)]
    tables = _TABLE_BYTES * max((min(max(axis.kernel, axis.stride), axis.size) for axis in sliding), default=0)
    scratch = _SCRATCH_COPIES * cpu.scratch_bytes(plan)
    return inputs + padded + outputs + tables + scratch + _FIXED_BYTES


def _fewest_planes(plan: Plan) -> int:
    """Return the fewest planes that a candidate can see. One in another layout pools other axes."""
    shape = plan.input_shape
    rank = len(plan.axes)
    largest = max(math.prod(shape[start : start + rank]) for start in range(len(shape)))
    return max(min(plan.input_size // max(largest, 1), plan.outer * plan.inner), 1)
