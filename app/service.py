"""What all requests of one process share: devices, memory, plans and readiness."""

import asyncio
import contextlib
import dataclasses
import functools
import gc
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import pydantic_core

from poolserve.app.budget import Budget
from poolserve.app.devices.base import Device
from poolserve.app.devices.discovery import find_devices
from poolserve.app.logs import log
from poolserve.app.metrics import SHARED_FOLDER, Metrics
from poolserve.app.problems import Problem
from poolserve.app.searches import Searches
from poolserve.app.settings import Settings
from poolserve.app.turns import Turns
from poolserve.kernels import cpu
from poolserve.kernels.plan import Plan, Shape
from poolserve.schemas.tensors.elements import DType, LimitError, TensorError, check_shape
from poolserve.schemas.validation import plan_for

MAX_PARAMS_BYTES = 1 << 14
_LONG_AXIS = 2048


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.devices = {device.name: device for device in find_devices(settings)}
        largest_request = settings.max_body_bytes + settings.max_output_bytes
        self.budget = Budget(
            settings.max_inflight_bytes // settings.workers, largest_request, settings.room_wait_seconds
        )
        self.metrics, self.turns = Metrics(), Turns()
        self.searches = Searches(settings.max_queued_jobs, settings.room_wait_seconds)
        self.draining = self._warm = False
        self._folder = Path(os.environ[SHARED_FOLDER]) if settings.workers > 1 and SHARED_FOLDER in os.environ else None
        self._cached_plan = functools.lru_cache(512)(self._make_plan)

    @contextlib.asynccontextmanager
    async def running(self, _: object = None) -> AsyncIterator[dict[str, Any]]:
        """Gives the state that uvicorn hands to each connection."""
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

    def check_ready(self) -> None:
        """Raises 503 unless every worker has warmed up, as the next request may reach any of them."""
        self.check_accepting()
        if not self._warm or (self._folder and len(list(self._folder.glob("ready-*"))) < self.settings.workers):
            raise Problem(503, "the kernels are still being compiled")
        if not self.devices["cpu"].healthy:
            raise Problem(503, "the CPU kernels could not be loaded; the server's log has the cause")

    def check_accepting(self) -> None:
        if self.draining:
            raise Problem(503, "the server is shutting down")

    def plan(self, operator: str, params: Mapping[str, Any], shape: Shape, dtype: DType, strict: bool) -> Plan:
        """The plan of a job that breaks no rule and passes no limit."""
        text = pydantic_core.to_json(params)  # as a key, it tells 1 from 1.0 and true
        if len(text) > MAX_PARAMS_BYTES:
            raise Problem(413, f"the parameters are longer than {MAX_PARAMS_BYTES} bytes")
        plan = self._cached_plan(operator, text, shape, dtype, strict)
        # Back ends keep tables on a plan, and for a long axis the cache must not keep those alive.
        return plan if all(axis.size + axis.out <= _LONG_AXIS for axis in plan.axes) else dataclasses.replace(plan)

    def _make_plan(self, operator: str, params: bytes, shape: Shape, dtype: DType, strict: bool) -> Plan:
        plan = plan_for(operator, pydantic_core.from_json(params), shape, dtype.newbyteorder("="), strict)
        if plan.output_bytes > (allowed := self.settings.max_output_bytes):
            raise LimitError("the output's size in bytes", "max_output_bytes", allowed, plan.output_bytes)
        try:
            check_shape(plan.output_shape)
        except TensorError as error:
            raise Problem(413, f"the output's {error}") from None
        if plan.output_size and (seconds := cpu.estimate_seconds(plan)) > self.settings.max_work_seconds:
            raise LimitError(
                "the estimated work in seconds", "max_work_seconds", self.settings.max_work_seconds, seconds
            )
        return plan

    def pick_device(self, name: str, plan: Plan) -> Device:
        if name == "auto":
            usable = [device for device in self.devices.values() if device.healthy and not device.simulated]
            if len(usable) > 1:
                return min(usable, key=lambda device: device.estimate_seconds(plan))
            name = usable[0].name if usable else "cpu"
        if name not in self.devices:
            raise Problem(422, f"there is no device {name[:40]!r}; choose from auto, {', '.join(self.devices)}")
        if not self.devices[name].healthy:
            raise Problem(503, f"{name} has failed and takes no more jobs")
        return self.devices[name]
