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
_AS_NPY = {"content-disposition": 'attachment; filename="pooled.npy"'}
_AS_NPZ = {"content-disposition": 'attachment; filename="pooled.npz"'}
# For each media type that can be sent, the ranges in an Accept header that cover it, the most exact first.
_RANGES = {
    npy.MEDIA_TYPE: (npy.MEDIA_TYPE, _ANY_BINARY, "application/*", "*/*"),
    npz.MEDIA_TYPE: (npz.MEDIA_TYPE, _ANY_BINARY, "application/*", "*/*"),
    documents.MEDIA_TYPE: (documents.MEDIA_TYPE, documents.MEDIA_TYPE, "application/*", "*/*"),
}


@functools.lru_cache(64)
def acceptable(accept: bytes) -> tuple[str, ...]:
    """Return the media types that an Accept header likes best. `application/json, */*` gives only JSON."""
    if len(accept) > _LONGEST_ACCEPT:
        raise Problem(431, f"the Accept header is longer than {_LONGEST_ACCEPT} bytes")
    weights = _read_weights(accept if accept.strip() else b"*/*")
    likings = {kind: _liking(ranges, weights) for kind, ranges in _RANGES.items()}
    best = max(likings.values())
    best_weight, _ = best
    if not best_weight > 0:  # it may be NaN
        raise Problem(406, f"Accept allows none of {', '.join(likings)}")
    return tuple(kind for kind, liking in likings.items() if liking == best)


def _read_weights(accept: bytes) -> dict[str, float]:
    """Return the q of each range in an Accept header."""
    weights = {}
    for item in accept.lower().split(b","):
        media_range, options = parse_options_header(item)
        try:
            weights[media_range.decode("latin-1").strip()] = float(options.get(b"q", 1))
        except ValueError:
            raise Problem(400, "a q in the Accept header is not a number") from None
    return weights


def _liking(ranges: tuple[str, ...], weights: dict[str, float]) -> tuple[float, int]:
    """Return the weight of the most exact range that is listed (RFC 9110), and its exactness to break ties."""
    for vagueness, media_range in enumerate(ranges):
        if media_range in weights:
            return weights[media_range], -vagueness
    return 0, 0


async def answer(exchange: Exchange, request: PoolRequest, kinds: tuple[str, ...]) -> Reply:
    """Compute a call and encode its result. `kinds` comes from `acceptable`."""
    call, device = await pooling.prepare(exchange, request)
    items = 0
    if request.form == "data" and documents.MEDIA_TYPE in kinds:
        items = sum(nested.count_items(slot.shape) for slot in call.plan.outputs.values())
        exchange.check_text_size(items)
    job = await pooling.run(exchange, call, device)
    return await _encode(exchange, job.outputs, request.form, kinds, items)


async def _encode(
    exchange: Exchange, arrays: Tensors, form: documents.Form | None, kinds: tuple[str, ...], items: int
) -> Reply:
    """Encode a result. `form` is that of a JSON request, and `items` counts the numbers and lists written as text."""
    output = arrays["output"]
    if documents.MEDIA_TYPE in kinds and (form or len(kinds) == 1):
        size = await exchange.reserve_text(items) if items else 0
        members = {"output": None, "indices": None} | arrays
        length, pieces = await offload_if_large(size, documents.write, members, form or "b64")
        held = None if form == "data" else sum(array.nbytes for array in arrays.values())
        return Reply(pieces, documents.MEDIA_TYPE, length, held=held)
    if len(arrays) == 1 and npy.MEDIA_TYPE in kinds:
        return Reply(npy.write(output), npy.MEDIA_TYPE, headers=_AS_NPY)
    archive = await offload_if_large(output.nbytes // 4, npz.write, arrays)
    return Reply(archive, npz.MEDIA_TYPE, headers=_AS_NPZ)
