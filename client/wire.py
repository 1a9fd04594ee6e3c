"""Requests and replies as they pass through httpx, with as few copies of a tensor as it allows."""

import weakref
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx
import numpy as np

from poolserve.client.errors import ServiceError
from poolserve.core.tensors import elements, npy
from poolserve.kernels.plan import Array

# httpx copies whatever passes through it, and at this size those copies stay in the cache.
_CHUNK = 1 << 19
_NPY_START = npy.MAGIC + b"\x01\x00"
_NPY_TEXT_START = len(_NPY_START) + 2


@dataclass(frozen=True)
class Request:
    """A GET, or a POST of the pieces of `body`. It can be sent any number of times."""

    path: str
    body: Sequence[elements.Piece] = ()
    media_type: str = "application/json"
    query: Mapping[str, str] = field(default_factory=dict)

    def arguments(self, asynchronous: bool) -> dict[str, Any]:
        """For the `stream` method of httpx's clients."""
        if not self.body:
            return {"method": "GET", "url": self.path}
        length = sum(map(len, self.body))
        stream = _AsyncChunks if asynchronous else _Chunks
        return {
            "method": "POST",
            "url": self.path,
            "params": self.query or None,
            "headers": {"content-type": self.media_type, "content-length": str(length)},
            "content": b"".join(self.body) if length <= _CHUNK else stream(weakref.proxy(self)),
        }


@dataclass(frozen=True)
class _Chunks:
    """Not a generator, which httpx could not send again after a redirect."""

    request: Request  # a weak reference, as httpx keeps this in a cycle that would hold the tensor

    def __iter__(self) -> Iterator[bytes]:
        for piece in self.request.body:
            yield from (bytes(piece[at : at + _CHUNK]) for at in range(0, len(piece), _CHUNK))


@dataclass(frozen=True)
class _AsyncChunks:
    request: Request

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in _Chunks(self.request):
            yield chunk


class IncomingReply:
    """Is fed a body as it arrives. The data of npy files, bare or stored in an npz, goes straight into `arrays`."""

    def __init__(self, request: Request, response: httpx.Response) -> None:
        self.status, self.reason, self.headers = response.status_code, response.reason_phrase, response.headers
        self.text = b""
        self.arrays: list[Array] = []
        self.unfilled = memoryview(b"")
        self._has_tensors = self.status == 200 and request.media_type != "application/json"

    def feed(self, data: elements.Piece) -> None:
        size = min(len(data), len(self.unfilled))
        if size:
            self.unfilled[:size], self.unfilled = memoryview(data)[:size], self.unfilled[size:]
        self.text += data[size:]
        if self._has_tensors and self.text:
            self._start_array()

    def _start_array(self) -> None:
        start = self.text.find(_NPY_START, 0, npy.MAX_HEADER)
        if start < 0 and len(self.text) > npy.MAX_HEADER:
            raise ServiceError("the reply is not an npy or npz file", self.status)
        file = memoryview(self.text)[start:]
        if start >= 0 and len(file) >= _NPY_TEXT_START + int.from_bytes(file[8:10], "little"):
            header = npy.read_header(file)
            self.arrays.append(np.empty(header.shape, header.dtype))
            self.text, self.unfilled = b"", elements.raw_bytes(self.arrays[-1])
            self.feed(file[header.length :])
