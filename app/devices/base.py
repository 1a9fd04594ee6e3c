"""What every device shares: workers, a bounded queue, health, figures, and compiling out of everyone's way."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from pydantic import BaseModel, Field

from poolserve.app.devices.workers import Workers
from poolserve.app.problems import Problem
from poolserve.app.settings import Settings
from poolserve.kernels.plan import Array, Plan


class OutOfMemory(Problem):
    """The device has no room for this job just now. Only this request fails."""

    def __init__(self, detail: str) -> None:
        super().__init__(503, detail)


class DeviceFailure(Problem):
    """The device itself is broken: it is marked unhealthy and gets no more jobs."""

    def __init__(self, detail: str) -> None:
        super().__init__(503, detail)


class QueueFull(Problem):
    pass


@dataclass
class Job:
    """Arrays are C-ordered, native-endian, aligned and writable. `output` holds old bytes: write every one."""

    plan: Plan
    x: Array
    output: Array
    indices: Array | None  # written by max pooling; read, as int64, by unpooling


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

    def __init__(self, name: str, workers: int, settings: Settings) -> None:
        self.name, self.healthy, self._settings = name, True, settings
        self.workers = Workers(name, workers)
        self._compiler = Workers(f"{name}-compiler", 1, waits_for_parts=False)
        self._places = asyncio.Semaphore(settings.max_queued_jobs)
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

    @abstractmethod
    def is_compiled(self, plan: Plan) -> bool: ...

    @abstractmethod
    def compile_for(self, plan: Plan) -> None:
        """Runs on a thread of its own, never on a worker."""

    def parts(self, plan: Plan) -> int:
        return 1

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

    async def start(self) -> None:
        try:
            await self._compiler.run(lambda _: self.warm_up(), 1, 0)
        except Exception as error:
            self._mark_unhealthy(error)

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
            queue_limit=self._settings.max_queued_jobs,
            queue_seconds=self._queue_seconds,
            compute_seconds=self._compute_seconds,
            details=self.details(),
            **self._counts,
        )

    async def _run_in_queue(self, job: Job, parts: int, threads: int) -> float:
        try:
            async with asyncio.timeout(self._settings.room_wait_seconds):
                await self._places.acquire()
        except TimeoutError:
            raise QueueFull(503, f"the queue of {self.name} is full (max_queued_jobs)") from None
        try:
            seconds = self.estimate_seconds(job.plan)
            return await self.workers.run(lambda n: self.execute(job, n, parts), parts, seconds, threads)
        finally:
            self._places.release()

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
