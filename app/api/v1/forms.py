"""Reads a pooling request from any of its forms: npy, npz, multipart or JSON."""

import functools
import math
import reprlib
from dataclasses import replace
from typing import Any

from poolserve.app.api import pooling
from poolserve.app.api.requests import (
    OPTIONS,
    TENSORS,
    PoolRequest,
    merge,
    option_text,
    parameters_in,
    read_fields,
    read_query,
)
from poolserve.app.api.v1 import multipart
from poolserve.app.http.exchange import SCAN_SPEEDUP, Exchange, offload_if_large
from poolserve.app.http.memory.buffers import HUGE_PAGE, resident_size
from poolserve.app.http.problems import Problem
from poolserve.app.http.service import MAX_PARAMS_BYTES
from poolserve.core.tensors import documents, elements, npy, npz, reorder
from poolserve.core.tensors.elements import TensorError
from poolserve.kernels.plan import Array
from poolserve.porting.comparison import observation as comparison
from poolserve.schemas.names import usual_dtype

Names = tuple[str, ...]

_SLABS = 16
_OF_INPUT = ("dtype", "shape")
_EXAMPLE = '{"input": [[[1, 2], [3, 4]]], "kernel_size": 2}'
_JSON_LEAD = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space, and what a byte-order mark or UTF-16 puts first


async def read_request(exchange: Exchange, query: bytes, names: Names = TENSORS) -> PoolRequest:
    """`names` are those of the tensors that it may hold."""
    wanted, content_type = read_query(exchange.operator, query), exchange.headers.get(b"content-type", b"")
    start = await exchange.body.peek(npy.MAX_HEADER)
    if content_type.lower().startswith(b"multipart/"):
        wanted = await _read_form(exchange, wanted, await exchange.body.read(), content_type, names)
    elif start.startswith(npy.MAGIC):
        if names != TENSORS:
            raise Problem(400, f"this call needs input and {names[len(TENSORS)]}, so send a form, an npz file or JSON")
        is_whole = len(start) == exchange.body.length
        x = npy.read(start) if is_whole else await _read_npy(exchange, wanted, npy.read_header(start))
        return PoolRequest(wanted.params, wanted.options, {"input": x})
    elif npz.is_npz(start):
        file = await exchange.body.read(align_at=max(start.find(npy.MAGIC), 0))  # its first array then needs no copy
        wanted = replace(wanted, tensors=await _read_npz(exchange, file))
    elif start.lstrip(_JSON_LEAD)[:1] in b"{[" and start:
        wanted = await _read_json(exchange, wanted, names)
    else:
        raise Problem(400, _name_unreadable(start))
    if "input" not in wanted.tensors:
        raise Problem(400, "the request holds no tensor named input")
    return wanted


def _name_unreadable(start: bytes) -> str:
    if start.startswith(b"\x1f\x8b"):
        return "the body is compressed with gzip, but the header Content-Encoding: gzip is missing"
    if npy.MAGIC.startswith(start):
        return "the npy file is cut short within its header" if start else "the body is empty"
    return "the body is not an npy or npz file or a multipart form, and does not start with the { of a JSON object"


async def _read_npy(exchange: Exchange, wanted: PoolRequest, header: npy.Header) -> Array:
    """Whatever the header alone shows to be wrong is refused before the data is read."""
    body, shape, dtype = exchange.body, header.shape, header.dtype
    if body.length is not None:
        elements.check_length(shape, dtype, body.length - header.length)
    body.check_size(header.length + header.data_length)
    pooling.admit(exchange, wanted, shape, dtype)
    if header.fortran_order and header.data_length > HUGE_PAGE:
        x = await _read_fortran(exchange, header)
    else:
        x = npy.read(await body.read(header.length + header.data_length, align_at=header.length))
    if await body.peek(1):
        raise TensorError(f"the data is too long: {dtype.name} {list(shape)} needs only {header.data_length} bytes")
    return x


async def _read_fortran(exchange: Exchange, header: npy.Header) -> Array:
    """Reorder the data a slab at a time as it arrives, so that it is never held twice."""
    *others, last = header.shape
    await exchange.body.read(header.length)
    x, width = None, -(-last // _SLABS)
    for start in range(0, last, width):
        shape, held = (*others, min(width, last - start)), exchange.lease.held
        size = math.prod(shape) * header.dtype.itemsize
        if len(slab := await exchange.body.read(size)) < size:
            raise TensorError(f"the data is cut short: the npy header promises {header.data_length} bytes")
        if x is None:
            await exchange.lease.reserve(resident_size(header.data_length))
            x = exchange.lease.buffers.take_array(header.shape, header.dtype.newbyteorder("="))
            held += resident_size(x.nbytes)
        await offload_if_large(
            size, reorder.copy, x[..., start : start + width], elements.view(slab, shape, header.dtype, True)
        )
        del slab
        exchange.lease.keep(held)
    assert x is not None
    return x


async def _read_npz(exchange: Exchange, file: memoryview, role: str = "input") -> dict[str, Array]:
    archive = npz.Archive(file)
    names = archive.roles(role)
    exchange.body.check_size(archive.inflated_bytes)
    await exchange.lease.reserve(archive.inflated_bytes)
    size = len(file) + archive.inflated_bytes
    return {role: await offload_if_large(size, archive.read, name) for role, name in names.items()}


async def _read_form(
    exchange: Exchange, query: PoolRequest, body: memoryview, content_type: bytes, names: Names
) -> PoolRequest:
    tensors: dict[str, Array] = {}
    named: dict[str, Array] = {}  # these win over indices that come along in the input's npz file
    fields: list[tuple[str, str]] = []
    in_json: dict[str, Any] = {}
    for name, content in await offload_if_large(len(body) // SCAN_SPEEDUP, multipart.split, body, content_type):
        if name in names and name in comparison.TENSORS and bytes(content[:64]).lstrip(_JSON_LEAD).startswith(b"{"):
            if name in in_json:
                raise Problem(400, f"the form holds {name} twice")
            in_json[name] = await exchange.parse_json(content, functools.partial(_find_in_file, name))
        elif name in names:
            found = await _read_npz(exchange, content, name) if npz.is_npz(content) else {name: npy.read(content)}
            if name in named:
                raise Problem(400, f"the form holds {name} twice")
            named[name], tensors = found[name], tensors | found
        elif content[:6] == npy.MAGIC or len(content) > MAX_PARAMS_BYTES:
            known = ", ".join(names)
            raise Problem(400, f"as a file, the form holds {reprlib.repr(name)}, but may hold only {known}")
        elif content:  # a browser also sends the fields that were left empty
            fields.append((name, str(content, "utf-8", "replace")))
    if sum(len(name) + len(text) for name, text in fields) > MAX_PARAMS_BYTES:
        raise Problem(413, f"the form's parameters are longer than {MAX_PARAMS_BYTES} bytes")
    form = read_fields(exchange.operator, fields)
    params, options = (
        merge(query.params.items(), form.params.items()),
        merge(query.options.items(), form.options.items()),
    )
    wanted = PoolRequest(params, options, tensors | named)
    if twice := in_json.keys() & named.keys():
        raise Problem(400, f"the form holds {min(twice)} twice")
    for name, value in sorted(in_json.items()):  # so that observed_indices wins over a reply's own
        found = await offload_if_large(len(body), comparison.read_json, value, name, _layer_dtype(exchange, wanted))
        wanted.tensors.update(found | named)
    return wanted


def _find_in_file(name: str, value: dict[str, Any]) -> list[Any]:
    return list(comparison.tensors_in_json(value, name).values())


def _layer_dtype(exchange: Exchange, wanted: PoolRequest) -> str:
    x = wanted.tensors.get("input")
    return wanted.cast or (usual_dtype(exchange.operator) if x is None else x.dtype.name)


def _tensors_in(fields: dict[str, Any], names: Names) -> dict[str, Any]:
    """Return the TENSOR object of each name that is given, also as a bare list or within a whole reply."""
    found: dict[str, Any] = {}
    for name in names:
        if fields.get(name) is None:
            continue
        if name in comparison.TENSORS:
            # observed_indices comes later in `names`, and so wins over a reply's own.
            found |= comparison.tensors_in_json(fields[name], name)
        else:
            found[name] = fields[name]
    return {name: documents.as_tensor(value) for name, value in found.items() if value is not None}


async def _parse_body(exchange: Exchange, names: Names) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the JSON body's fields, and its TENSOR objects by name."""
    tensors: dict[str, Any] = {}

    def find_tensors(fields: dict[str, Any]) -> list[Any]:
        tensors.update(_tensors_in(fields, names))
        return list(tensors.values())

    fields = await exchange.parse_json(await exchange.body.read(), find_tensors)
    # The parser asks for the tensors only if it has kept long data aside, which it then puts into them.
    return fields, tensors or _tensors_in(fields, names)


async def _read_json(exchange: Exchange, query: PoolRequest, names: Names) -> PoolRequest:
    fields, given = await _parse_body(exchange, names)
    if "input" not in given:
        raise Problem(400, f"the JSON body holds no tensor named input; a whole request is {_EXAMPLE}")
    forms = {name: documents.form_of(tensor) for name, tensor in given.items()}
    if beside := [(name, fields[name]) for name in _OF_INPUT if name in fields]:
        given["input"] = merge(given["input"].items(), beside)
    options = [(name, option_text(name, fields[name])) for name in OPTIONS if fields.get(name) is not None]
    params = merge(query.params.items(), parameters_in(fields, (*names, *OPTIONS, *_OF_INPUT)).items())
    wanted = PoolRequest(params, merge(query.options.items(), options), {}, forms["input"])
    size = (exchange.body.length or 0) // (1 if "data" in forms.values() else SCAN_SPEEDUP)
    for name, tensor in given.items():
        dtype = _layer_dtype(exchange, wanted)
        wanted.tensors[name] = await offload_if_large(size, comparison.read_json_tensor, tensor, name, dtype)
    return wanted
