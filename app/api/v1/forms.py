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
from poolserve.core.roles import Role
from poolserve.core.tensors import by_role, documents, elements, npy, npz, reorder
from poolserve.core.tensors.elements import TensorError
from poolserve.kernels.plan import Array
from poolserve.porting.comparison import observation as comparison
from poolserve.schemas.names import usual_dtype
from poolserve.schemas.operator.geometry import ceil_div

Names = tuple[str, ...]

_SLABS = 16
_OF_INPUT = ("dtype", "shape")
_EXAMPLE = '{"input": [[[1, 2], [3, 4]]], "kernel_size": 2}'
_JSON_LEAD = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space, and what a byte-order mark or UTF-16 puts first


async def read_request(exchange: Exchange, query: bytes, names: Names = TENSORS) -> PoolRequest:
    """Read a request in whichever form its body has. `names` are those of the tensors that it may hold."""
    wanted = read_query(exchange.operator, query)
    content_type = exchange.headers.get(b"content-type", b"")
    start = await exchange.body.peek(npy.MAX_HEADER)
    if content_type.lower().startswith(b"multipart/"):
        wanted = await _read_form(exchange, wanted, await exchange.body.read(), content_type, names)
    elif start.startswith(npy.MAGIC):
        if names != TENSORS:
            raise Problem(400, f"this call needs input and {names[len(TENSORS)]}, so send a form, an npz file or JSON")
        if len(start) == exchange.body.length:  # all of it has been seen
            x = npy.read(start)
        else:
            x = await _read_npy(exchange, wanted, npy.read_header(start))
        return PoolRequest(wanted.params, wanted.options, {"input": x})
    elif npz.is_npz(start):
        file = await exchange.body.read(align_at=max(start.find(npy.MAGIC), 0))  # its first array then needs no copy
        wanted = replace(wanted, tensors=await _read_npz(exchange, file))
    elif start and start.lstrip(_JSON_LEAD)[:1] in (b"{", b"[", b""):
        wanted = await _read_json(exchange, wanted, names)
    else:
        raise Problem(400, _why_unreadable(start))
    if "input" not in wanted.tensors:
        raise Problem(400, "the request holds no tensor named input")
    return wanted


def _why_unreadable(start: bytes) -> str:
    if not start:
        return "the body is empty"
    if start.startswith(b"\x1f\x8b"):
        return "the body is compressed with gzip, but the header Content-Encoding: gzip is missing"
    if npy.MAGIC.startswith(start):
        return "the npy file is cut short within its header"
    return "the body is not an npy or npz file or a multipart form, and does not start with the { of a JSON object"


async def _read_npy(exchange: Exchange, wanted: PoolRequest, header: npy.Header) -> Array:
    """Read an npy body. Whatever its header alone shows to be wrong is refused before the data is read."""
    body = exchange.body
    shape = header.shape
    dtype = header.dtype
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
    width = ceil_div(last, _SLABS)
    x = None  # its memory is taken only once the client has sent a slab
    for start in range(0, last, width):
        held = exchange.lease.held
        shape = (*others, min(width, last - start))
        size = math.prod(shape) * header.dtype.itemsize
        data = await exchange.body.read(size)
        if len(data) < size:
            raise TensorError(f"the data is cut short: the npy header promises {header.data_length} bytes")
        if x is None:
            await exchange.lease.reserve(resident_size(header.data_length))
            x = exchange.lease.buffers.take_array(header.shape, header.dtype.newbyteorder("="))
            held += resident_size(x.nbytes)
        slab = elements.view(data, shape, header.dtype, True)
        await offload_if_large(size, reorder.copy, x[..., start : start + width], slab)
        del data, slab  # so that the next slab can reuse their buffer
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
    """Read a multipart form, whose parts are tensors' files and parameters as text."""
    in_files: dict[str, Array] = {}  # also the indices that come along in another tensor's npz file
    named: dict[str, Array] = {}  # those with a part of their own, which win
    in_json: dict[str, Any] = {}
    fields: list[tuple[str, str]] = []
    parts = await offload_if_large(len(body) // SCAN_SPEEDUP, multipart.split, body, content_type)
    for name, content in parts:
        if name not in names:
            _check_is_text(name, content, names)
            if content:  # a browser also sends the fields that were left empty
                fields.append((name, str(content, "utf-8", "replace")))
        elif name in named or name in in_json:
            raise Problem(400, f"the form holds {name} twice")
        elif Role(name).is_observed and bytes(content[:64]).lstrip(_JSON_LEAD).startswith(b"{"):
            in_json[name] = await exchange.parse_json(content, functools.partial(_find_in_file, name))
        elif npz.is_npz(content):
            in_files |= await _read_npz(exchange, content, name)
            named[name] = in_files[name]
        else:
            named[name] = npy.read(content)
    if sum(len(name) + len(text) for name, text in fields) > MAX_PARAMS_BYTES:
        raise Problem(413, f"the form's parameters are longer than {MAX_PARAMS_BYTES} bytes")
    form = read_fields(exchange.operator, fields)
    params = merge(query.params.items(), form.params.items())
    options = merge(query.options.items(), form.options.items())
    wanted = PoolRequest(params, options, in_files | named)
    for name, value in sorted(in_json.items()):  # so that observed_indices wins over a reply's own
        dtype = _layer_dtype(exchange, wanted)
        tensors = await offload_if_large(len(body), by_role.read_json, value, name, dtype)
        wanted.tensors.update(tensors | named)
    return wanted


def _check_is_text(name: str, content: memoryview, tensor_names: Names) -> None:
    """Refuse a file under a name that is no tensor's."""
    if content[: len(npy.MAGIC)] == npy.MAGIC or len(content) > MAX_PARAMS_BYTES:
        known = ", ".join(tensor_names)
        raise Problem(400, f"as a file, the form holds {reprlib.repr(name)}, but may hold only {known}")


def _find_in_file(name: str, value: dict[str, Any]) -> list[Any]:
    return list(by_role.tensors_in_json(value, name).values())


def _layer_dtype(exchange: Exchange, wanted: PoolRequest) -> str:
    """Return the dtype in which to read a JSON tensor that names none."""
    if cast := wanted.cast:
        return cast
    if "input" in wanted.tensors:
        return wanted.tensors["input"].dtype.name
    return usual_dtype(exchange.operator)


def _tensors_in(fields: dict[str, Any], names: Names) -> dict[str, Any]:
    """Return the TENSOR object of each name that is given, also as a bare list or within a whole reply."""
    tensors: dict[str, Any] = {}
    for name in names:
        if fields.get(name) is None:
            continue
        if name in comparison.TENSORS:
            # observed_indices comes later in `names`, and so wins over a reply's own.
            tensors |= by_role.tensors_in_json(fields[name], name)
        else:
            tensors[name] = fields[name]
    return {name: documents.as_tensor(value) for name, value in tensors.items() if value is not None}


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
    """Read a JSON body. The input's dtype and shape, the options and the parameters may all stand beside `input`."""
    fields, tensors = await _parse_body(exchange, names)
    if "input" not in tensors:
        raise Problem(400, f"the JSON body holds no tensor named input; a whole request is {_EXAMPLE}")
    forms = {name: documents.form_of(tensor) for name, tensor in tensors.items()}
    if beside := [(name, fields[name]) for name in _OF_INPUT if name in fields]:
        tensors["input"] = merge(tensors["input"].items(), beside)
    options = [(name, option_text(name, fields[name])) for name in OPTIONS if fields.get(name) is not None]
    params = parameters_in(fields, reserved=(*names, *OPTIONS, *_OF_INPUT))
    wanted = PoolRequest(
        params=merge(query.params.items(), params.items()),
        options=merge(query.options.items(), options),
        form=forms["input"],
    )
    size = exchange.body.length or 0
    if "data" not in forms.values():
        size //= SCAN_SPEEDUP
    for name, tensor in tensors.items():
        dtype = _layer_dtype(exchange, wanted)
        wanted.tensors[name] = await offload_if_large(size, by_role.read_json_tensor, tensor, name, dtype)
    return wanted
