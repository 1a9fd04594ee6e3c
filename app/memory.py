"""The memory that requests hold: who may have how much, and buffers that are reused once nothing refers to them."""

import asyncio
import contextlib
import mmap
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolserve.app.problems import Problem
from poolserve.kernels.plan import Array

SMALL = 1 << 16  # up to this size, memory comes from malloc and is not counted
HUGE_PAGE = 1 << 21
_IDLE_SECONDS = 5
_POLL_SECONDS = 0.1


def _map(size: int) -> mmap.mmap:
    """Address space, whose pages cost memory only once they are written."""
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages, and not every Linux
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


@dataclass(eq=False)
class _Block:
    pages: mmap.mmap
    user: Callable[[], Array | None] = lambda: None
    taken_at: float = 0


class Buffers:
    """Keeps up to `limit` bytes mapped, since faulting fresh pages in costs more than pooling them.

    A block is free when the array that was handed out has died. Every view keeps that array alive, also one
    held by a kernel thread or by the transport's write queue, so a block in use is never handed out again.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._blocks: list[_Block] = []

    def take(self, size: int) -> Array:
        """Uninitialised bytes. Unless they are few, they start on a page boundary."""
        if size <= SMALL:
            return np.empty(size, np.uint8)
        idle = sorted((block for block in self._blocks if block.user() is None), key=lambda block: len(block.pages))
        block = next((block for block in idle if len(block.pages) >= size), None) or self._add(size, idle)
        array = np.frombuffer(block.pages, np.uint8, size)
        block.user, block.taken_at = weakref.ref(array), time.monotonic()
        return array

    def _add(self, size: int, too_small: list[_Block]) -> _Block:
        block = _Block(_map(size + -size % (HUGE_PAGE if size > HUGE_PAGE else SMALL)))
        if too_small:
            self._blocks.remove(too_small[-1])
        if sum(len(each.pages) for each in (*self._blocks, block)) <= self._limit:
            self._blocks.append(block)
        return block

    async def release_idle(self) -> None:
        while True:
            await asyncio.sleep(1)
            recent = time.monotonic() - _IDLE_SECONDS
            self._blocks = [block for block in self._blocks if block.taken_at > recent]


class Budget:
    """Bytes in flight. Requests reserve as their bodies arrive, so declaring a large body takes nothing."""

    def __init__(self, limit: int, wait_seconds: float) -> None:
        self.limit, self.wait_seconds, self.used = limit, wait_seconds, 0
        self.buffers = Buffers(limit // 4)
        self.holders: set[Lease] = set()
        self.waiters: dict[Lease, asyncio.Future[None]] = {}


class Lease:
    """One request's part of the budget. `evict` asks it to end if a slow client is all that it waits for."""

    def __init__(self, budget: Budget, evict: Callable[[], None]) -> None:
        self._budget, self.buffers, self.evict, self.held = budget, budget.buffers, evict, 0

    async def reserve(self, size: int, later: int = 0) -> None:
        """Wait for room for `size` bytes and for the `later` ones that it takes to finish, but take only the first.

        Uploads that each held a part of the budget could otherwise all be unable to finish.
        """
        if size + later > SMALL:
            if not self._fits(size + later):
                await self._wait(size + later)
            self._budget.holders.add(self)
            self._budget.used += size
            self.held += size

    async def allocate(self, size: int) -> Array:
        await self.reserve(size)
        return self.buffers.take(size)

    def keep(self, size: int) -> None:
        """Give back all but `size` bytes."""
        if size < self.held:
            self._budget.used -= self.held - size
            self.held = size
            if not size:
                self._budget.holders.remove(self)
            for waiter in self._budget.waiters.values():
                if not waiter.done():
                    waiter.set_result(None)

    def _fits(self, size: int) -> bool:
        """When nobody else can give room back, the largest holder may overdraw: one request always proceeds."""
        budget = self._budget
        return budget.used + size <= budget.limit or all(
            other in budget.waiters and other.held <= self.held for other in budget.holders if other is not self
        )

    async def _wait(self, size: int) -> None:
        budget, deadline = self._budget, time.monotonic() + self._budget.wait_seconds
        try:
            while not self._fits(size):
                if (left := deadline - time.monotonic()) <= 0:
                    raise Problem(503, f"other requests hold the {budget.limit} bytes of max_inflight_bytes")
                for holder in budget.holders:
                    holder.evict()
                budget.waiters[self] = asyncio.get_running_loop().create_future()
                await asyncio.wait([budget.waiters[self]], timeout=min(left, _POLL_SECONDS))
        finally:
            budget.waiters.pop(self, None)
