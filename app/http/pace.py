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
    """Keeps a client's debt: the time spent waiting for it, less a little for each byte that it moves.

    So a client that drips a byte a second stalls, just as a silent one does.
    """

    def __init__(self, stall_seconds: float, turns: Turns) -> None:
        self._stall_seconds = stall_seconds
        self._turns = turns
        self._is_abandoned = False
        self._debt = 0.0
        self._debt_when_full = 0.0  # by the stricter rate that holds while other requests wait for memory
        self._waiting_since: float | None = None
        self._timeout: asyncio.Timeout | None = None
        self.evicted = False
        self.bytes_moved = 0

    async def wait(self, transfer: Awaitable[T]) -> T:
        """Wait for the client to send or read, and add that time to its debt."""
        began = time.monotonic()
        self._waiting_since = began
        try:
            return await self.unless_evicted(transfer, self._stall_seconds - self._debt)
        finally:
            waited = time.monotonic() - began
            self._waiting_since = None
            self._debt += waited
            self._debt_when_full += waited

    async def take_turn(self) -> None:
        """Let other requests go first if the event loop is busy. Call it before work on the loop."""
        if not self._turns.is_free():
            await self.unless_evicted(self._turns.wait())

    async def unless_evicted(self, work: Awaitable[T], seconds: float | None = None) -> T:
        """Wait for the work. Raise a `Problem` if the request is evicted first, or if `seconds` pass."""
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
        """Credit the client with `size` bytes sent or read."""
        self.bytes_moved += size
        self._debt = max(self._debt - size / _LOWEST_RATE, 0)
        debt_when_full = max(self._debt_when_full - size / _LOWEST_RATE_WHEN_FULL, 0)
        self._debt_when_full = min(debt_when_full, _PATIENCE_WHEN_FULL)

    def is_crawling(self) -> bool:
        """Return whether the client is too slow to keep memory that other requests wait for."""
        since = self._waiting_since
        return since is not None and self._debt_when_full + time.monotonic() - since > _PATIENCE_WHEN_FULL

    def evict(self) -> None:
        """End what the request is waiting for, or else the next thing that it waits for."""
        self.evicted = True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    def abandon(self) -> None:
        """End the request because its client has gone."""
        self._is_abandoned = True
        self.evict()
