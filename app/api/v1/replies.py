"""Encodes a result as npy, npz or JSON, as `Accept` and the request's own form decide."""

import functools

from python_multipart.multipart import parse_options_header

from poolserve.app.api import pooling
from poolserve.app.api.requests import PoolRequest
from poolserve.app.http.exchange import Exchange, offload_if_large
from poolserve.app.http.problems import Problem
from poolserve.app.http.reply import Reply
from poolserve.core.call import Tensors
from poolserve.core.tensors import documents, nested, npy, npz

_LONGEST_ACCEPT = 4096
_ANY_BINARY = "application/octet-stream"
# Without this header, Swagger UI takes a media type that it does not know for text, and saves it corrupted.
_AS_NPY, _AS_NPZ = ({"content-disposition": f'attachment; filename="pooled.{ending}"'} for ending in ("npy", "npz"))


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


async def answer(exchange: Exchange, request: PoolRequest, kinds: tuple[str, ...]) -> Reply:
    """Compute a call and encode its result. `kinds` comes from `acceptable`."""
    call, device = await pooling.prepare(exchange, request)
    items = 0
    if request.form == "data" and documents.MEDIA_TYPE in kinds:
        items = sum(nested.count_items(slot.shape) for slot in call.plan.outputs.values())
        exchange.check_text_size(items)
    arrays = (await pooling.run(exchange, call, device)).outputs
    return await _encode(exchange, arrays, request.form, kinds, items)


async def _encode(
    exchange: Exchange, arrays: Tensors, form: documents.Form | None, kinds: tuple[str, ...], items: int
) -> Reply:
    """`form` is that of a JSON request, and `items` counts the numbers and lists that are written as text."""
    output = arrays["output"]
    if documents.MEDIA_TYPE in kinds and (form or len(kinds) == 1):
        size = await exchange.reserve_text(items) if items else 0
        length, pieces = await offload_if_large(
            size, documents.write, {"output": None, "indices": None} | arrays, form or "b64"
        )
        held = None if form == "data" else sum(array.nbytes for array in arrays.values())
        return Reply(pieces, documents.MEDIA_TYPE, length, held=held)
    if len(arrays) == 1 and npy.MEDIA_TYPE in kinds:
        return Reply(npy.write(output), npy.MEDIA_TYPE, headers=_AS_NPY)
    return Reply(await offload_if_large(output.nbytes // 4, npz.write, arrays), npz.MEDIA_TYPE, headers=_AS_NPZ)
