"""A result on its way out: the encoding that `Accept` picks, sent from the kernel's own buffers."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from python_multipart.multipart import parse_options_header
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from poolserve.app.buffers import SMALL, resident_size
from poolserve.app.call import Call, in_turn
from poolserve.app.problems import ClientGone, Problem
from poolserve.kernels.plan import Array
from poolserve.schemas.tensors import documents, npy, npz
from poolserve.schemas.tensors.elements import Piece

_STEP, _LONGEST_ACCEPT = 1 << 22, 4096
_ANY_BINARY = "application/octet-stream"


class Reply(Response):
    """Sends `pieces` without joining them. Give `length` if they are made on demand, from `held` bytes."""

    status_code, background = 200, None

    def __init__(
        self,
        pieces: Iterable[Piece],
        media_type: str,
        length: int | None = None,
        headers: Mapping[str, str] = {},
        held: int | None = None,
    ) -> None:
        self._pieces, self._length = pieces, sum(map(len, pieces)) if length is None else length
        self._held = self._length if held is None else held
        self.raw_headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % self._length)]
        self.raw_headers += [(name.lower().encode(), value.encode()) for name, value in headers.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call.of(scope)
        call.lease.keep(resident_size(self._held) if self._length > SMALL else 0)
        connection = call.body.connection
        if connection and self._length <= SMALL and scope["method"] != "HEAD":
            connection.expect_small_reply()
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if self._length <= SMALL:
            await send({"type": "http.response.body", "body": b"".join(self._pieces)})
            return
        for step in self._steps():
            if not connection:  # plain ASGI takes only bytes, and shows no progress within a message
                await call.pace.wait(send({"type": "http.response.body", "body": bytes(step), "more_body": True}))
                call.pace.moved(len(step))
                continue
            await send({"type": "http.response.body", "body": step, "more_body": True})
            while connection.flow.write_paused:
                call.pace.moved(await call.pace.wait(connection.flush_briefly()))
            if connection.transport.is_closing():
                raise ClientGone
        await send({"type": "http.response.body"})

    def _steps(self) -> Iterator[Piece]:
        return (piece[at : at + _STEP] for piece in self._pieces for at in range(0, len(piece), _STEP))


@functools.lru_cache(64)
def acceptable(accept: bytes) -> tuple[str, ...]:
    """The media types that an Accept header likes best. A more exact range overrides a wider one (RFC 9110)."""
    if len(accept) > _LONGEST_ACCEPT:
        raise Problem(431, f"the Accept header is longer than {_LONGEST_ACCEPT} bytes")
    weights: dict[str, float] = {}
    for item in accept.lower().split(b",") if accept.strip() else [b"*/*"]:
        wanted, options = parse_options_header(item)
        try:
            weights[wanted.decode("latin-1").strip()] = float(options.get(b"q", 1))
        except ValueError:
            raise Problem(400, "a q in the Accept header is not a number") from None
    ranks = {}
    for kind in (npy.MEDIA_TYPE, npz.MEDIA_TYPE, documents.MEDIA_TYPE):
        ranges = (kind, kind if kind == documents.MEDIA_TYPE else _ANY_BINARY, "application/*", "*/*")
        ranks[kind] = next(((weights[each], -n) for n, each in enumerate(ranges) if each in weights), (0.0, 0))
    best = max(ranks.values())
    if not best[0] > 0:
        raise Problem(406, f"Accept allows none of {', '.join(ranks)}")
    return tuple(kind for kind, rank in ranks.items() if rank == best)


async def encode(
    call: Call, output: Array, indices: Array | None, form: documents.Form | None, kinds: tuple[str, ...]
) -> Reply:
    """`form` is that of a JSON request, and `kinds` comes from `acceptable`."""
    arrays = {"output": output} if indices is None else {"output": output, "indices": indices}
    if documents.MEDIA_TYPE in kinds and (form or len(kinds) == 1):
        size = await call.reserve_text(output.size * len(arrays)) if form == "data" else 0
        length, pieces = await in_turn(size, documents.write, {"output": output, "indices": indices}, form or "b64")
        held = None if form == "data" else sum(array.nbytes for array in arrays.values())
        return Reply(pieces, documents.MEDIA_TYPE, length, held=held)
    if indices is None and npy.MEDIA_TYPE in kinds:
        return Reply(npy.write(output), npy.MEDIA_TYPE)
    return Reply(await in_turn(output.nbytes // 4, npz.write, arrays), npz.MEDIA_TYPE)
