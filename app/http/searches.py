"""Runs translations in processes of their own. They are pure Python, and on a thread they would slow every request."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.to_process

from poolserve.app.http.problems import Problem

T = TypeVar("T")

_PROCESSES = 2  # so that a quick search can pass a slow one
_NICENESS = 5


class Searches:
    """Clients take turns, and batches leave one process free for single translations."""

    def __init__(self, most_waiting: int, wait_seconds: float) -> None:
        self._most_waiting, self._wait_seconds, self._waiting = most_waiting, wait_seconds, 0
        self._processes, self._batches = asyncio.Semaphore(_PROCESSES), asyncio.Semaphore(_PROCESSES - 1)
        self._by_client = weakref.WeakValueDictionary[tuple[str, bool], asyncio.Semaphore]()
        self._running: set[asyncio.Task[object]] = set()

    async def run(self, search: Callable[[], T], client: str, is_batch: bool) -> T:
        """A search that has begun is left to finish even if this is cancelled, as a new process costs more."""
        own = self._by_client.setdefault((client, is_batch), asyncio.Semaphore(_PROCESSES))
        with contextlib.ExitStack() as places:
            for queue in own, *[self._batches] * is_batch, self._processes:
                await self._wait_for(queue)
                places.callback(queue.release)
            task = asyncio.create_task(_in_process(search, places.pop_all()))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    async def _wait_for(self, queue: asyncio.Semaphore) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(self._wait_seconds if self._waiting <= self._most_waiting else 0):
                await queue.acquire()
        except TimeoutError:
            raise Problem(503, "too many translations are waiting (max_queued_jobs, room_wait_seconds)") from None
        finally:
            self._waiting -= 1


async def _in_process(search: Callable[[], T], places: contextlib.ExitStack) -> T:
    with places:
        try:
            return await anyio.to_process.run_sync(_politely, search)
        except anyio.BrokenWorkerProcess:
            raise Problem(503, "the process that translates has stopped, and will be started again") from None


def _politely(search: Callable[[], T]) -> T:
    _lower_priority()
    return search()


@functools.cache
def _lower_priority() -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
