"""Shares the event loop, so that a thousand requests that each need a few milliseconds do not delay a health check."""

import asyncio
import collections
import time
from collections.abc import Callable

_ROUND_SECONDS = 0.01
_FEW_CONNECTIONS = 8  # cannot crowd the loop, and are spared the cost of counting rounds
_MOST_ACCEPTS = 64  # in a row, while work waits


class Turns:
    """Work goes ahead at once until one round of the loop has lasted 10 ms. The rest queues for later rounds."""

    def __init__(self) -> None:
        self._round_ends: float | None = None
        self._has_accepted = False  # a connection, in this round
        self._accepts = 0  # rounds in a row that have accepted one
        self.connections = 0
        self._queue: collections.OrderedDict[Callable[[], object], None] = collections.OrderedDict()

    def is_free(self) -> bool:
        """Return whether work may go ahead in this round."""
        if self.connections <= _FEW_CONNECTIONS:
            return True
        now = time.perf_counter()
        if self._round_ends is None:
            self._begin_round(now + _ROUND_SECONDS)
            return True
        return now < self._round_ends

    def later(self, work: Callable[[], object]) -> None:
        """Queue work that `is_free` has just turned away."""
        self._queue[work] = None

    def forget(self, work: Callable[[], object]) -> None:
        self._queue.pop(work, None)

    async def wait(self) -> None:
        """Wait in the queue for a later round."""
        turn = asyncio.Event()
        self.later(turn.set)
        try:
            await turn.wait()
        finally:
            self.forget(turn.set)

    def note_connection(self) -> None:
        """Count a new connection. uvloop accepts only one a round, so work holds back while more may be waiting."""
        self.connections += 1
        self._has_accepted = self._round_ends is not None

    def _next_round(self) -> None:
        self._accepts = (self._accepts + 1) % _MOST_ACCEPTS if self._has_accepted else 0
        self._has_accepted = False
        self._round_ends = None
        if self._accepts:
            self._begin_round(0)  # which has no time for work
        elif self._queue:
            self._begin_round(time.perf_counter() + _ROUND_SECONDS)
            work, _ = self._queue.popitem(last=False)
            work()

    def _begin_round(self, ends: float) -> None:
        self._round_ends = ends
        asyncio.get_running_loop().call_soon(self._next_round)
