"""Answers a comparison: the layer is pooled as any call is, and the search then runs on the CPU's workers."""

from dataclasses import replace

from starlette.responses import Response

from poolserve.app.api import pooling
from poolserve.app.api.requests import TENSORS
from poolserve.app.api.v1 import forms
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.reply import as_json
from poolserve.porting.comparison import observation as comparison
from poolserve.porting.comparison.comparer import Comparer, memory_needed
from poolserve.porting.comparison.observation import Observation


async def answer(exchange: Exchange, query: bytes) -> Response:
    wanted = await forms.read_request(exchange, query, (*TENSORS, *comparison.TENSORS))
    params = {name: value for name, value in wanted.params.items() if name not in comparison.TOLERANCES}
    own = {name: tensor for name, tensor in wanted.tensors.items() if name in TENSORS}
    call, device = await pooling.prepare(exchange, replace(wanted, params=params, tensors=own))
    observation = Observation.of(call, wanted.tensors, *map(wanted.params.get, comparison.TOLERANCES))
    job = await pooling.run(exchange, call, device)
    await exchange.lease.reserve(memory_needed(job, observation))
    comparer = Comparer(call.signature, job, observation, exchange.settings.max_work_seconds)
    await exchange.unless_gone(exchange.service.devices["cpu"].run_steps(comparer.advance), is_brief=False)
    return as_json(comparer.result)
