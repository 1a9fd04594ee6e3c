"""What every device shares: workers, a bounded queue, health, figures, and compiling out of everyone's way."""

import asyncio
import functools
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from pydantic import BaseModel, Field

from poolserve.core.devices.errors import DeviceFailure, QueueFull
from poolserve.core.devices.workers import Workers
from poolserve.core.job import Job
from poolserve.core.typing import Progress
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


class Timings(NamedTuple):
    """The seconds that one job took."""

    queue_seconds: float
    compute_seconds: float


@dataclass
class _Tally:
    """The fields of `DeviceInfo` that change with each job."""

    active: int = 0
    completed: int = 0
    failed: int = 0
    dropped: int = 0
    rejected: int = 0
    queue_seconds: float = 0.0
    compute_seconds: float = 0.0


class Device(ABC):
    """A kind of device says how it estimates, compiles and computes. This class runs jobs by those answers."""

    kind: str
    simulated = False
    runs_on_any_thread = False  # if not, only its own workers may call `execute`

    def __init__(self, name: str, workers: int, options: DeviceOptions) -> None:
        self.name = name
        self.healthy = True
        self.workers = Workers(name, workers)
        self._options = options
        self._compiler = Workers(f"{name}-compiler", 2, waits_for_parts=False)  # one may be warming up
        self._places = asyncio.Semaphore(options.max_queued_jobs)
        self._tally = _Tally()

    @abstractmethod
    def estimate_seconds(self, plan: Plan) -> float:
        """Estimate the job's time here, copies included. `auto` asks every device for each job, so be quick."""

    @abstractmethod
    def execute(self, job: Job, part: int, parts: int) -> None:
        """Compute one part of the job, on one of this device's threads."""

    @abstractmethod
    def warm_up(self) -> None:
        """Prepare for jobs, once and on a background thread. The service is ready when every device has done so."""

    def compile_the_rest(self) -> None:
        """Compile the kernels that `warm_up` left out, once and on a background thread, after the service is ready."""
        return

    @abstractmethod
    def is_compiled(self, plan: Plan) -> bool:
        """Return whether the job can run without compiling anything."""

    @abstractmethod
    def compile_for(self, plan: Plan) -> None:
        """Compile the job's kernels. This runs on a thread of its own, never on a worker."""

    def parts(self, plan: Plan) -> int:
        """Return into how many parts to split a job, so that other jobs can get in between them."""
        return 1

    def parts_alone(self, plan: Plan, threads: int) -> int:
        """Return into how many parts to split a job that shares the device with no other."""
        return self.parts(plan)

    def scratch_bytes(self, plan: Plan) -> int:
        """Return the host memory that each thread takes while it works on the job."""
        return 0

    def is_brief(self, plan: Plan, seconds: float) -> bool:
        """Return whether the job should take less than so many seconds."""
        return self.estimate_seconds(plan) < seconds

    def is_instant(self, plan: Plan) -> bool:
        """Return whether the job is so small that handing it to a thread would cost more than running it."""
        return False

    def details(self) -> dict[str, str | int | float]:
        """Return what `DeviceInfo` shows of this kind of device only."""
        return {}

    def run_now(self, job: Job) -> Timings:
        """Run an instant job on the calling thread, without passing the queue."""
        began = time.perf_counter()
        try:
            self.execute(job, 0, 1)
        except Exception as error:
            self._record_failure(error)
            raise
        return self._record_success(began, began)

    async def run(self, job: Job, threads: int) -> Timings:
        """Compile for a job if need be, queue it, and run it on at most so many threads."""
        arrived = time.perf_counter()
        self._tally.active += 1
        try:
            plan = job.plan
            if not self.is_compiled(plan):
                await self._run_on_compiler(lambda: self.compile_for(plan))
            began = await self._run_in_queue(job, threads)
        except BaseException as error:
            self._record_failure(error)
            raise
        finally:
            self._tally.active -= 1
        return self._record_success(arrived, began)

    async def run_steps(self, advance: Callable[[], bool]) -> None:
        """Call `advance` on a worker until it returns False. Other jobs get in between, and so does cancelling."""
        has_more = True

        def run_step(_: int) -> None:
            nonlocal has_more
            has_more = advance()

        await self._take_place()
        try:
            while has_more:
                await self.workers.run(run_step, parts=1, seconds=_STEP_SECONDS)
        finally:
            self._places.release()

    def run_blocking(self, job: Job, threads: int | None, progress: Progress | None) -> None:
        """Convert and run a job for a program that waits for it. It passes no queue and is not counted."""
        threads = threads or self.workers.count
        if job.conversions:
            self._convert_blocking(job, threads)
        if job.plan.output_size:
            parts = self.parts_alone(job.plan, threads)
            if parts == 1 and self.runs_on_any_thread:
                self.execute(job, 0, 1)
            elif parts:
                run_part = functools.partial(self.execute, job, parts=parts)
                self.workers.run_blocking(run_part, parts, threads, self.runs_on_any_thread, progress)
        if progress:
            progress(1.0)

    def _convert_blocking(self, job: Job, threads: int) -> None:
        parts = math.ceil(job.converted_bytes / _CONVERTED_PER_PART)
        if parts < 2:
            job.convert()
            return
        self.workers.run_blocking(lambda part: job.convert(part, parts), parts, threads, takes_part=True, progress=None)

    async def start(self) -> None:
        """Warm up. A device on which that fails is marked unhealthy, and the service goes on without it."""
        try:
            await self._run_on_compiler(self.warm_up)
        except Exception as error:
            self._mark_unhealthy(error)

    async def finish_compiling(self) -> None:
        await self._run_on_compiler(self.compile_the_rest)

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
            details=self.details(),
            **asdict(self._tally),
        )

    async def _run_on_compiler(self, task: Callable[[], None]) -> None:
        await self._compiler.run(lambda _: task(), parts=1, seconds=0)

    async def _run_in_queue(self, job: Job, threads: int) -> float:
        """Run a job when its turn comes, and return the time at which it began."""
        parts = self.parts(job.plan)
        await self._take_place()
        try:
            seconds = self.estimate_seconds(job.plan)
            return await self.workers.run(lambda part: self.execute(job, part, parts), parts, seconds, threads)
        finally:
            self._places.release()

    async def _take_place(self) -> None:
        """Wait briefly for a place in the queue, or raise `QueueFull`."""
        try:
            async with asyncio.timeout(self._options.room_wait_seconds):
                await self._places.acquire()
        except TimeoutError:
            raise QueueFull(f"the queue of {self.name} is full (max_queued_jobs)") from None

    def _record_success(self, arrived: float, began: float) -> Timings:
        timings = Timings(began - arrived, time.perf_counter() - began)
        self._tally.completed += 1
        self._tally.queue_seconds += timings.queue_seconds
        self._tally.compute_seconds += timings.compute_seconds
        return timings

    def _record_failure(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError):
            self._tally.dropped += 1
        elif isinstance(error, QueueFull):
            self._tally.rejected += 1
        else:
            self._tally.failed += 1
        if isinstance(error, DeviceFailure):
            self._mark_unhealthy(error)

    def _mark_unhealthy(self, error: Exception) -> None:
        self.healthy = False
        logging.getLogger("poolserve").error("device %s is unhealthy", self.name, exc_info=error)
