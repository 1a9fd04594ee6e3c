"""Shares the event loop, so that a thousand requests that each need a few milliseconds do not delay a health check."""

import asyncio
import collections
import time
from collections.abc import Callable

_ROUND_SECONDS = 0.01
_MOST_ACCEPTS = 64  # in a row, while work waits


class Turns:
    """Work goes ahead at once until one round of the loop has lasted 10 ms. The rest queues, and gets a round each."""

    def __init__(self) -> None:
        self._round_ends: float | None = None
        self._has_accepted, self._accepts = False, 0
        self._queue: collections.OrderedDict[Callable[[], object], None] = collections.OrderedDict()

    def is_free(self) -> bool:
        now = time.perf_counter()
        if self._round_ends is None:
            self._round_ends = now + _ROUND_SECONDS
            asyncio.get_running_loop().call_soon(self._next_round)
        return now < self._round_ends

    def later(self, work: Callable[[], object]) -> None:
        """For work that `is_free` has just turned away."""
        self._queue[work] = None

    def forget(self, work: Callable[[], object]) -> None:
        self._queue.pop(work, None)

    async def wait(self) -> None:
        """`later`, for a coroutine."""
        turn = asyncio.Event()
        self.later(turn.set)
        try:
            await turn.wait()
        finally:
            self.forget(turn.set)

    def note_connection(self) -> None:
        """uvloop accepts one connection a round, so work holds back while more may be waiting."""
        self._has_accepted = self._round_ends is not None

    def _next_round(self) -> None:
        self._accepts = (self._accepts + 1) % _MOST_ACCEPTS if self._has_accepted else 0
        self._has_accepted = False
        self._round_ends = 0 if self._queue or self._accepts else None
        if self._round_ends is not None:
            asyncio.get_running_loop().call_soon(self._next_round)
        if self._queue and not self._accepts:
            self._queue.popitem(last=False)[0]()
