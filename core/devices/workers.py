"""A device's threads. They take work one part at a time, so a small job gets in between the parts of a large one."""

import asyncio
import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable

from poolserve.core.typing import Progress

RunPart = Callable[[int], object]  # computes the part with this number

_PROGRESS_SECONDS = 0.1


class _SplitWork:
    """Parts that any threads may take. `on_end` is called once no part is running and none is left."""

    def __init__(self, run_part: RunPart, parts: int, seconds: float, on_end: Callable[[], object]) -> None:
        self._run_part: RunPart | None = run_part  # None once no more parts may begin
        self._parts = parts
        self._seconds = seconds
        self._on_end = on_end
        self._lock = threading.Lock()
        self._begun = 0
        self._running = 0
        self.started = math.inf  # when the first part began
        self.error: Exception | None = None

    @property
    def share_begun(self) -> float:
        return self._begun / self._parts

    @property
    def seconds_left(self) -> float:
        return self._seconds * (1 - self.share_begun)

    def run_next(self) -> bool:
        """Run the next part, if there is one. Return whether any is left."""
        with self._lock:
            run_part = self._run_part
            if run_part is None:
                return False
            part = self._begun
            if part == 0:
                self.started = time.perf_counter()
            self._begun += 1
            self._running += 1
            if self._begun >= self._parts:
                self._run_part = None
        try:
            run_part(part)
        except Exception as error:
            self.error = error
            self._run_part = None
        finally:
            del run_part  # it holds the tensors, which whoever waits for the end is about to free
            with self._lock:
                self._running -= 1
                has_ended = self._running == 0 and self._run_part is None
        if has_ended:
            self._on_end()
        return self._run_part is not None

    def drop(self) -> bool:
        """Begin no more parts. Return whether some are still running."""
        with self._lock:
            self._run_part = None
            return self._running > 0


class Workers:
    """A fixed number of threads. With `waits_for_parts`, a cancelled `run` waits for the parts that have begun."""

    def __init__(self, name: str, count: int, waits_for_parts: bool = True) -> None:
        self.count = count
        self._waits_for_parts = waits_for_parts
        # Each item has its earliest finish, a number that breaks ties, and its work. None ends a thread.
        self._queue: queue.PriorityQueue[tuple[float, int, _SplitWork | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        for number in range(count):
            threading.Thread(target=self._serve, name=f"{name}-{number}", daemon=True).start()

    async def run(self, run_part: RunPart, parts: int, seconds: float, threads: float = math.inf) -> float:
        """Run every part, and return the time at which the first began. `seconds` estimates all parts together.

        Cancelling, or an error, drops the parts that have not begun.
        """
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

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
        self, run_part: RunPart, parts: int, threads: int, takes_part: bool, progress: Progress | None
    ) -> None:
        """Run every part without an event loop. If the calling thread `takes_part`, it counts among the `threads`."""
        ended = threading.Event()
        work = _SplitWork(run_part, parts, 0, ended.set)
        helpers = min(parts, self.count, threads)
        if takes_part:
            helpers -= 1
        for _ in range(helpers):
            self._put(work)
        try:
            while takes_part and work.run_next():
                if progress:
                    progress(work.share_begun)
            while not ended.wait(_PROGRESS_SECONDS):
                if progress:
                    progress(work.share_begun)
        finally:
            work.drop()
        if work.error:
            raise work.error

    def close(self) -> None:
        """Tell the threads to end, but do not wait: a warm-up that is under way must not delay the process's exit."""
        for _ in range(self.count):
            self._queue.put((math.inf, next(self._order), None))

    def _put(self, work: _SplitWork) -> None:
        # The earliest possible finish goes first: short work overtakes long work, but never for ever.
        self._queue.put((time.perf_counter() + work.seconds_left, next(self._order), work))

    def _serve(self) -> None:
        while True:
            _, _, work = self._queue.get()
            if work is None:
                return
            if work.run_next():
                self._put(work)
            del work  # or its error would keep a finished job's tensors alive while this thread waits
