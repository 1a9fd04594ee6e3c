"""multipart/form-data, read by python-multipart. Its parts are packed back into the body, so none is held twice."""

from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from poolserve.app.http.problems import Problem
from poolserve.core.tensors.elements import find

MAX_PARTS = 64
_STEP = 1 << 18
_ALIGNMENT = 32  # less than the shortest head of a part, so that packing never overtakes reading


class _Packer:
    """Receives the parser's events."""

    def __init__(self, body: memoryview) -> None:
        self.parts: list[tuple[str, memoryview]] = []
        self.has_ended = False
        self._body, self._start, self._end, self._header, self._name = body, 0, 0, b"", b""

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end].lower()

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_end(self) -> None:
        if (value := self._header.removeprefix(b"content-disposition")) != self._header:
            self._name = parse_options_header(value)[1].get(b"name", b"")
        self._header = b""

    def on_headers_finished(self) -> None:
        if not self._name:
            raise Problem(400, "a part of the multipart form has no Content-Disposition with a name")
        if len(self.parts) == MAX_PARTS:
            raise Problem(413, f"the multipart form has more than {MAX_PARTS} parts")
        self._start = self._end = self._end + -self._end % _ALIGNMENT

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._body[self._end : self._end + end - start] = memoryview(data)[start:end]
        self._end += end - start

    def on_part_end(self) -> None:
        self.parts.append((self._name.decode(errors="replace"), self._body[self._start : self._end]))
        self._name = b""

    def on_end(self) -> None:
        self.has_ended = True


def split(body: memoryview, content_type: bytes) -> list[tuple[str, memoryview]]:
    """Each part's name and content. It overwrites `body`."""
    boundary, packer = parse_options_header(content_type)[1].get(b"boundary", b""), _Packer(body)
    if not 0 < len(boundary) <= 200:
        raise Problem(400, "the Content-Type of a multipart form must name its boundary")
    callbacks: Any = {name: getattr(packer, name) for name in vars(_Packer) if name.startswith("on_")}
    parser, first = MultipartParser(boundary, callbacks), find(body, b"--" + boundary)  # the parser takes no preamble
    try:
        for start in range(first, len(body), _STEP) if first >= 0 else ():
            parser.write(bytes(body[start : start + _STEP]))
            if packer.has_ended:
                return packer.parts
    except FormParserError:
        raise Problem(400, "the multipart form is damaged, or a part's headers are too long") from None
    raise Problem(400, "the multipart form is cut short, or does not use the boundary that it declares")
