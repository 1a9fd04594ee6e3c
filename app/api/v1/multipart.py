"""multipart/form-data, read by python-multipart. Its parts are packed back into the body, so none is held twice."""

from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from poolserve.app.http.memory.buffers import round_up
from poolserve.app.http.problems import Problem
from poolserve.core.tensors.elements import find

MAX_PARTS = 64
_STEP = 1 << 18
_ALIGNMENT = 32  # less than the shortest head of a part, so that packing never overtakes reading


class _Packer:
    """Receives the parser's events, and copies each part's content towards the start of the body."""

    def __init__(self, body: memoryview) -> None:
        self.parts: list[tuple[str, memoryview]] = []
        self.has_ended = False
        self._body = body
        self._header = b""  # the name and then the value of the header that is being read
        self._name = b""  # of the part that is being read
        self._start = 0  # of its content in the body, once packed
        self._end = 0

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end].lower()

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_end(self) -> None:
        if self._header.startswith(b"content-disposition"):
            _, options = parse_options_header(self._header.removeprefix(b"content-disposition"))
            self._name = options.get(b"name", b"")
        self._header = b""

    def on_headers_finished(self) -> None:
        if not self._name:
            raise Problem(400, "a part of the multipart form has no Content-Disposition with a name")
        if len(self.parts) == MAX_PARTS:
            raise Problem(413, f"the multipart form has more than {MAX_PARTS} parts")
        self._start = round_up(self._end, _ALIGNMENT)
        self._end = self._start

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._body[self._end : self._end + end - start] = memoryview(data)[start:end]
        self._end += end - start

    def on_part_end(self) -> None:
        self.parts.append((self._name.decode(errors="replace"), self._body[self._start : self._end]))
        self._name = b""

    def on_end(self) -> None:
        self.has_ended = True


def split(body: memoryview, content_type: bytes) -> list[tuple[str, memoryview]]:
    """Return each part's name and content. It overwrites `body`."""
    _, options = parse_options_header(content_type)
    boundary = options.get(b"boundary", b"")
    if not 0 < len(boundary) <= 200:
        raise Problem(400, "the Content-Type of a multipart form must name its boundary")
    packer = _Packer(body)
    callbacks: Any = {name: getattr(packer, name) for name in vars(_Packer) if name.startswith("on_")}
    parser = MultipartParser(boundary, callbacks)
    first = find(body, b"--" + boundary)  # the parser takes no preamble
    if first < 0:
        first = len(body)
    try:
        for start in range(first, len(body), _STEP):
            parser.write(bytes(body[start : start + _STEP]))
            if packer.has_ended:
                return packer.parts
    except FormParserError:
        raise Problem(400, "the multipart form is damaged, or a part's headers are too long") from None
    raise Problem(400, "the multipart form is cut short, or does not use the boundary that it declares")
