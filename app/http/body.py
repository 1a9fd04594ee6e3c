"""A request's body: decompressed, limited, and read into one buffer."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from starlette.types import Receive, Scope
from zlib_ng import zlib_ng

from poolserve.app.http.memory.budget import Lease
from poolserve.app.http.memory.buffers import HUGE_PAGE, SMALL, resident_size
from poolserve.app.http.problems import ClientGone, Problem
from poolserve.app.http.protocol import EXTENSION, Http
from poolserve.core.tensors.elements import ALIGNMENT, LimitError

_GZIP_OR_ZLIB = 32 + 15  # the window bits that take either header
_FIRST_STEP = 5 << 16  # even with every connection at its first step, the budget has room
_FIRST_INFLATE_STEP = 1 << 14
_INFLATE_STEP = 1 << 18
_LINGER_SECONDS = 30  # for which the rest of a refused body is read
_LINGER_QUIET_SECONDS = 2


class Body:
    """Reads a request's body on demand. `length` is None for a chunked or compressed one, until its end has arrived."""

    def __init__(
        self, scope: Scope, receive: Receive, headers: Mapping[bytes, bytes], limit: int, lease: Lease
    ) -> None:
        self._scope = scope
        self._receive = receive
        self._limit = limit
        self._lease = lease
        self._pace = lease.pace
        self.connection: Http | None = scope.get("extensions", {}).get(EXTENSION)
        if self.connection:
            self.connection.on_lost = self._pace.abandon
        self._declared = int(headers[b"content-length"]) if b"content-length" in headers else None
        self._encoding = headers.get(b"content-encoding", b"identity").lower()
        self._inflater = None if self._encoding == b"identity" else zlib_ng.decompressobj(_GZIP_OR_ZLIB)
        self.length = None if self._inflater else self._declared
        self.received = 0  # bytes as they were sent
        self.all_received = False
        self._decoded = 0  # bytes after decompression
        self._ended = False  # all of them are decoded
        self._pending = b""  # decoded, but not yet read
        self._compressed = b""  # received, but not yet decoded

    def check_size(self, size: int, exact: bool = True) -> None:
        if size > self._limit:
            raise LimitError("the body's size in bytes", "max_body_bytes", self._limit, size if exact else None)

    async def peek(self, size: int = SMALL) -> bytes:
        """Return the next bytes and leave them unread: at least `size` of them, unless the body ends first."""
        self.check_size(self._declared or 0)
        if self._encoding not in (b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise Problem(415, "Content-Encoding must be gzip or deflate", {"accept-encoding": "gzip, deflate"})
        while len(self._pending) < size and not self._ended:
            self._pending += await self._next(max(size, _FIRST_INFLATE_STEP))
            await self._pace.take_turn()
        return self._pending

    async def read(self, size: int | None = None, align_at: int = 0) -> memoryview:
        """Read the next `size` bytes or, by default, all that are left. Byte `align_at` starts a cache line."""
        await self.peek(SMALL if self.length is None else 1 << 12)
        if size is None and self.length is not None:
            size = self.length - self._decoded + len(self._pending)
        room = self._limit + 1 if size is None else size
        shift = -align_at % ALIGNMENT
        buffer = self._lease.buffers.take(shift + room, may_stay_short=True).data[shift:]
        filled = 0
        held = self._lease.held
        while filled < room and (self._pending or not self._ended):
            # Memory is reserved in doubling steps, so a client holds little more than it has sent.
            step = max(filled, HUGE_PAGE - filled) if filled else _FIRST_STEP
            step = min(step, room - filled)
            still_to_come = room - filled - step if size else 0
            await self._lease.reserve(step, later=still_to_come)
            filled += await self._fill(buffer[filled : filled + step])
        self._lease.keep(held + resident_size(filled))
        await self._pace.take_turn()
        return buffer[:filled]

    async def _fill(self, target: memoryview) -> int:
        filled = 0
        while filled < len(target) and (self._pending or not self._ended):
            if self._pending:
                size = min(len(self._pending), len(target) - filled)
                target[filled : filled + size] = memoryview(self._pending)[:size]
                self._pending = self._pending[size:]
                filled += size
            elif self.connection and not self._inflater and self.connection.can_receive_into(self._scope):
                filled += await self._receive_into(self.connection, target[filled:])
            else:
                self._pending = await self._next()
        return filled

    async def _receive_into(self, connection: Http, target: memoryview) -> int:
        size = await self._pace.wait(connection.receive_into(target))
        if not size:
            raise ClientGone
        self._count(size, last=self.received + size == self._declared)
        self._decoded = self.received
        self._ended = self.all_received
        return size

    async def _next(self, most_inflated: int = _INFLATE_STEP) -> bytes:
        data = await (self._inflate(most_inflated) if self._inflater else self._next_raw())
        self._decoded += len(data)
        self.check_size(self._decoded, exact=False)
        is_all_decoded = not self._inflater or (self._inflater.eof and not self._compressed)
        self._ended = self.all_received and is_all_decoded
        if self._ended:
            self.length = self._decoded
        return data

    async def _next_raw(self) -> bytes:
        if self.connection and self.connection.has_message(self._scope):
            message = await self._receive()  # without the cost of a timer
        else:
            message = await self._pace.wait(self._receive())
        if message["type"] == "http.disconnect":
            raise ClientGone
        data: bytes = message.get("body", b"")
        self._count(len(data), last=not message.get("more_body"))
        self.check_size(self.received, exact=False)
        return data

    def _count(self, size: int, last: bool) -> None:
        self.received += size
        self.all_received = last
        self._pace.moved(size)

    async def _inflate(self, most: int) -> bytes:
        assert self._inflater
        if self._compressed or self.all_received:
            await asyncio.sleep(0)  # a few bytes can hold a lot of work, and other requests need their turn
        else:
            self._compressed = await self._next_raw()
        await self._pace.take_turn()
        if self._inflater.eof:
            if not self._compressed:
                return b""
            self._inflater = zlib_ng.decompressobj(_GZIP_OR_ZLIB)  # gzip files may be joined end to end
        try:
            data = self._inflater.decompress(self._compressed, most)
        except zlib_ng.error:  # type: ignore[misc]  # its stub declares an instance
            raise Problem(400, "the body is damaged, or not compressed as Content-Encoding says") from None
        self._compressed = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
        if self.all_received and not (data or self._compressed or self._inflater.eof):
            raise Problem(400, "the compressed body is cut short")
        return data

    async def discard(self) -> bool:
        """Read and drop the rest for a while, and return whether its end came.

        To close the connection while the client still sends would destroy the reply.
        """
        self._pending = b""
        self._compressed = b""
        self._inflater = None
        deadline = time.monotonic() + _LINGER_SECONDS
        with contextlib.suppress(TimeoutError):
            while time.monotonic() < deadline:
                async with asyncio.timeout(_LINGER_QUIET_SECONDS):
                    if not (await self._receive()).get("more_body"):
                        return True
        return False

    async def disconnected(self) -> None:
        """Wait until the client has gone. Call it only after reading the body."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
