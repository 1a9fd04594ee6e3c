"""How slowly a client may send or read."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from poolserve.app.problems import Problem

T = TypeVar("T")

_LOWEST_RATE = 1 << 10  # bytes a second
_LOWEST_RATE_WHEN_FULL = 1 << 18
_PATIENCE_WHEN_FULL = 2  # seconds


class Pace:
    """Time spent waiting for the client is a debt that each byte pays off, so that dripping counts as stalling."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._debt = self._debt_when_full = self._began = 0.0
        self._timeout: asyncio.Timeout | None = None
        self._evicted = False

    async def wait(self, transfer: Awaitable[T]) -> T:
        self._began = time.monotonic()
        try:
            async with asyncio.timeout(self._stall_seconds - self._debt) as self._timeout:
                return await transfer
        except TimeoutError:
            if self._evicted:
                raise Problem(503, "the server is full, and this transfer was too slow to keep its memory") from None
            raise Problem(408, f"the transfer stalled for {self._stall_seconds:g} seconds (stall_seconds)") from None
        finally:
            waited, self._timeout = time.monotonic() - self._began, None
            self._debt += waited
            self._debt_when_full += waited

    def moved(self, size: int) -> None:
        self._debt = max(self._debt - size / _LOWEST_RATE, 0)
        self._debt_when_full = min(max(self._debt_when_full - size / _LOWEST_RATE_WHEN_FULL, 0), _PATIENCE_WHEN_FULL)

    def end_if_slow(self) -> None:
        """Called while other requests wait for the memory that this one holds."""
        behind = self._debt_when_full + time.monotonic() - self._began
        if self._timeout and not self._timeout.expired() and behind > _PATIENCE_WHEN_FULL:
            self._evicted = True
            self._timeout.reschedule(0)
