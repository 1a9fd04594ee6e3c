"""A reply that is sent from the kernel's own buffers, at the pace at which the client reads."""

from collections.abc import Iterable, Iterator, Mapping

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from poolserve.app.http.exchange import Exchange
from poolserve.app.http.memory.buffers import SMALL, resident_size
from poolserve.app.http.problems import ClientGone
from poolserve.core.tensors.elements import Piece

_STEP = 1 << 22


class Reply(Response):
    """Sends `pieces` without joining them. Give `length` if they are made on demand, from `held` bytes."""

    status_code = 200
    background = None

    def __init__(
        self,
        pieces: Iterable[Piece],
        media_type: str,
        length: int | None = None,
        headers: Mapping[str, str] = {},
        held: int | None = None,
    ) -> None:
        self._pieces = pieces
        self._length = sum(map(len, pieces)) if length is None else length
        self._held = self._length if held is None else held
        self.raw_headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % self._length)]
        self.raw_headers += [(name.lower().encode(), value.encode()) for name, value in headers.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange.of(scope)
        exchange.lease.keep(resident_size(self._held) if self._length > SMALL else 0)
        connection = exchange.body.connection
        if connection and scope["method"] != "HEAD":
            connection.hold_back_head()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self._length <= SMALL:
            await send({"type": "http.response.body", "body": b"".join(self._pieces)})
            return
        for step in self._steps():
            if not connection:  # plain ASGI takes only bytes, and shows no progress within a message
                await exchange.pace.wait(send({"type": "http.response.body", "body": bytes(step), "more_body": True}))
                exchange.pace.moved(len(step))
                continue
            await send({"type": "http.response.body", "body": step, "more_body": True})
            while connection.flow.write_paused:
                exchange.pace.moved(await exchange.pace.wait(connection.flush_briefly()))
            if connection.transport.is_closing():
                raise ClientGone
        await send({"type": "http.response.body"})

    def _steps(self) -> Iterator[Piece]:
        for piece in self._pieces:
            for start in range(0, len(piece), _STEP):
                yield piece[start : start + _STEP]


def as_json(model: BaseModel) -> Response:
    return Reply([model.model_dump_json().encode()], "application/json")
