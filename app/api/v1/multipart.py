"""multipart/form-data (RFC 7578) as views of the body. Streaming parsers would copy every file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from python_multipart.multipart import parse_options_header

from poolserve.app.http.problems import Problem
from poolserve.schemas.tensors.elements import find

MAX_PARTS = 64
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:[ \t]*([^\r\n]*)", re.IGNORECASE)
_MAX_PART_HEAD = 4096


class Part(NamedTuple):
    name: str
    content: memoryview


def split(body: memoryview, content_type: bytes) -> list[Part]:
    boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
    if not 0 < len(boundary) <= 200:
        raise Problem(400, "the Content-Type of a multipart form must name its boundary")
    return [_read_part(part) for part in _between(body, b"--" + boundary)]


def _between(body: memoryview, delimiter: bytes) -> Iterator[memoryview]:
    end = find(body, delimiter)
    for _ in range(MAX_PARTS + 1):
        if end < 0:
            raise Problem(400, "the multipart form is cut short, or does not use the boundary that it declares")
        start = end + len(delimiter)
        if bytes(body[start : start + 2]) == b"--":
            return
        if (end := find(body, b"\r\n" + delimiter, start)) >= 0:
            yield body[start:end]
            end += 2
    raise Problem(413, f"the multipart form has more than {MAX_PARTS} parts")


def _read_part(part: memoryview) -> Part:
    head, blank_line, _ = bytes(part[:_MAX_PART_HEAD]).partition(b"\r\n\r\n")
    disposition = _DISPOSITION.search(head)
    name = parse_options_header(disposition[1])[1].get(b"name") if disposition else None
    if not blank_line or name is None:
        raise Problem(400, "a part of the multipart form has no Content-Disposition with a name")
    return Part(name.decode(errors="replace"), part[len(head) + 4 :])
