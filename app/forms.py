"""Reads a pooling request from any of its forms: npy, npz, multipart or JSON."""

import functools
import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl

from poolserve.app import multipart
from poolserve.app.buffers import HUGE_PAGE
from poolserve.app.call import SCAN_SPEEDUP, Call, in_turn
from poolserve.app.problems import Problem
from poolserve.app.service import MAX_PARAMS_BYTES
from poolserve.kernels.plan import Array
from poolserve.schemas.inputs import NUMBERS
from poolserve.schemas.parameters import TRUTH
from poolserve.schemas.tensors import documents, elements, npy, npz, reorder
from poolserve.schemas.tensors.elements import DType, TensorError
from poolserve.schemas.typed_text import parse_params

TENSORS = ("input", "indices")
_OPTIONS = ("device", "cast", "strict")
_TRUTH = TRUTH | {"1": True, "0": False}
_SLABS = 16
_JSON_LEAD = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space, and what a byte-order mark or UTF-16 puts first


@dataclass(frozen=True)
class Order:
    """What a request asks for. `form` is that of a JSON request's input."""

    params: Mapping[str, Any]
    options: Mapping[str, str]
    tensors: Mapping[str, Array] = field(default_factory=dict)
    form: documents.Form | None = None

    @property
    def device(self) -> str:
        return self.options.get("device", "auto")

    @property
    def strict(self) -> bool:
        word = self.options.get("strict", "true")
        if word not in _TRUTH:
            raise Problem(422, f"strict is {reprlib.repr(word)}, but must be true or false")
        return _TRUTH[word]

    @property
    def cast(self) -> DType | None:
        name = self.options.get("cast")
        if name is not None and name not in NUMBERS:
            raise Problem(422, f"cast is {reprlib.repr(name)}, but must be one of {', '.join(NUMBERS)}")
        return None if name is None else elements.DTYPES[name]


async def read_order(call: Call, query: bytes) -> Order:
    order, content_type = read_query(call.operator, query), call.headers.get(b"content-type", b"")
    start = await call.body.peek(npy.MAX_HEADER)
    if content_type.lower().startswith(b"multipart/"):
        order = await _read_form(call, order, await _read_aligned(call, start), content_type)
    elif start.startswith(npy.MAGIC):
        return Order(order.params, order.options, {"input": await _read_npy(call, order, npy.read_header(start))})
    elif npz.is_npz(start):
        order = replace(order, tensors=await _read_npz(call, await _read_aligned(call, start)))
    elif start.lstrip(_JSON_LEAD)[:1] in b"{[" and start:
        order = await _read_json(call, order, await call.parse_json(await call.body.read(), long_lists=True))
    else:
        raise Problem(400, _name_unreadable(start))
    if "input" not in order.tensors:
        raise Problem(400, "the request holds no tensor named input")
    return order


def _name_unreadable(start: bytes) -> str:
    if start.startswith(b"\x1f\x8b"):
        return "the body is compressed with gzip, but the header Content-Encoding: gzip is missing"
    if npy.MAGIC.startswith(start):
        return "the npy file is cut short within its header" if start else "the body is empty"
    return "the body is not an npy or npz file or a multipart form, and does not start with the { of a JSON object"


@functools.lru_cache(256)
def read_query(operator: str, query: bytes) -> Order:
    if len(query) > MAX_PARAMS_BYTES:
        raise Problem(414, f"the query string is longer than {MAX_PARAMS_BYTES} bytes")
    text = query.decode(errors="replace")
    if bare := [pair for pair in text.split("&") if pair and "=" not in pair]:  # a bare flag would silently be false
        raise Problem(422, f"{reprlib.repr(bare[0])} in the query is not NAME=VALUE, such as ceil_mode=true")
    return read_fields(operator, parse_qsl(text, keep_blank_values=True))


def read_fields(operator: str, fields: list[tuple[str, str]]) -> Order:
    options = merge((name, value.strip().lower()) for name, value in fields if name in _OPTIONS and value)
    return Order(parse_params(operator, [pair for pair in fields if pair[0] not in _OPTIONS]), options)


def merge(*groups: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, value in (pair for group in groups for pair in group):
        if name in merged and merged[name] != value:
            raise Problem(422, f"{reprlib.repr(name)} is given twice, with different values")
        merged[name] = value
    return merged


def _check_names(names: Iterable[str], known: tuple[str, ...], place: str) -> None:
    if unknown := set(names) - set(known):
        raise Problem(400, f"{place} holds {reprlib.repr(min(unknown))}, but may hold only {', '.join(known)}")


async def _read_aligned(call: Call, start: bytes) -> memoryview:
    """The whole body, placed so that the first npy file within it needs no copy to be aligned."""
    return await call.body.read(align_at=max(start.find(npy.MAGIC), 0))


async def _read_npy(call: Call, order: Order, header: npy.Header) -> Array:
    """Whatever the header alone shows to be wrong is refused before the data is read."""
    body, shape, dtype = call.body, header.shape, header.dtype
    if body.length is not None:
        elements.check_length(shape, dtype, body.length - header.length)
    body.check_size(header.length + header.data_length)
    plan = call.service.plan(call.operator, order.params, shape, order.cast or dtype, order.strict)
    call.service.pick_device(order.device, plan)
    if header.fortran_order and header.data_length > HUGE_PAGE:
        x = await _read_fortran(call, header)
    else:
        x = npy.read(await body.read(header.length + header.data_length, align_at=header.length))
    if await body.peek(1):
        raise TensorError(f"the data is too long: {dtype.name} {list(shape)} needs only {header.data_length} bytes")
    return x


async def _read_fortran(call: Call, header: npy.Header) -> Array:
    """Reorder the data a slab at a time as it arrives, so that it is never held twice."""
    *others, last = header.shape
    await call.body.read(header.length)
    x, width = None, -(-last // _SLABS)
    for start in range(0, last, width):
        shape, held = (*others, min(width, last - start)), call.lease.held
        size = math.prod(shape) * header.dtype.itemsize
        if len(slab := await call.body.read(size)) < size:
            raise TensorError(f"the data is cut short: the npy header promises {header.data_length} bytes")
        if x is None:
            x = await call.allocate(header.shape, header.dtype.newbyteorder("="), math.prod(header.shape))
            held += x.nbytes
        await in_turn(size, reorder.copy, x[..., start : start + width], elements.view(slab, shape, header.dtype, True))
        del slab
        call.lease.keep(held)
    assert x is not None
    return x


async def _read_npz(call: Call, file: memoryview, role: str = "input") -> dict[str, Array]:
    archive = npz.Archive(file)
    names = archive.roles(role)
    call.body.check_size(archive.inflated_bytes)
    await call.lease.reserve(archive.inflated_bytes)
    size = len(file) + archive.inflated_bytes
    return {role: await in_turn(size, archive.read, name) for role, name in names.items()}


async def _read_form(call: Call, query: Order, body: memoryview, content_type: bytes) -> Order:
    tensors: dict[str, Array] = {}
    named: dict[str, Array] = {}  # these win over indices that come along in the input's npz file
    fields: list[tuple[str, str]] = []
    for name, content in await in_turn(len(body) // SCAN_SPEEDUP, multipart.split, body, content_type):
        if name in TENSORS:
            found = await _read_npz(call, content, name) if npz.is_npz(content) else {name: npy.read(content)}
            if name in named:
                raise Problem(400, f"the form holds {name} twice")
            named[name], tensors = found[name], tensors | found
        elif content[:6] == npy.MAGIC or len(content) > MAX_PARAMS_BYTES:
            _check_names([name], TENSORS, "as a file, the form")
        elif content:  # a browser also sends the fields that were left empty
            fields.append((name, str(content, "utf-8", "replace")))
    form = read_fields(call.operator, fields)
    params, options = (
        merge(query.params.items(), form.params.items()),
        merge(query.options.items(), form.options.items()),
    )
    return Order(params, options, tensors | named)


async def _read_json(call: Call, query: Order, fields: dict[str, Any]) -> Order:
    _check_names(fields, (*TENSORS, "params", "strict"), "the JSON body")
    params = {} if fields.get("params") is None else fields["params"]
    if not isinstance(params, dict):
        raise Problem(400, "params must be an object")
    given = {name: fields[name] for name in TENSORS if fields.get(name) is not None}
    forms = {name: documents.form_of(tensor) for name, tensor in given.items()}
    size = (call.body.length or 0) // (1 if "data" in forms.values() else SCAN_SPEEDUP)
    tensors = {name: await in_turn(size, documents.read_tensor, tensor) for name, tensor in given.items()}
    strict = [] if fields.get("strict") is None else [("strict", str(fields["strict"]).lower())]
    return Order(
        merge(query.params.items(), params.items()), merge(query.options.items(), strict), tensors, forms.get("input")
    )
