"""What all requests of one process share: devices, memory, limits and readiness."""

import asyncio
import contextlib
import dataclasses
import gc
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from poolserve.app.http.memory.budget import Budget
from poolserve.app.http.problems import Problem
from poolserve.app.http.searches import Searches
from poolserve.app.http.turns import Turns
from poolserve.app.settings import Settings
from poolserve.app.telemetry.logs import log
from poolserve.app.telemetry.metrics import SHARED_FOLDER, Metrics
from poolserve.core.call import Signature, signature_of
from poolserve.core.devices.base import DeviceOptions
from poolserve.core.devices.discovery import find_devices
from poolserve.core.tensors.elements import LimitError, TensorError, check_shape
from poolserve.kernels import cpu
from poolserve.kernels.plan import Plan, Shape
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.rules import RuleError

MAX_PARAMS_BYTES = 1 << 14
_LONG_AXIS = 2048


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        options = {field.name: getattr(settings, field.name) for field in dataclasses.fields(DeviceOptions)}
        self.devices = {device.name: device for device in find_devices(DeviceOptions(**options))}
        largest_request = settings.max_body_bytes + settings.max_output_bytes
        self.budget = Budget(
            settings.max_inflight_bytes // settings.workers, largest_request, settings.room_wait_seconds
        )
        self.metrics = Metrics()
        self.turns = Turns()
        self.searches = Searches(settings.max_queued_jobs, settings.room_wait_seconds)
        self.draining = False
        self._warm = False
        self._folder: Path | None = None  # through which several workers tell each other how far they are
        if settings.workers > 1 and SHARED_FOLDER in os.environ:
            self._folder = Path(os.environ[SHARED_FOLDER])

    @contextlib.asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[dict[str, Any]]:
        """Start the devices and close them afterwards. It yields the state that uvicorn hands to each connection."""
        chores = [asyncio.create_task(chore) for chore in (self._warm_up(), self.budget.buffers.release_idle())]
        try:
            yield {"turns": self.turns}
        finally:
            for chore in chores:
                chore.cancel()
            for device in self.devices.values():
                device.close()

    async def _warm_up(self) -> None:
        for device in self.devices.values():
            await device.start()
        gc.freeze()  # or each full collection would stall requests while it walks the compiler's objects
        self._warm = True
        if self._folder:
            (self._folder / f"ready-{os.getpid()}").touch()
        log("info", "ready", pid=os.getpid(), devices=list(self.devices))
        if self._folder:
            try:
                (self._folder / "compiling").touch(exist_ok=False)
            except FileExistsError:  # another worker fills the cache that all share
                return
        await self.devices["cpu"].finish_compiling()

    def check_ready(self) -> None:
        """Raise 503 unless every worker has warmed up, as the next request may reach any of them."""
        self.check_accepting()
        if not self._warm or not self._are_all_workers_warm():
            raise Problem(503, "the kernels are still being compiled")
        if not self.devices["cpu"].healthy:
            raise Problem(503, "the CPU kernels could not be loaded; the server's log has the cause")

    def _are_all_workers_warm(self) -> bool:
        if self._folder is None:
            return True
        return len(list(self._folder.glob("ready-*"))) >= self.settings.workers

    def check_accepting(self) -> None:
        if self.draining:
            raise Problem(503, "the server is shutting down")

    def admit(
        self, operator: str, params: Mapping[str, Any], shape: Shape, dtype: str, strict: bool, backward: bool
    ) -> Signature:
        """Return a call's signature, or raise if it breaks a rule or passes a limit."""
        if len(pydantic_core.to_json(params)) > MAX_PARAMS_BYTES:
            raise Problem(413, f"the parameters are longer than {MAX_PARAMS_BYTES} bytes")
        try:
            signature = signature_of(operator, params, shape, dtype, strict, backward)
        except RuleError as error:
            if cast := advised_cast(error.violations):
                error.add_note(f"add ?cast={cast} to the URL")
            raise
        plan = signature.plan
        self._check_limits(plan)
        # Back ends keep tables on a plan. Those of a long axis are large, and must not stay with the cached signature.
        if any(axis.size + axis.out > _LONG_AXIS for axis in plan.axes):
            return signature._replace(plan=dataclasses.replace(plan))
        return signature

    def _check_limits(self, plan: Plan) -> None:
        limits = self.settings
        if plan.output_bytes > limits.max_output_bytes:
            what = "the output's size in bytes"
            raise LimitError(what, "max_output_bytes", limits.max_output_bytes, plan.output_bytes)
        if not plan.output_size:  # an empty output takes no bytes, but its shape can still be too large for NumPy
            try:
                check_shape(plan.output_shape)
            except TensorError as error:
                raise Problem(413, f"the output's {error}") from None
        seconds = cpu.estimate_seconds(plan)
        if seconds > limits.max_work_seconds:
            raise LimitError("the estimated work in seconds", "max_work_seconds", limits.max_work_seconds, seconds)
