"""uvicorn's HTTP/1.1 protocol, changed so that the socket reads a body straight into the request's own buffer.

It also bounds what uvicorn leaves open: the size and duration of a request's head, and replies that nobody reads.
The app finds the connection among the scope's extensions, and works without it.
"""

import asyncio
import contextlib
import time
from typing import Any

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from poolserve.app import problems
from poolserve.app.problems import Problem

EXTENSION = "poolserve.connection"
MAX_HEAD = 1 << 16
_FIRST_READ = 1 << 14
_MAX_PIPELINED = 1024
_scratch = memoryview(bytearray(1 << 18))  # one for all connections: what is read into it is copied out at once


class _OneWrite:
    """Stands in for the transport, to send a reply's head and body as one packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head, self.close = transport, b"", transport.close

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.write(self._head + data)
        self._head = data


class Http(HttpToolsProtocol):
    """Once a head has declared a length, the body's bytes bypass the parser, which is then replaced."""

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._stall_seconds = stall_seconds
        self._extensions = {EXTENSION: self}
        self._remaining = self._unparsed = self._filled = 0
        self._chunked = self.refused = False
        self._target: memoryview | None = None
        self._running: RequestResponseCycle | None = None
        self._head_due: float | None = time.monotonic() + stall_seconds
        self._unsent, self._sent_at = 0, 0.0

    def can_receive_into(self, scope: Scope) -> bool:
        cycle = self.cycle
        return cycle.scope is scope and self._remaining > 0 and not (cycle.body or cycle.waiting_for_100_continue)

    async def receive_into(self, target: memoryview) -> int:
        """Like `socket.recv_into`: 0 means that the client has gone."""
        cycle, self._target, self._filled = self.cycle, target, 0
        try:
            while not self._filled and not cycle.disconnected:
                cycle.message_event.clear()
                self.flow.resume_reading()
                await cycle.message_event.wait()
            return self._filled
        finally:
            self._target = None

    async def flush_briefly(self) -> int:
        """Wait a moment for the client to read. Returns how many bytes it took."""
        unsent = self.transport.get_write_buffer_size()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await self.flow.drain()
        return unsent - self.transport.get_write_buffer_size()

    def expect_small_reply(self) -> None:
        """Promise that the reply's whole body will follow its head in one message."""
        self._running.transport = _OneWrite(self.transport)  # type: ignore[union-attr]

    def get_buffer(self) -> memoryview:
        if not self._remaining:
            return _scratch if self._chunked else _scratch[:_FIRST_READ]
        return (self._target or _scratch)[: self._remaining]

    def buffer_updated(self, size: int) -> None:
        self._unset_keepalive_if_required()
        if not self._remaining:
            self._parse(_scratch[:size])
            return
        if self._target:
            self._target, self._filled = self._target[size:], self._filled + size
            self._remaining -= size
            self.cycle.message_event.set()
        else:
            self.on_body(bytes(_scratch[:size]))
        if not self._remaining:
            self._finish_body()

    def _parse(self, data: memoryview) -> None:
        self._unparsed += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java and curl offer HTTP/2 this way. The offer is declined, but the parser has skipped the body.
            if self._remaining:
                self.on_body(bytes(data[upgrade.args[0] :][: self._remaining]))
                if not self._remaining:
                    self._finish_body()
        except httptools.HttpParserError:
            self._refuse(Problem(400, "the request is not valid HTTP/1.1"))
        if self._unparsed > MAX_HEAD:
            self._refuse(Problem(431, f"the request's line and headers are longer than {MAX_HEAD} bytes"))
        elif len(self.pipeline) > _MAX_PIPELINED:
            self.transport.abort()
        elif self._remaining > _FIRST_READ and not self.cycle.response_complete:
            self.flow.pause_reading()  # until the app has said where the rest goes

    def _finish_body(self) -> None:
        self.on_message_complete()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["extensions"] = self._extensions  # type: ignore[typeddict-item]
        self._head_due = time.monotonic() + self._stall_seconds

    def on_headers_complete(self) -> None:
        headers = dict(self.headers)
        self._remaining, self._chunked = int(headers.get(b"content-length", 0)), b"transfer-encoding" in headers
        self._head_due, self._unparsed = None, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining, self._unparsed = max(self._remaining - len(body), 0), 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._remaining:
            self._chunked = False
            super().on_message_complete()

    def _refuse(self, problem: Problem) -> None:
        """Answer a request that never reached the app. `Connection` drops whatever else the client sends."""
        body = problem.render()
        head = f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        if not self.transport.is_closing():
            if not (self._running and self._running.response_started and not self._running.response_complete):
                self.transport.write(STATUS_LINE[problem.status] + head.encode() + body)
            self.transport.write_eof()
            self.flow.resume_reading()
        self._disown_request()
        self.refused, self._head_due = True, None
        self.loop.call_later(2, self.transport.abort)

    def abort(self) -> None:
        """Close without waiting for the client to read what is unsent."""
        self._disown_request()
        if not self.refused:
            self.transport.abort()

    def _disown_request(self) -> None:
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle  # with pipelining, `self.cycle` is a later one
        super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        self._disown_request()
        self._unset_keepalive_if_required()  # its timer would keep a reset connection in memory
        super().connection_lost(exc)

    def check_progress(self) -> None:
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        replying = self.cycle and not self.cycle.response_complete
        if unsent != self._unsent or not unsent:
            self._unsent, self._sent_at = unsent, now
        elif now - self._sent_at > self._stall_seconds:
            self.transport.abort()
        if self._head_due and now > self._head_due and not replying:
            if self._unparsed:
                self._refuse(Problem(408, f"the headers took over {self._stall_seconds:g} seconds (stall_seconds)"))
            else:
                self.transport.close()

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()


class Connection(asyncio.BufferedProtocol):
    """A wrapper, because uvloop offers `get_buffer` to no subclass of `asyncio.Protocol`, as uvicorn's is."""

    def __init__(self, stall_seconds: float, **arguments: Any) -> None:
        self._http = Http(stall_seconds, **arguments)
        self._interval = stall_seconds / 4

    def connection_made(self, transport: Any) -> None:
        self._http.connection_made(transport)
        self._watch()

    def _watch(self) -> None:
        self._timer = self._http.loop.call_later(self._interval, self._watch)
        self._http.check_progress()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._http.connection_lost(error)

    def get_buffer(self, hint: int) -> memoryview:
        return self._http.get_buffer()

    def buffer_updated(self, size: int) -> None:
        if not self._http.refused:
            self._http.buffer_updated(size)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
