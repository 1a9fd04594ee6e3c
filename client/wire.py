"""Requests and replies as they pass through httpx, with as few copies of a tensor as it allows."""

import weakref
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import httpx
import numpy as np

from poolserve.client.errors import ServiceError
from poolserve.core.tensors import elements, npy
from poolserve.kernels.plan import Array

# httpx copies whatever passes through it, and at this size those copies stay in the cache.
_CHUNK_BYTES = 1 << 19
_JSON = "application/json"

# An npy file starts with its magic, its version, and two bytes that give the length of the rest of its header.
_NPY_START = npy.MAGIC + b"\x01\x00"
_NPY_LENGTH_FIELD = slice(len(_NPY_START), len(_NPY_START) + 2)


@dataclass(frozen=True)
class Request:
    """A GET, or a POST of the parts of `body`. It can be sent any number of times."""

    path: str
    body: Sequence[elements.Piece] = ()
    media_type: str = _JSON
    query: Mapping[str, str] = field(default_factory=dict)

    def httpx_arguments(self, asynchronous: bool) -> dict[str, Any]:
        """Return the arguments for the `stream` method of httpx's clients."""
        if not self.body:
            return {"method": "GET", "url": self.path}
        length = sum(map(len, self.body))
        content: bytes | _Chunks | _AsyncChunks
        if length <= _CHUNK_BYTES:
            content = b"".join(self.body)
        elif asynchronous:
            content = _AsyncChunks(weakref.proxy(self))
        else:
            content = _Chunks(weakref.proxy(self))
        return {
            "method": "POST",
            "url": self.path,
            "params": self.query or None,
            "headers": {"content-type": self.media_type, "content-length": str(length)},
            "content": content,
        }


@dataclass(frozen=True)
class _Chunks:
    """A long body in chunks. It is not a generator, which httpx could not send again after a redirect."""

    request: Request  # a weak reference, as httpx keeps this in a cycle that would hold the tensor

    def __iter__(self) -> Iterator[bytes]:
        for part in self.request.body:
            for start in range(0, len(part), _CHUNK_BYTES):
                yield bytes(part[start : start + _CHUNK_BYTES])


@dataclass(frozen=True)
class _AsyncChunks:
    """The same for httpx's async client, which refuses content that has an `__iter__`."""

    request: Request

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in _Chunks(self.request):
            yield chunk


class IncomingReply:
    """A reply that is fed its body as it arrives.

    The data of each npy file, bare or stored in an npz, goes straight into a new array. Any other body stays in `text`.
    """

    def __init__(self, request: Request, response: httpx.Response) -> None:
        self.status = response.status_code
        self.reason = response.reason_phrase
        self.headers = response.headers
        self.text = b""
        self._arrays: list[Array] = []
        self._unfilled = memoryview(b"")  # the rest of the newest array
        self._has_tensors = self.status == HTTPStatus.OK and request.media_type != _JSON

    @property
    def arrays(self) -> list[Array]:
        """The arrays that have arrived whole."""
        if self._unfilled:
            return self._arrays[:-1]
        return self._arrays

    def feed(self, data: elements.Piece) -> None:
        """Take the next bytes of the body. They fill the newest array, and any rest may start another."""
        size = min(len(data), len(self._unfilled))
        if size:
            self._unfilled[:size] = memoryview(data)[:size]
            self._unfilled = self._unfilled[size:]
        self.text += data[size:]
        if self._has_tensors and self.text:
            self._start_array()

    def _start_array(self) -> None:
        """Start a new array, once `text` holds a whole npy header. What comes before that is the npz's own."""
        start = self.text.find(_NPY_START, 0, npy.MAX_HEADER)
        if start < 0:
            if len(self.text) > npy.MAX_HEADER:
                raise ServiceError("the reply is not an npy or npz file", self.status)
            return
        file = memoryview(self.text)[start:]
        header_length = _NPY_LENGTH_FIELD.stop + int.from_bytes(file[_NPY_LENGTH_FIELD], "little")
        if len(file) < header_length:
            return
        header = npy.read_header(file)
        array = np.empty(header.shape, header.dtype)
        self._arrays.append(array)
        self._unfilled = elements.raw_bytes(array)
        self.text = b""
        self.feed(file[header.length :])
