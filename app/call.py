"""One request's way through the service, whichever protocol it speaks."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from starlette.types import Receive, Scope

from poolserve.app.body import Body
from poolserve.app.budget import Lease
from poolserve.app.devices.base import Device, Job
from poolserve.app.pace import Pace
from poolserve.app.problems import ClientGone
from poolserve.app.service import Service
from poolserve.kernels.plan import Array, Plan, Reduction, Shape
from poolserve.schemas.tensors import documents, elements
from poolserve.schemas.tensors.elements import DType, LimitError
from poolserve.schemas.validation import find_operator

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_INSTANT_BYTES = 1 << 18
SCAN_SPEEDUP = 32  # searching text or decoding base64 runs at the speed of a copy, unlike casts and parsing
_TEXT_COST = 16  # how much slower numbers are to read or write as text than as bytes, roughly
_BRIEF_SECONDS = 1  # such work is finished for a client that has closed its sending side
_UNCOUNTED_SCRATCH = 1 << 20  # for each kernel thread
_LIST_HEADERS = frozenset([b"accept", b"content-encoding"])
_INT64 = np.dtype(np.int64)


async def in_turn(size: int, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Work that passes over `size` bytes: on the event loop if they are few, else on a thread."""
    return function(*arguments) if size <= _INSTANT_BYTES else await asyncio.to_thread(function, *arguments)


def _joined(headers: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Several lines of a header that holds a list mean the same as one line with commas."""
    names = _LIST_HEADERS.intersection(name for name, _ in headers)
    return {wanted: b",".join(value for name, value in headers if name == wanted) for wanted in names}


class Call:
    """Made by the middleware for every request. It reports what is recorded here, and frees the memory."""

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service, self.settings, self.began = service, service.settings, time.perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):
            self.headers |= _joined(scope["headers"])
        self.client: str = (scope.get("client") or ("",))[0]
        self.pace = Pace(self.settings.stall_seconds, service.turns)
        self.lease = Lease(service.budget, self.pace, self.client)
        self.body = Body(scope, receive, self.headers, self.settings.max_body_bytes, self.lease)
        self.operator = self.device = ""
        self.timings: tuple[float, float] | None = None  # in the queue, and computing

    @staticmethod
    def of(scope: Mapping[str, Any]) -> "Call":
        """From a scope or a Starlette request."""
        call: Call = scope["poolserve.call"]
        return call

    def begin(self, operator: str) -> None:
        """Refuse an unknown operator, or any while draining, before the body is read."""
        find_operator(operator)
        self.operator = operator
        self.service.check_accepting()

    async def parse_json(self, text: memoryview, long_lists: bool = False) -> dict[str, Any]:
        if not documents.is_utf8(text):
            await self.lease.reserve(4 * min(len(text), self.settings.max_json_bytes))
        document = await in_turn(
            len(text) // SCAN_SPEEDUP, documents.Document, text, self.settings.max_json_bytes, long_lists
        )
        await self.lease.reserve(size := document.parsed_bytes)
        return await in_turn(size, document.parse, self.settings.max_json_depth)

    async def reserve_text(self, values: int) -> int:
        """Make room to write `values` numbers as JSON text. Returns the size to give `in_turn` for that."""
        if 4 * values > (allowed := self.settings.max_json_bytes):
            raise LimitError(
                "the size of a reply in plain numbers, at 4 bytes each,", "max_json_bytes", allowed, 4 * values
            )
        await self.lease.reserve(64 * values)
        return _TEXT_COST * values

    async def allocate(self, shape: Shape, dtype: DType, size: int) -> Array:
        return np.ndarray(shape, dtype, await self.lease.allocate(size * dtype.itemsize))

    async def pool(
        self,
        params: Mapping[str, Any],
        x: Array,
        positions: Array | None = None,
        device: str = "auto",
        cast: DType | None = None,
        strict: bool = True,
    ) -> tuple[Array, Array | None]:
        """The output and indices of the operator given to `begin`. It may overwrite `x`, and `positions`, to unpool."""
        plan = self.service.plan(self.operator, params, x.shape, x.dtype if cast is None else cast, strict)
        runner = self.service.pick_device(device, plan)
        elements.check_indices(self.operator, plan.reduction is Reduction.UNPOOL, x.shape, positions)
        x = await self._as_kernel_input(x, plan.dtype)
        indices = None if positions is None else await self._as_kernel_input(positions, _INT64)
        job = Job(plan, x, await self.allocate(plan.output_shape, plan.dtype, plan.output_size), indices)
        if plan.index_dtype is not None:
            job.indices = await self.allocate(plan.output_shape, plan.index_dtype, plan.output_size)
        self.device = runner.name
        if plan.output_size and runner.is_instant(plan):
            self.timings = runner.run_now(job)
        elif plan.output_size:
            threads = await self._reserve_scratch(runner, plan)
            self.timings = await self._unless_gone(runner.run(job, threads), runner.is_brief(plan, _BRIEF_SECONDS))
        return job.output, None if plan.index_dtype is None else job.indices

    async def search(self, search: Callable[[], T], is_batch: bool = False) -> T:
        """Run a translation or, which takes longer, a batch of them. `search` must be picklable."""
        return await self._unless_gone(self.service.searches.run(search, self.client, is_batch), not is_batch)

    async def _reserve_scratch(self, device: Device, plan: Plan) -> int:
        """Returns how many threads may work on the job at once."""
        each, threads = device.scratch_bytes(plan), device.workers.count
        if each > _UNCOUNTED_SCRATCH:
            threads = min(threads, device.parts(plan), max(self.service.budget.limit // 3 // each, 1))
            await self.lease.reserve(threads * each)
        return threads

    async def _as_kernel_input(self, x: Array, dtype: DType) -> Array:
        flags = x.flags
        if flags.c_contiguous and flags.aligned and flags.writeable:
            if x.dtype == dtype:
                return x
            if x.dtype.newbyteorder() == dtype:
                return (await in_turn(x.nbytes, x.byteswap, True)).view(dtype)
        return await in_turn(x.nbytes, elements.cast, x, dtype, await self.allocate(x.shape, dtype, x.size))

    async def _unless_gone(self, work: Awaitable[T], is_brief: bool) -> T:
        job, gone = asyncio.ensure_future(work), asyncio.create_task(self.body.disconnected())
        connection = None if is_brief else self.body.connection
        try:
            with connection.needing_listener() if connection else contextlib.nullcontext():
                await self.pace.unless_evicted(asyncio.wait((job, gone), return_when=asyncio.FIRST_COMPLETED))
            if not job.done():
                raise ClientGone
            return job.result()
        finally:
            gone.cancel()
            if job.cancel():
                await asyncio.wait([job])  # its memory stays reserved until the threads have let go of it
