"""A device's threads. They take a job one part at a time, so a small job gets in between the parts of a large one."""

import asyncio
import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.002


class _Task:
    def __init__(self, run_part: Callable[[int], None], parts: int, seconds: float, lanes: int) -> None:
        self.run_part: Callable[[int], None] | None = run_part
        self.parts, self.seconds, self.lanes = parts, seconds, lanes
        self.running: set[int] = set()
        self.loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[BaseException | None] = self.loop.create_future()
        self.next_part = itertools.count()
        self.started = math.inf

    def end_lane(self, error: BaseException | None) -> None:
        self.lanes -= 1
        if not self.outcome.done() and (error or not self.lanes):
            self.outcome.set_result(error)


class Workers:
    def __init__(self, name: str, count: int, waits_for_parts: bool = True) -> None:
        self.count, self._waits_for_parts = count, waits_for_parts
        self._queue: queue.PriorityQueue[tuple[float, int, _Task | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        for number in range(count):
            threading.Thread(target=self._work, name=f"{name}-{number}", daemon=True).start()

    async def run(
        self, run_part: Callable[[int], None], parts: int, seconds: float, threads: float = math.inf
    ) -> float:
        """Run every part and return when the first began. Cancelling, or an error, drops those not yet begun."""
        task = _Task(run_part, parts, seconds, lanes=int(min(parts, self.count, threads)))
        for _ in range(task.lanes):
            self._put(task, seconds)
        try:
            if error := await task.outcome:
                raise error
            return task.started
        finally:
            task.run_part = None  # a dropped task stays in the queue for a while, but its tensors must not
            while task.running and self._waits_for_parts:
                await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        """Waits for nothing: a warm-up that is under way must not delay the process's exit."""
        for _ in range(self.count):
            self._queue.put((math.inf, next(self._order), None))

    def _put(self, task: _Task, seconds_left: float) -> None:
        # The earliest possible finish goes first: short work overtakes long work, but never for ever.
        self._queue.put((time.perf_counter() + seconds_left, next(self._order), task))

    def _work(self) -> None:
        while self._step(self._queue.get()[2]):  # no local variable here may keep a finished job's tensors alive
            pass

    def _step(self, task: _Task | None) -> bool:
        if task is None:
            return False
        part, failure = next(task.next_part), None
        if part < task.parts and (run_part := task.run_part):
            task.running.add(part)
            task.started = min(task.started, time.perf_counter())
            try:
                run_part(part)
            except Exception as error:
                failure = error
            del run_part
            task.running.remove(part)
            if not failure and part + 1 < task.parts:
                self._put(task, task.seconds * (1 - (part + 1) / task.parts))
                return True
        with contextlib.suppress(RuntimeError):  # the loop has closed
            task.loop.call_soon_threadsafe(task.end_lane, failure)
        return True
