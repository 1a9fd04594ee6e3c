"""Answer a comparison: pool the layer as any call is pooled, and then run the search on the CPU's workers."""

from dataclasses import replace

from starlette.responses import Response

from poolserve.app.api import pooling
from poolserve.app.api.requests import TENSORS, PoolRequest
from poolserve.app.api.v1 import forms
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.reply import as_json
from poolserve.porting.comparison.comparer import Comparer
from poolserve.porting.comparison.memory import memory_needed
from poolserve.porting.comparison.observation import TENSORS as OBSERVED_TENSORS
from poolserve.porting.comparison.observation import TOLERANCES, Observation


async def answer(exchange: Exchange, query: bytes) -> Response:
    """Reply to `POST /v1/compare/{operator}`."""
    request = await forms.read_request(exchange, query, (*TENSORS, *OBSERVED_TENSORS))
    call, device = await pooling.prepare(exchange, _layer_only(request))
    observation = Observation.of(call, request.tensors, request.params.get("rtol"), request.params.get("atol"))
    job = await pooling.run(exchange, call, device)

    await exchange.lease.reserve(memory_needed(job, observation))
    comparer = Comparer(call.signature, job, observation, exchange.settings.max_work_seconds)
    search = exchange.service.devices["cpu"].run_steps(comparer.advance)
    await exchange.unless_gone(search, is_brief=False)
    return as_json(comparer.result)


def _layer_only(request: PoolRequest) -> PoolRequest:
    """Return the request without the tolerances and the observed tensors, which the operator would refuse."""
    params = {name: value for name, value in request.params.items() if name not in TOLERANCES}
    tensors = {name: tensor for name, tensor in request.tensors.items() if name in TENSORS}
    return replace(request, params=params, tensors=tensors)
