"""uvicorn's HTTP/1.1 protocol, changed so that the socket reads a body straight into the request's own buffer.

It also bounds what uvicorn leaves open: a request's head, requests sent ahead, and replies that nobody reads.
The app finds the connection among the scope's extensions, and works without it.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from poolserve.app.http.problems import Problem
from poolserve.app.http.turns import Turns

EXTENSION = "poolserve.connection"
MAX_HEAD = 1 << 16
MAX_HEADERS = 128
_FIRST_READ = 1 << 14
_LARGEST_READ = 1 << 18
_MAX_PIPELINED = 64
_HEAD_END = b"\r\n\r\n"
_scratch = bytearray(_LARGEST_READ)  # one for all connections: what is read into it is copied out at once
_scratch_view = memoryview(_scratch)


class _OneWrite:
    """Stands in for the transport, to send a reply's head and the first piece of its body as one packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.close = transport.close
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data if self._head else data)
            self._head = b""


class _Flow(FlowControl):
    """uvicorn reads on whenever the app asks for a message. This does not while earlier bytes wait to be parsed."""

    backlog = b""

    def resume_reading(self) -> None:
        if not self.backlog:
            super().resume_reading()


class Http(HttpToolsProtocol):
    """Once a head has declared a length, the body's bytes may bypass the parser, which is then replaced."""

    flow: _Flow

    def __init__(self, stall_seconds: float, turns: Turns, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._stall_seconds = stall_seconds
        self._turns = turns
        self._extensions = {EXTENSION: self}
        self._running: RequestResponseCycle | None = None
        self.on_lost: Callable[[], None] = lambda: None  # for the request that is running
        self.refused = False  # an error was sent from here, and further input is dropped
        self._input_ended = False
        self._needs_listener = False

        # The request that is arriving.
        self._unparsed = 0  # bytes that the parser has had since it last gave a whole head or a piece of body
        self._remaining = 0  # bytes of a declared length that are still to come
        self._delivered = 0  # bytes of the body that went through uvicorn's own buffer
        self._chunked = False
        self._bypassed = False  # the parser has missed some of the body
        self._target: memoryview | None = None  # where the app wants the next bytes
        self._filled = 0  # bytes that have gone there

        # What `check_progress` watches.
        self.active_at = time.monotonic()
        self._input_due: float | None = self.active_at + stall_seconds  # for input that no request is waiting for
        self._unsent = 0
        self._sent_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)

    def has_message(self, scope: Scope) -> bool:
        """Return whether the request's next `receive` returns without waiting."""
        return self.cycle.scope is scope and self.cycle.message_event.is_set()

    def can_receive_into(self, scope: Scope) -> bool:
        cycle = self.cycle
        return cycle.scope is scope and self._remaining > 0 and not (cycle.body or cycle.waiting_for_100_continue)

    async def receive_into(self, target: memoryview) -> int:
        """Read body bytes from the socket into `target`, and return how many. 0 means that the client has gone."""
        cycle = self.cycle
        self._target = target
        self._filled = 0
        try:
            while not self._filled and not cycle.disconnected:
                cycle.message_event.clear()
                self.flow.resume_reading()
                await cycle.message_event.wait()
            return self._filled
        finally:
            self._target = None

    async def flush_briefly(self) -> int:
        """Wait a moment for the client to read, and return how many bytes it took."""
        unsent = self.transport.get_write_buffer_size()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await self.flow.drain()
        return unsent - self.transport.get_write_buffer_size()

    def hold_back_head(self) -> None:
        """Promise that a piece of the reply's body will follow its head at once."""
        self._running.transport = _OneWrite(self.transport)  # type: ignore[union-attr]

    @contextlib.contextmanager
    def needing_listener(self) -> Iterator[None]:
        """Within the block, take a client that closes its sending side as gone, as the two cannot be told apart."""
        if self._input_ended:
            self.transport.close()
        self._needs_listener = True
        try:
            yield
        finally:
            self._needs_listener = False

    def eof_received(self) -> bool:  # type: ignore[override]
        """Return whether to stay open, which it does only to answer requests that have arrived whole."""
        self._input_ended = True
        last = self.cycle
        if not last or last.response_complete or self._needs_listener:
            return False
        if last.more_body and not self.pipeline:
            return False
        last.keep_alive = False
        return True

    def get_buffer(self) -> memoryview:
        """Return where the socket's next bytes go.

        Reads grow with the body, so that little is read ahead for a request that has no memory yet.
        """
        if self._remaining and self._target:
            return self._target[: self._remaining]
        size = _FIRST_READ
        if self._remaining or self._chunked:
            size = max(size, self._delivered)
        if self._remaining:
            size = min(size, self._remaining)
        return _scratch_view[:size]

    def buffer_updated(self, size: int) -> None:
        self.active_at = time.monotonic()
        if not (self._remaining and self._target):
            self._consume(_scratch, size)
            return
        self._target = self._target[size:]
        self._filled += size
        self._bypassed = True
        self._remaining -= size
        self.cycle.message_event.set()
        if not self._remaining:
            self._finish_body()

    def _consume(self, data: bytes | bytearray, end: int, has_turn: bool = False) -> None:
        """Parse one request at a time, and put the rest aside while a later one waits, or the loop is busy."""
        view = memoryview(data)
        cycle = self.cycle
        at = 0
        while at < end and not self.refused:
            if self.pipeline or (self._chunked and not (has_turn or self._turns.is_free())):
                self.flow.backlog = bytes(view[at:end])
                self.flow.pause_reading()
                if not self.pipeline:
                    self._turns.later(self._consume_backlog)
                return
            if self._remaining:
                at += self._take_body(view[at : min(at + self._remaining, end)])
            elif self._chunked and end > _FIRST_READ:
                # A chunked body ends like a head, but searching all of a long one would cost more than parsing it.
                at += self._parse(view[at:end])
            else:
                head_end = data.find(_HEAD_END, at, end)
                stop = end if head_end < 0 else head_end + len(_HEAD_END)
                at += self._parse(view[at:stop])
        if self.cycle is not cycle and self._remaining > _FIRST_READ and not self.refused:
            self.flow.pause_reading()  # until the app has said where the rest goes

    def _consume_backlog(self) -> None:
        if self.flow.backlog and not self.transport.is_closing():
            backlog = self.flow.backlog
            self.flow.backlog = b""
            if len(self.cycle.body) < _FIRST_READ:
                self.flow.resume_reading()
            self._consume(backlog, len(backlog), has_turn=True)
            if not self.cycle.more_body:
                self.flow.resume_reading()

    def _take_body(self, data: memoryview) -> int:
        if not self._bypassed and len(data) == self._remaining:
            return self._parse(data)
        self._bypassed = True
        self.on_body(bytes(data))
        if not self._remaining:
            self._finish_body()
        return len(data)

    def _parse(self, data: memoryview) -> int:
        """Feed the parser, and return how many bytes it used."""
        self._unparsed += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade()
            return int(upgrade.args[0])
        except httptools.HttpParserError as error:
            cause = error.__context__
            self._refuse(cause if isinstance(cause, Problem) else Problem(400, "the request is not valid HTTP/1.1"))
        if self._unparsed > MAX_HEAD and not self.refused:
            self._refuse(Problem(431, f"the request's line and headers are longer than {MAX_HEAD} bytes"))
        return len(data)

    def _should_upgrade(self) -> bool:
        """Return whether the request offers another protocol. uvicorn then leaves it to `_decline_upgrade`."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _decline_upgrade(self) -> None:
        """Parse the head again without its Upgrade header, or the parser would skip the body.

        Java and curl offer HTTP/2 with that header.
        """
        if not self._should_upgrade():
            self._refuse(Problem(400, "the server opens no tunnels"))
            return
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [b"%b: %b" % (name, value) for name, value in self.headers if name != b"upgrade"]
        head = b"\r\n".join([line, *headers])
        self._renew_parser()
        self._unparsed = 0
        self._parse(memoryview(head + _HEAD_END))

    def _finish_body(self) -> None:
        self._renew_parser()
        self.on_message_complete()

    def _renew_parser(self) -> None:
        self._bypassed = False
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["extensions"] = self._extensions  # type: ignore[typeddict-item]
        self._unset_keepalive_if_required()
        self._input_due = time.monotonic() + self._stall_seconds

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= MAX_HEADERS:
            raise Problem(431, f"the request has more than {MAX_HEADERS} headers")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and self._should_upgrade():
            return
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise Problem(400, f"more than {_MAX_PIPELINED} requests were sent right behind a chunked body")
        headers = dict(self.headers)
        self._remaining = int(headers.get(b"content-length", 0))
        self._chunked = b"transfer-encoding" in headers
        self._input_due = None
        self._unparsed = 0
        self._delivered = 0
        self._unset_keepalive_if_required()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining = max(self._remaining - len(body), 0)
        self._unparsed = 0
        self._delivered += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._chunked = False
        self._input_due = None
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and (self._remaining or self._chunked):  # the reply came before the body's end
            self._input_due = time.monotonic() + self._stall_seconds
        was_queued = bool(self.pipeline)
        super().on_response_complete()
        if was_queued and not self.pipeline:
            self._consume_backlog()

    def _refuse(self, problem: Problem) -> None:
        """Answer a request that never reached the app. `Connection` drops whatever else the client sends."""
        media_type, body = problem.render(getattr(self, "url", b"").decode("latin-1"))
        head = f"content-type: {media_type}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        self.flow.backlog = b""
        if not self.transport.is_closing():
            running = self._running
            is_mid_reply = running and running.response_started and not running.response_complete
            if not is_mid_reply:
                self.transport.write(STATUS_LINE[problem.status] + head.encode() + body)
            self.transport.write_eof()
            self.flow.resume_reading()
        self._disown_request()
        self.refused = True
        self._input_due = None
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
        self.on_lost()
        self._turns.forget(self._consume_backlog)
        self._extensions.clear()  # these two refer back to this object, which would wait for a full collection
        self.pipeline.clear()

    def check_progress(self) -> None:
        """Close the connection if the client has stopped reading, or its input is overdue."""
        now = time.monotonic()
        unsent = self.transport.get_write_buffer_size()
        replying = self.cycle and not self.cycle.response_complete
        if unsent != self._unsent or not unsent:
            self._unsent = unsent
            self._sent_at = now
        elif now - self._sent_at > self._stall_seconds:
            self.transport.abort()
        if self._input_due and now > self._input_due and not replying:
            if self._unparsed and not (self._remaining or self._chunked):
                self._refuse(Problem(408, f"the headers took over {self._stall_seconds:g} seconds (stall_seconds)"))
            else:
                self.transport.close()

    def resume_writing(self) -> None:
        self._unsent = 0
        self.active_at = time.monotonic()
        super().resume_writing()
