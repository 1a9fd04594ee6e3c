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
    """The queues for those processes. Clients take turns, and batches leave one process for single translations."""

    def __init__(self, most_waiting: int, wait_seconds: float) -> None:
        self._most_waiting = most_waiting
        self._wait_seconds = wait_seconds
        self._waiting = 0
        self._processes = asyncio.Semaphore(_PROCESSES)
        self._batches = asyncio.Semaphore(_PROCESSES - 1)
        self._by_client = weakref.WeakValueDictionary[tuple[str, bool], asyncio.Semaphore]()
        self._running: set[asyncio.Task[object]] = set()

    async def run(self, search: Callable[[], T], client: str, is_batch: bool) -> T:
        """Run a search. Once begun, it finishes even if this is cancelled, as a new process would cost more."""
        queues = [self._by_client.setdefault((client, is_batch), asyncio.Semaphore(_PROCESSES))]
        if is_batch:
            queues.append(self._batches)
        queues.append(self._processes)
        with contextlib.ExitStack() as places:
            for queue in queues:
                await self._wait_for(queue)
                places.callback(queue.release)
            task = asyncio.create_task(_in_process(search, places.pop_all()))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)

    async def _wait_for(self, queue: asyncio.Semaphore) -> None:
        self._waiting += 1
        patience = self._wait_seconds if self._waiting <= self._most_waiting else 0
        try:
            async with asyncio.timeout(patience):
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
