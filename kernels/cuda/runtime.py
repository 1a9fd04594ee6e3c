"""Runs schedules on a GPU, or on Numba's simulator: compiling, launching, buffers and copies."""

import functools
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda import core
from numba import cuda
from numba.cuda import config, types
from numba.cuda.cudadrv import driver
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof

from poolserve.kernels.cuda.scatter import position_limit
from poolserve.kernels.cuda.schedule import Launch, Region, Schedule
from poolserve.kernels.plan import Array, Plan, PositionError, Reduction

SIMULATED = bool(config.ENABLE_CUDASIM)
STAGING_BYTES = 8 << 20
# Kernels stride over whatever grid they get. A simulated thread is a Python thread, so it gets a tiny one.
_BLOCK, _MOST_BLOCKS = (1, 3) if SIMULATED else (128, 2**20)

_compiled: dict[object, Any] = {}
_allocating = threading.Lock()  # Numba's list of buffers to free is not thread-safe
_simulating = threading.Lock()  # the simulator runs one kernel at a time

config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # small jobs have small grids
if SIMULATED:
    warnings.filterwarnings(
        "ignore", category=RuntimeWarning, module=r"poolserve\.kernels\.cuda|numba\.cuda\.simulator"
    )


def signature(launch: Launch) -> tuple[Any, ...]:
    return *(types.CPointer(from_dtype(region.dtype)) for region in launch.regions), *map(typeof, launch.constants)


def identity(launch: Launch) -> object:
    return launch.kernel, *(region.dtype for region in launch.regions)


def is_compiled(schedule: Schedule) -> bool:
    return all(identity(launch) in _compiled for launch in schedule.launches)


def compile_for(schedule: Schedule) -> None:
    """Compile the schedule's kernels for the current GPU."""
    for launch in schedule.launches:
        if identity(launch) not in _compiled:
            _compiled[identity(launch)] = cuda.jit(signature(launch))(launch.kernel)


def enqueue(schedule: Schedule, buffer: Any, stream: Any) -> None:
    """Start the kernels on a device buffer of `schedule.nbytes` bytes, without waiting for them."""
    compile_for(schedule)
    for launch in schedule.launches:
        blocks = min(-(-launch.threads // _BLOCK), _MOST_BLOCKS)
        (_simulate if SIMULATED else _start)(launch, blocks, buffer, stream)


@functools.lru_cache(1024)
def _prepared(launch: Launch) -> tuple[Any, list[Any]]:
    """Return a launch's kernel, and its constants as the driver takes them, which are slow to convert."""
    [kernel] = _compiled[identity(launch)].overloads.values()
    scalars: list[Any] = []
    for kind, constant in zip(kernel.argument_types[len(launch.regions) :], launch.constants, strict=True):
        kernel._prepare_args(kind, constant, None, [], scalars)
    return kernel, scalars


def _start(launch: Launch, blocks: int, buffer: Any, stream: Any) -> None:
    kernel, scalars = _prepared(launch)
    base = buffer.__cuda_array_interface__["data"][0]
    pointers = [base + region.offset for region in launch.regions]
    function = kernel.library.get_cufunc().kernel
    core.launch(
        driver._to_core_stream(stream), core.LaunchConfig(grid=blocks, block=_BLOCK), function, *pointers, *scalars
    )


def _simulate(launch: Launch, blocks: int, buffer: Any, stream: Any) -> None:
    arrays = [buffer[region.offset : region.offset + region.nbytes].view(region.dtype) for region in launch.regions]
    with _simulating:
        _compiled[identity(launch)][blocks, _BLOCK, stream](*arrays, *launch.constants)


def most_parts(plan: Plan) -> int:
    """Return how many parts the plan can be cut into: one for each plane, unless indices count across planes."""
    has_indices = plan.index_dtype or "indices" in plan.inputs
    return 1 if has_indices and plan.indexing and plan.indexing.whole_tensor else plan.outer


def schedule_for(plan: Plan, planes: int) -> Schedule:
    if (key := f"cuda {planes}") not in plan.memo:
        plan.memo[key] = Schedule(plan, planes)
    return plan.memo[key]


class Worker:
    """A stream with its own pinned staging buffer and device buffer. Use it on one thread, with its GPU current."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.stream = cuda.stream()
        self.staging = cuda.pinned_array(STAGING_BYTES, np.uint8)
        self.buffer: Any = None

    def fill(self, plan: Plan, x: Array, output: Array, other: Array | None, part: int = 0, parts: int = 1) -> None:
        """As `cpu.fill`, for up to `most_parts(plan)` parts. Raises MemoryError if a part exceeds the budget."""
        planes = slice(plan.outer * part // parts, plan.outer * (part + 1) // parts)
        schedule = schedule_for(plan, planes.stop - planes.start)

        def share(array: Array) -> Array:
            return array.reshape(plan.outer, -1)[planes]

        self.reserve(schedule.nbytes)
        if other is not None and plan.reduction is Reduction.UNPOOL:
            _check_positions(share(other), position_limit(plan))
        if other is not None and not plan.index_dtype:
            self.upload(share(other), schedule.other)
        self.upload(share(x), schedule.x)
        enqueue(schedule, self.buffer, self.stream)
        self.download(schedule.output, share(output))
        if other is not None and plan.index_dtype:
            self.download(schedule.other, share(other))

    def reserve(self, nbytes: int) -> None:
        if self.buffer is not None and self.buffer.size >= nbytes:
            return
        if nbytes > self.budget:
            raise MemoryError(f"the job needs {nbytes} bytes, but a stream may use {self.budget}")
        with _allocating:
            self.buffer = None
            if not SIMULATED:
                cuda.current_context().memory_manager.deallocations.clear()  # or the old buffer would be freed later
            self.buffer = cuda.device_array(min(nbytes + nbytes // 4, self.budget), np.uint8)

    def upload(self, array: Array, region: Region) -> None:
        for cells, staged, pinned, device in self._pieces(array, region):
            staged[:] = cells
            device.copy_to_device(pinned, self.stream)
            self.stream.synchronize()

    def download(self, region: Region, array: Array) -> None:
        for cells, staged, pinned, device in self._pieces(array, region):
            device.copy_to_host(pinned, self.stream)
            self.stream.synchronize()
            cells[:] = staged

    def _pieces(self, array: Array, region: Region) -> Iterator[tuple[Array, Array, Array, Any]]:
        """Yield pieces that fit the staging buffer: the array's cells, their place there, and both buffers' bytes."""
        itemsize = region.dtype.itemsize
        cells = array.reshape(-1)
        for start in range(0, region.size * itemsize, STAGING_BYTES):
            piece = cells[start // itemsize : (start + STAGING_BYTES) // itemsize]
            pinned = self.staging[: piece.size * itemsize]
            at = region.offset + start
            yield piece, pinned.view(region.dtype), pinned, self.buffer[at : at + pinned.size]


def _check_positions(positions: Array, limit: int) -> None:
    for position in (int(positions.min()), int(positions.max())):
        if not 0 <= position < limit:
            raise PositionError(position, limit)
