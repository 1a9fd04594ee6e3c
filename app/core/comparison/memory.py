"""The most memory that a comparison takes, and the limits that keep the search within it."""

import math

import numpy as np

from poolserve.app.core.comparison.closeness import CHUNK
from poolserve.app.core.comparison.variants import MOST_PADDED_AT_ONCE
from poolserve.app.core.job import Job
from poolserve.kernels import cpu
from poolserve.kernels.plan import Axis, Plan
from poolserve.schemas.comparison import Observation

MOST_VERDICTS = 1024  # that each of the search's two tables keeps

_FIXED_BYTES = 10 << 20  # those tables, and the plans for small boxes
_OUTPUT_COPIES = 5  # a candidate's output, and what bounds its rounding

# For each cell of...
_CHUNK_BYTES = 128  # the chunk that is being compared
_MARK_BYTES = 4  # the output
_INDEX_COPY_BYTES = 16  # the output: the observed indices in another layout
_POSITION_BYTES = 160  # a group of planes: where each maximum lies, in several countings
_PLANE_BYTES = 40  # one plane of the output: divisors, or the shares that say where cells differ
_TABLE_BYTES = 400  # a window along one axis: the tables that a kernel makes for a dilated one


def most_padded_cells(input_size: int, plane_size: int) -> int:
    """Return how large one plane may be with its padding written out. A fill that needs more is not tried."""
    return 2 * plane_size + min(1024 * input_size, MOST_PADDED_AT_ONCE)


def memory_needed(job: Job, observation: Observation) -> int:
    """Return a bound on the bytes that a comparison allocates beside its tensors."""
    plan = job.plan
    width = np.promote_types(plan.dtype, np.float32).itemsize
    cells = max(plan.output_size, observation.values.size)
    plane_cells = cells // _fewest_planes(plan)

    # A candidate changes the input at most twice, with a mask, and then pads a few planes at a time.
    inputs = (2 * width + 1) * plan.input_size
    inputs += width * most_padded_cells(plan.input_size, plan.input_size // max(plan.outer, 1))
    outputs = (_OUTPUT_COPIES * width + 2 * observation.values.itemsize + _MARK_BYTES) * cells
    outputs += _CHUNK_BYTES * min(cells, CHUNK) + _PLANE_BYTES * plane_cells
    if observation.indices is not None:
        outputs += _INDEX_COPY_BYTES * cells + _POSITION_BYTES * max(plane_cells, min(cells, CHUNK))
    sliding = [axis for axis in plan.axes if axis != Axis.whole(axis.size)]
    tables = _TABLE_BYTES * max((min(max(axis.kernel, axis.stride), axis.size) for axis in sliding), default=0)
    return inputs + outputs + tables + 2 * cpu.scratch_bytes(plan) + _FIXED_BYTES


def _fewest_planes(plan: Plan) -> int:
    """Return the fewest planes that a candidate can see. One in another layout pools other axes."""
    shape = plan.input_shape
    rank = len(plan.axes)
    largest = max(math.prod(shape[start : start + rank]) for start in range(len(shape)))
    return max(min(plan.input_size // max(largest, 1), plan.outer * plan.inner), 1)
