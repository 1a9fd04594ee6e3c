"""What every device shares: workers, a bounded queue, health, figures, and compiling out of everyone's way."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel, Field

from poolserve.core.devices.errors import DeviceFailure, QueueFull
from poolserve.core.devices.workers import Workers
from poolserve.core.job import Job
from poolserve.kernels.plan import Plan

_STEP_SECONDS = 0.1  # what a step of unknown length counts as in the queue
_CONVERTED_PER_PART = 8 << 20  # bytes


@dataclass(frozen=True)
class DeviceOptions:
    """The service fills these from its settings of the same names. The defaults suit a program that calls directly."""

    workers: int = 1  # processes that share the machine
    cpu_threads: int | None = None
    cuda_streams: int = 4
    cuda_memory_bytes: int | None = None
    max_work_seconds: float = math.inf
    max_queued_jobs: int = 256
    room_wait_seconds: float = 3


class DeviceInfo(BaseModel):
    name: str
    kind: str
    simulated: bool
    healthy: bool
    workers: int
    queue_limit: int
    active: int = Field(description="Jobs waiting or running now.")
    completed: int
    failed: int
    dropped: int = Field(description="Jobs whose client had gone.")
    rejected: int = Field(description="Jobs that found the queue full.")
    queue_seconds: float
    compute_seconds: float
    details: dict[str, str | int | float]


class Device(ABC):
    kind: str
    simulated = False
    runs_on_any_thread = False

    def __init__(self, name: str, workers: int, options: DeviceOptions) -> None:
        self.name, self.healthy, self._options = name, True, options
        self.workers = Workers(name, workers)
        self._compiler = Workers(f"{name}-compiler", 2, waits_for_parts=False)  # one may be warming up
        self._places = asyncio.Semaphore(options.max_queued_jobs)
        self._counts = dict.fromkeys(("active", "completed", "failed", "dropped", "rejected"), 0)
        self._queue_seconds = self._compute_seconds = 0.0

    @abstractmethod
    def estimate_seconds(self, plan: Plan) -> float:
        """The time that the job would take here, copies included. `auto` picks the lowest; it must be cheap."""

    @abstractmethod
    def execute(self, job: Job, part: int, parts: int) -> None:
        """Compute one part of the job, on one of this device's threads."""

    @abstractmethod
    def warm_up(self) -> None:
        """Runs once on a background thread. The service is ready when every device has returned from it."""

    def compile_the_rest(self) -> None:
        """Runs once on a background thread, after the service is ready."""
        return

    @abstractmethod
    def is_compiled(self, plan: Plan) -> bool: ...

    @abstractmethod
    def compile_for(self, plan: Plan) -> None:
        """Runs on a thread of its own, never on a worker."""

    def parts(self, plan: Plan) -> int:
        return 1

    def parts_alone(self, plan: Plan, threads: int) -> int:
        """For a job that shares the device with no other."""
        return self.parts(plan)

    def scratch_bytes(self, plan: Plan) -> int:
        """The host memory that each thread takes while it works on the job."""
        return 0

    def is_brief(self, plan: Plan, seconds: float) -> bool:
        return self.estimate_seconds(plan) < seconds

    def is_instant(self, plan: Plan) -> bool:
        """Whether the job is so small that handing it to a thread would cost more than running it."""
        return False

    def details(self) -> dict[str, str | int | float]:
        return {}

    def run_now(self, job: Job) -> tuple[float, float]:
        """Run an instant job on the calling thread, with the same answer as `run`."""
        began = time.perf_counter()
        try:
            self.execute(job, 0, 1)
        except Exception as error:
            self._record_failure(error)
            raise
        return self._record(began, began)

    async def run(self, job: Job, threads: int) -> tuple[float, float]:
        """On at most so many threads. Returns the seconds spent waiting and computing."""
        arrived = time.perf_counter()
        self._counts["active"] += 1
        try:
            if not self.is_compiled(plan := job.plan):
                await self._compiler.run(lambda _: self.compile_for(plan), 1, 0)
            began = await self._run_in_queue(job, self.parts(job.plan), threads)
        except BaseException as error:
            self._record_failure(error)
            raise
        finally:
            self._counts["active"] -= 1
        return self._record(arrived, began)

    async def run_steps(self, advance: Callable[[], bool]) -> None:
        """Call `advance` on a worker until it returns False. Other jobs get in between, and so does cancelling."""
        has_more = [True]
        await self._take_place()
        try:
            while has_more.pop():
                await self.workers.run(lambda _: has_more.append(advance()), 1, _STEP_SECONDS)
        finally:
            self._places.release()

    def run_blocking(self, job: Job, threads: int | None, progress: Callable[[float], object] | None) -> None:
        """Convert and run a job for a program that waits for it. It passes no queue and enters no figures."""
        threads, run, takes_part = threads or self.workers.count, self.workers.run_blocking, self.runs_on_any_thread
        if job.conversions:
            shares = -(-job.converted_bytes // _CONVERTED_PER_PART)
            job.convert() if shares < 2 else run(lambda part: job.convert(part, shares), shares, threads, True, None)
        parts = self.parts_alone(job.plan, threads) if job.plan.output_size else 0
        if parts == 1 and takes_part:
            self.execute(job, 0, 1)
        elif parts:
            run(lambda part: self.execute(job, part, parts), parts, threads, takes_part, progress)
        if progress:
            progress(1.0)

    async def start(self) -> None:
        try:
            await self._compiler.run(lambda _: self.warm_up(), 1, 0)
        except Exception as error:
            self._mark_unhealthy(error)

    async def finish_compiling(self) -> None:
        await self._compiler.run(lambda _: self.compile_the_rest(), 1, 0)

    def close(self) -> None:
        self.workers.close()
        self._compiler.close()

    def info(self) -> DeviceInfo:
        return DeviceInfo(
            name=self.name,
            kind=self.kind,
            simulated=self.simulated,
            healthy=self.healthy,
            workers=self.workers.count,
            queue_limit=self._options.max_queued_jobs,
            queue_seconds=self._queue_seconds,
            compute_seconds=self._compute_seconds,
            details=self.details(),
            **self._counts,
        )

    async def _run_in_queue(self, job: Job, parts: int, threads: int) -> float:
        await self._take_place()
        try:
            seconds = self.estimate_seconds(job.plan)
            return await self.workers.run(lambda n: self.execute(job, n, parts), parts, seconds, threads)
        finally:
            self._places.release()

    async def _take_place(self) -> None:
        try:
            async with asyncio.timeout(self._options.room_wait_seconds):
                await self._places.acquire()
        except TimeoutError:
            raise QueueFull(f"the queue of {self.name} is full (max_queued_jobs)") from None

    def _record(self, arrived: float, began: float) -> tuple[float, float]:
        queued, computed = began - arrived, time.perf_counter() - began
        self._counts["completed"] += 1
        self._queue_seconds += queued
        self._compute_seconds += computed
        return queued, computed

    def _record_failure(self, error: BaseException) -> None:
        self._counts[{asyncio.CancelledError: "dropped", QueueFull: "rejected"}.get(type(error), "failed")] += 1
        if isinstance(error, DeviceFailure):
            self._mark_unhealthy(error)

    def _mark_unhealthy(self, error: Exception) -> None:
        self.healthy = False
        logging.getLogger("poolserve").error("device %s is unhealthy", self.name, exc_info=error)
