"""How slowly a client may send or read, and how a request that waits is ended early."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from poolserve.app.http.problems import ClientGone, Problem
from poolserve.app.http.turns import Turns

T = TypeVar("T")

_LOWEST_RATE = 1 << 10  # bytes a second
_LOWEST_RATE_WHEN_FULL = 1 << 18
_PATIENCE_WHEN_FULL = 2  # seconds


class Pace:
    """Adds up the time spent waiting for the client, less a little for each byte. So dripping counts as stalling."""

    def __init__(self, stall_seconds: float, turns: Turns) -> None:
        self._stall_seconds, self._turns, self._is_abandoned = stall_seconds, turns, False
        self._debt = self._debt_when_full = 0.0
        self._waiting_since: float | None = None
        self._timeout: asyncio.Timeout | None = None
        self.evicted, self.bytes_moved = False, 0

    async def wait(self, transfer: Awaitable[T]) -> T:
        self._waiting_since = began = time.monotonic()
        try:
            return await self.unless_evicted(transfer, self._stall_seconds - self._debt)
        finally:
            waited, self._waiting_since = time.monotonic() - began, None
            self._debt += waited
            self._debt_when_full += waited

    async def take_turn(self) -> None:
        """Before work on the event loop."""
        if not self._turns.is_free():
            await self.unless_evicted(self._turns.wait())

    async def unless_evicted(self, work: Awaitable[T], seconds: float | None = None) -> T:
        try:
            async with asyncio.timeout(0 if self.evicted else seconds) as self._timeout:
                return await work
        except TimeoutError:
            if self._is_abandoned:
                raise ClientGone from None
            if self.evicted:
                raise Problem(503, "the server is full, and this request was too slow to keep its memory") from None
            raise Problem(408, f"the transfer stalled for {self._stall_seconds:g} seconds (stall_seconds)") from None
        finally:
            self._timeout = None

    def moved(self, size: int) -> None:
        self.bytes_moved += size
        self._debt = max(self._debt - size / _LOWEST_RATE, 0)
        self._debt_when_full = min(max(self._debt_when_full - size / _LOWEST_RATE_WHEN_FULL, 0), _PATIENCE_WHEN_FULL)

    def is_crawling(self) -> bool:
        """Whether the client is too slow to keep memory that other requests wait for."""
        since = self._waiting_since
        return since is not None and self._debt_when_full + time.monotonic() - since > _PATIENCE_WHEN_FULL

    def evict(self) -> None:
        """End what the request is waiting for, or else the next thing that it waits for."""
        self.evicted = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    def abandon(self) -> None:
        """The client has gone."""
        self._is_abandoned = True
        self.evict()
