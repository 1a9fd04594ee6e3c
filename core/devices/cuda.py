"""A GPU as a device. Each of its threads has a stream, so one part's copies overlap another's kernels."""

import contextlib
import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from numba import cuda

from poolserve.core.devices.base import Device, DeviceOptions
from poolserve.core.devices.errors import DeviceFailure, DeviceUnavailable, OutOfMemory
from poolserve.core.job import Job
from poolserve.core.tensors.elements import LimitError
from poolserve.kernels import cpu
from poolserve.kernels.cuda import costs, runtime
from poolserve.kernels.cuda.schedule import Schedule
from poolserve.kernels.plan import Plan, PositionError
from poolserve.schemas.operator.geometry import ceil_div

_PART_BYTES = 16 << 20
_MARGIN = 2  # estimates are rough, so `auto` leaves the CPU only for a clear gain


class CudaDevice(Device):
    kind = "cuda"
    simulated = runtime.SIMULATED

    def __init__(self, number: int, options: DeviceOptions) -> None:
        super().__init__(f"cuda:{number}", options.cuda_streams, options)
        self._gpu = cuda.gpus[number]
        self._local = threading.local()  # has each thread's `runtime.Worker`
        self._background = ThreadPoolExecutor(1, f"{self.name}-background")
        # `warm_up` measures these.
        self._costs: costs.Costs | None = None
        self._stream_budget = 0  # the bytes of the GPU's memory that each thread may use
        self._handicap = math.inf  # makes its seconds comparable with the CPU's estimates

    def warm_up(self) -> None:
        with self._gpu:
            free = min(cuda.current_context().get_memory_info().free, 2**40)  # the simulator says infinity
            budget = self._options.cuda_memory_bytes or free // 2
            self._stream_budget = budget // self._options.workers // self.workers.count
            self._costs = costs.Costs.of(runtime.Worker(costs.PROBE_BYTES).fill)
        # `auto` compares with the CPU's estimates, so allow for how far off those are on this machine.
        probes = (costs.COPYING, costs.COMPUTING)
        overestimates = [cpu.estimate_seconds(plan) / costs.measure(cpu.fill, plan) for plan in probes]
        self._handicap = _MARGIN * max(overestimates)

    def estimate_seconds(self, plan: Plan) -> float:
        """Return infinity for a job that could not start at once. If it would gain, compile it for next time."""
        if self._costs is None or cpu.estimate_seconds(plan) < self._handicap * self._costs.seconds_per_launch:
            return math.inf
        if any(schedule.nbytes > self._stream_budget for schedule in self._schedules(plan)):
            return math.inf
        seconds = self._handicap * self._costs.seconds(plan)
        if self.is_compiled(plan):
            return seconds
        if seconds < cpu.estimate_seconds(plan):
            self._background.submit(self.compile_for, plan)
        return math.inf

    def is_brief(self, plan: Plan, seconds: float) -> bool:
        return self._costs is None or self._costs.seconds(plan) < seconds

    def parts(self, plan: Plan) -> int:
        needed = runtime.schedule_for(plan, plan.outer).nbytes
        part_bytes = min(_PART_BYTES, self._stream_budget // 2 + 1)
        return min(ceil_div(needed, part_bytes), runtime.most_parts(plan))

    def is_compiled(self, plan: Plan) -> bool:
        return all(map(runtime.is_compiled, self._schedules(plan)))

    def compile_for(self, plan: Plan) -> None:
        with self._errors_explained(), self._gpu:
            for schedule in self._schedules(plan):
                runtime.compile_for(schedule)

    def execute(self, job: Job, part: int, parts: int) -> None:
        if self._costs is None:
            raise DeviceUnavailable(f"{self.name} is still starting")
        # The CPU's estimate admitted the job, but here a window's cost grows with its sides.
        seconds = self._costs.seconds(job.plan)
        allowed = self._options.max_work_seconds
        if seconds > allowed:
            raise LimitError(f"the estimated work on {self.name} in seconds", "max_work_seconds", allowed, seconds)
        with self._errors_explained(), self._gpu:
            if not hasattr(self._local, "worker"):
                self._local.worker = runtime.Worker(self._stream_budget)
            self._local.worker.fill(job.plan, *job.arrays, part, parts)

    def details(self) -> dict[str, str | int | float]:
        model = "Numba's CUDA simulator" if runtime.SIMULATED else self._gpu.name
        measured = asdict(self._costs) if self._costs else {}
        return {"model": model, "stream_memory_bytes": self._stream_budget, **measured}

    def close(self) -> None:
        super().close()
        self._background.shutdown(cancel_futures=True)

    def _schedules(self, plan: Plan) -> list[Schedule]:
        """Return the schedules of a job's parts. There are two if the parts cannot all have equally many planes."""
        parts = self.parts(plan)
        plane_counts = {plan.outer // parts, ceil_div(plan.outer, parts)}
        return [runtime.schedule_for(plan, planes) for planes in plane_counts]

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        """Turn the driver's errors into ours. The device has failed only if it cannot run a trivial job either.

        So no request can disable it.
        """
        try:
            yield
        except PositionError:
            raise
        except Exception as error:
            # Numba and cuda.core each have their own class for the driver's errors.
            if isinstance(error, MemoryError) or "CUDA_ERROR_OUT_OF_MEMORY" in str(error):
                raise OutOfMemory(f"{self.name} is out of memory: {error}") from error
            try:
                with self._gpu:
                    costs.measure(runtime.Worker(costs.PROBE_BYTES).fill, costs.IDLE)
            except Exception:
                raise DeviceFailure(f"{self.name} has failed; the log has the cause") from error
            raise
