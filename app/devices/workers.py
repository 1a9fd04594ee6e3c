"""A device's threads. They take a job one part at a time, so a small job gets in between the parts of a large one."""

import asyncio
import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable


class _Task:
    def __init__(self, run_part: Callable[[int], None], parts: int, seconds: float, lanes: int) -> None:
        self.run_part, self.parts, self.seconds, self.lanes = run_part, parts, seconds, lanes
        self.loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[BaseException | None] = self.loop.create_future()
        self.next_part = itertools.count()
        self.started = math.inf

    def end_lane(self, error: BaseException | None) -> None:
        self.lanes -= 1
        if not self.outcome.done() and (error or not self.lanes):
            self.outcome.set_result(error)


class Workers:
    def __init__(self, name: str, count: int) -> None:
        self.count = count
        self._queue: queue.PriorityQueue[tuple[float, int, _Task | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        for number in range(count):
            threading.Thread(target=self._work, name=f"{name}-{number}", daemon=True).start()

    async def run(self, run_part: Callable[[int], None], parts: int, seconds: float) -> float:
        """Run every part and return when the first began. Cancelling, or an error, drops those not yet begun."""
        task = _Task(run_part, parts, seconds, lanes=min(parts, self.count))
        for _ in range(task.lanes):
            self._put(task, seconds)
        if error := await task.outcome:
            raise error
        return task.started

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
        if part < task.parts and not task.outcome.done():
            task.started = min(task.started, time.perf_counter())
            try:
                task.run_part(part)
            except Exception as error:
                failure = error
            if not failure and part + 1 < task.parts:
                self._put(task, task.seconds * (1 - (part + 1) / task.parts))
                return True
        with contextlib.suppress(RuntimeError):  # the loop has closed
            task.loop.call_soon_threadsafe(task.end_lane, failure)
        return True
