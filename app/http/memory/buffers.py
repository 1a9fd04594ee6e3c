"""Buffers for tensors, which are reused once nothing refers to them."""

import asyncio
import contextlib
import math
import mmap
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Shape

SMALL = 1 << 16  # up to this size, memory comes from malloc and is not counted
HUGE_PAGE = 1 << 21
_IDLE_SECONDS = 5


def resident_size(size: int) -> int:
    """Return the memory that a buffer can take once `size` of its bytes are written."""
    return round_up(size, HUGE_PAGE) if size > HUGE_PAGE else size


def round_up(size: int, unit: int) -> int:
    """Return the next multiple of `unit`. 33 in units of 32 gives 64."""
    return size + -size % unit


def _map(size: int, may_stay_short: bool) -> mmap.mmap:
    """Map address space, whose pages cost memory only once they are written."""
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages, and not every Linux
        pages.madvise(mmap.MADV_HUGEPAGE)
        if may_stay_short:  # or its first byte would cost a whole huge page
            pages.madvise(mmap.MADV_NOHUGEPAGE, 0, HUGE_PAGE)
    return pages


@dataclass(eq=False)
class _Mapping:
    pages: mmap.mmap
    user: Callable[[], Array | None] = lambda: None
    taken_at: float = 0


class Buffers:
    """Keeps up to `limit` bytes mapped for reuse. Other buffers are fresh pages, which cost nothing until written.

    malloc would reuse without a bound: an upload that has sent a few bytes could then pin 32 MB of a finished request.

    A block is free when the array that was handed out has died. Every view keeps that array alive, also one
    held by a kernel thread or by the transport's write queue, so a block in use is never handed out again.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._blocks: list[_Mapping] = []

    def take(self, size: int, may_stay_short: bool = False) -> Array:
        """Return uninitialised bytes. Unless they are few, they start on a page boundary."""
        if size <= SMALL:
            return np.empty(size, np.uint8)
        idle = [block for block in self._blocks if block.user() is None]
        idle.sort(key=lambda block: len(block.pages))
        block = next((block for block in idle if len(block.pages) >= size), None)
        if block is None:
            block = self._add(size, idle, may_stay_short)
        array = np.frombuffer(block.pages, np.uint8, size)
        block.user = weakref.ref(array)
        block.taken_at = time.monotonic()
        return array

    def take_array(self, shape: Shape, dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self.take(math.prod(shape) * dtype.itemsize))

    def _add(self, size: int, too_small: list[_Mapping], may_stay_short: bool) -> _Mapping:
        """Map a new block, in place of the largest idle one. It is kept for reuse only within the limit."""
        block = _Mapping(_map(resident_size(round_up(size, SMALL)), may_stay_short))
        if too_small:
            self._blocks.remove(too_small[-1])
        kept_bytes = sum(len(kept.pages) for kept in self._blocks)
        if kept_bytes + len(block.pages) <= self.limit:
            self._blocks.append(block)
        return block

    def forget(self) -> None:
        """Stop keeping the blocks, so that each is unmapped as soon as it is not in use."""
        self._blocks = []

    async def release_idle(self) -> None:
        while True:
            await asyncio.sleep(1)
            recent = time.monotonic() - _IDLE_SECONDS
            self._blocks = [block for block in self._blocks if block.taken_at > recent]
