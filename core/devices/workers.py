"""A device's threads. They take work one part at a time, so a small job gets in between the parts of a large one."""

import asyncio
import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable

RunPart = Callable[[int], object]


class _SplitWork:
    """Parts that any threads may take. `on_end` is called once no part is running and none is left."""

    def __init__(self, run_part: RunPart, parts: int, seconds: float, on_end: Callable[[], object]) -> None:
        self._run_part: RunPart | None = run_part
        self._parts, self._seconds, self._on_end = parts, seconds, on_end
        self._lock, self._begun, self._running = threading.Lock(), 0, 0
        self.started = math.inf
        self.error: Exception | None = None

    @property
    def share_begun(self) -> float:
        return self._begun / self._parts

    @property
    def seconds_left(self) -> float:
        return self._seconds * (1 - self.share_begun)

    def run_next(self) -> bool:
        """Returns whether parts are left."""
        with self._lock:
            run_part, part = self._run_part, self._begun
            if run_part is None:
                return False
            self._begun, self._running, self.started = (
                part + 1,
                self._running + 1,
                min(self.started, time.perf_counter()),
            )
            self._run_part = run_part if self._begun < self._parts else None
        try:
            run_part(part)
        except Exception as error:
            self.error, self._run_part = error, None
        finally:
            del run_part  # it holds the tensors, which whoever waits for the end is about to free
            with self._lock:
                self._running -= 1
                has_ended = not (self._running or self._run_part)
        if has_ended:
            self._on_end()
        return self._run_part is not None

    def drop(self) -> bool:
        """Begin no more parts. Returns whether some are still running."""
        with self._lock:
            self._run_part = None
            return self._running > 0


class Workers:
    def __init__(self, name: str, count: int, waits_for_parts: bool = True) -> None:
        self.count, self._waits_for_parts = count, waits_for_parts
        self._queue: queue.PriorityQueue[tuple[float, int, _SplitWork | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        for number in range(count):
            threading.Thread(target=self._work, name=f"{name}-{number}", daemon=True).start()

    async def run(self, run_part: RunPart, parts: int, seconds: float, threads: float = math.inf) -> float:
        """Run every part and return when the first began. Cancelling, or an error, drops those not yet begun."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def on_end() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        work = _SplitWork(run_part, parts, seconds, on_end)
        for _ in range(int(min(parts, self.count, threads))):
            self._put(work)
        try:
            await ended.wait()
        finally:
            if work.drop() and self._waits_for_parts:
                await ended.wait()
        if work.error:
            raise work.error
        return work.started

    def run_blocking(
        self, run_part: RunPart, parts: int, threads: int, takes_part: bool, progress: Callable[[float], object] | None
    ) -> None:
        """The same without an event loop. If the calling thread `takes_part`, it counts among the `threads`."""
        ended = threading.Event()
        work = _SplitWork(run_part, parts, 0, ended.set)
        for _ in range(min(parts, self.count, threads) - takes_part):
            self._put(work)
        try:
            while (takes_part and work.run_next()) or not ended.wait(0.1):
                if progress:
                    progress(work.share_begun)
        finally:
            work.drop()
        if work.error:
            raise work.error

    def close(self) -> None:
        """Waits for nothing: a warm-up that is under way must not delay the process's exit."""
        for _ in range(self.count):
            self._queue.put((math.inf, next(self._order), None))

    def _put(self, work: _SplitWork) -> None:
        # The earliest possible finish goes first: short work overtakes long work, but never for ever.
        self._queue.put((time.perf_counter() + work.seconds_left, next(self._order), work))

    def _work(self) -> None:
        while work := self._queue.get()[2]:
            if work.run_next():
                self._put(work)
            del work  # or its error would keep a finished job's tensors alive while this thread waits
