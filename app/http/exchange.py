"""The state of one request, whichever API it speaks."""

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
    """Call a function that passes over `size` bytes: on the event loop if they are few, and else on a thread."""
    if size <= _INSTANT_BYTES:
        return function(*arguments)
    return await asyncio.to_thread(function, *arguments)


def _joined(headers: Sequence[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Join the lines of each header that holds a list, as several lines mean the same as one with commas."""
    joined = {}
    for list_name in _LIST_HEADERS:
        values = [value for name, value in headers if name == list_name]
        if values:
            joined[list_name] = b",".join(values)
    return joined


def _no_tensors(fields: object) -> list[Any]:
    return []


class Exchange:
    """The middleware makes one for every request, and afterwards logs what is recorded here and frees its memory."""

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service = service
        self.settings = service.settings
        self.began = time.perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):
            self.headers |= _joined(scope["headers"])
        address = scope.get("client")
        self.client: str = address[0] if address else ""
        self.pace = Pace(self.settings.stall_seconds, service.turns)
        self.lease = Lease(service.budget, self.pace, self.client)
        self.body = Body(scope, receive, self.headers, self.settings.max_body_bytes, self.lease)
        self.device = ""
        self.operator = ""
        self.operator_as_written = ""
        self.timings: tuple[float, float] | None = None  # in the queue, and computing

    @staticmethod
    def of(scope: Mapping[str, Any]) -> "Exchange":
        """Return the exchange of an ASGI scope or a Starlette request."""
        exchange: Exchange = scope["poolserve.exchange"]
        return exchange

    def begin(self, operator: str) -> None:
        """Refuse an unknown operator, or any while draining, before the body is read."""
        self.operator = find_operator(operator).name
        self.operator_as_written = operator
        self.service.check_accepting()

    async def parse_json(self, text: memoryview, find_tensors: documents.FindTensors | None = None) -> dict[str, Any]:
        """Parse a JSON object within the limits. Without `find_tensors`, it is taken to hold no tensor."""
        limit = self.settings.max_json_bytes
        if not documents.is_utf8(text):
            await self.lease.reserve(4 * min(len(text), limit))  # to convert it
        scan_size = len(text) // SCAN_SPEEDUP
        document = await offload_if_large(scan_size, documents.Document, text, limit, bool(find_tensors))
        size = document.parsed_bytes
        await self.lease.reserve(size)
        return await offload_if_large(size, document.parse, find_tensors or _no_tensors, self.settings.max_json_depth)

    def check_text_size(self, items: int) -> None:
        """Refuse a JSON reply of this many numbers and lists, if it is over the limit."""
        if 4 * items > self.settings.max_json_bytes:
            what = "the size of a reply in plain numbers, at 4 bytes for each number and each list,"
            raise LimitError(what, "max_json_bytes", self.settings.max_json_bytes, 4 * items)

    async def reserve_text(self, items: int) -> int:
        """Make room to write this many numbers and lists as JSON, and return the size for `offload_if_large`."""
        await self.lease.reserve(64 * items)
        return _TEXT_COST * items

    async def search(self, search: Callable[[], T], is_batch: bool = False) -> T:
        """Run a translation or, which takes longer, a batch of them. `search` must be picklable."""
        running = self.service.searches.run(search, self.client, is_batch)
        return await self.unless_gone(running, is_brief=not is_batch)

    async def unless_gone(self, work: Awaitable[T], is_brief: bool) -> T:
        """Wait for the work, but drop it if the client goes or the request is evicted.

        Brief work is finished even for a client that has closed its sending side.
        """
        job = asyncio.ensure_future(work)
        gone = asyncio.create_task(self.body.disconnected())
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
