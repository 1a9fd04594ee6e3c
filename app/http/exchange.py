"""One request's way through the service, whichever protocol it speaks."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

from starlette.types import Receive, Scope

from poolserve.app.http.body import Body
from poolserve.app.http.memory.budget import Lease
from poolserve.app.http.pace import Pace
from poolserve.app.http.problems import ClientGone
from poolserve.app.http.service import Service
from poolserve.core.tensors import documents
from poolserve.core.tensors.elements import LimitError
from poolserve.schemas.names import find_operator

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_INSTANT_BYTES = 1 << 18
SCAN_SPEEDUP = 32  # searching text or decoding base64 runs at the speed of a copy, unlike casts and parsing
_TEXT_COST = 16  # how much slower numbers are to read or write as text than as bytes, roughly
_LIST_HEADERS = frozenset([b"accept", b"content-encoding"])


async def offload_if_large(size: int, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Work that passes over `size` bytes: on the event loop if they are few, else on a thread."""
    return function(*arguments) if size <= _INSTANT_BYTES else await asyncio.to_thread(function, *arguments)


def _joined(headers: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Several lines of a header that holds a list mean the same as one line with commas."""
    names = _LIST_HEADERS.intersection(name for name, _ in headers)
    return {wanted: b",".join(value for name, value in headers if name == wanted) for wanted in names}


class Exchange:
    """The middleware makes one for every request, and afterwards logs what is recorded here and frees its memory."""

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
        self.operator_as_written = ""
        self.timings: tuple[float, float] | None = None  # in the queue, and computing

    @staticmethod
    def of(scope: Mapping[str, Any]) -> "Exchange":
        """From a scope or a Starlette request."""
        exchange: Exchange = scope["poolserve.exchange"]
        return exchange

    def begin(self, operator: str) -> None:
        """Refuse an unknown operator, or any while draining, before the body is read."""
        self.operator = find_operator(operator).name
        self.operator_as_written = operator
        self.service.check_accepting()

    async def parse_json(self, text: memoryview, find_tensors: documents.FindTensors | None = None) -> dict[str, Any]:
        """Without `find_tensors`, the text is taken to hold none."""
        if not documents.is_utf8(text):
            await self.lease.reserve(4 * min(len(text), self.settings.max_json_bytes))
        document = await offload_if_large(
            len(text) // SCAN_SPEEDUP, documents.Document, text, self.settings.max_json_bytes, bool(find_tensors)
        )
        await self.lease.reserve(size := document.parsed_bytes)
        return await offload_if_large(
            size, document.parse, find_tensors or (lambda _: ()), self.settings.max_json_depth
        )

    def check_text_size(self, items: int) -> None:
        """Refuse a JSON reply of this many numbers and lists, if it is over the limit."""
        if 4 * items > (allowed := self.settings.max_json_bytes):
            what = "the size of a reply in plain numbers, at 4 bytes for each number and each list,"
            raise LimitError(what, "max_json_bytes", allowed, 4 * items)

    async def reserve_text(self, items: int) -> int:
        """Make room to write this many numbers and lists as JSON. Returns the size to give `offload_if_large`."""
        await self.lease.reserve(64 * items)
        return _TEXT_COST * items

    async def search(self, search: Callable[[], T], is_batch: bool = False) -> T:
        """Run a translation or, which takes longer, a batch of them. `search` must be picklable."""
        return await self.unless_gone(self.service.searches.run(search, self.client, is_batch), not is_batch)

    async def unless_gone(self, work: Awaitable[T], is_brief: bool) -> T:
        """Wait for the work, but drop it if the client goes or the request is evicted."""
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
