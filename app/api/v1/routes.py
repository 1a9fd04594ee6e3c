"""The /v1 API, health and metrics."""

import functools
from dataclasses import replace
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from poolserve.app.api.requests import TENSORS, read_object
from poolserve.app.api.routing import OperatorRoute
from poolserve.app.api.v1 import comparing, forms, questions, replies
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.problems import Problem
from poolserve.app.http.reply import as_json
from poolserve.app.settings import Limits
from poolserve.core.answers import catalog, validation
from poolserve.core.devices.base import DeviceInfo
from poolserve.core.layers import assumptions, likeliest
from poolserve.core.roles import Role
from poolserve.porting import translation
from poolserve.schemas.messages.catalog import OperatorInfo, OperatorList
from poolserve.schemas.messages.translation import TranslateRequest, Translation
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.names import UnknownOperator

router = APIRouter()


class Health(BaseModel):
    status: Literal["live", "ready"]


class DeviceList(BaseModel):
    devices: list[DeviceInfo]


async def _pool(exchange: Exchange, query: bytes) -> Response:
    kinds = replies.acceptable(exchange.headers.get(b"accept", b""))
    wanted = await forms.read_request(exchange, query)
    return await replies.answer(exchange, wanted, kinds)


async def _backward(exchange: Exchange, query: bytes) -> Response:
    kinds = replies.acceptable(exchange.headers.get(b"accept", b""))
    wanted = await forms.read_request(exchange, query, (*TENSORS, Role.GRAD_OUTPUT))
    return await replies.answer(exchange, replace(wanted, backward=True), kinds)


async def _validate(exchange: Exchange, query: bytes) -> Response:
    fields = questions.read(exchange.operator, await read_object(exchange), query)
    request = ValidateRequest.model_validate(fields)
    on_name = assumptions.on_library(exchange.operator_as_written, exchange.operator)
    return as_json(validation.validate(exchange.operator, request, on_name))


# openapi.py describes these once for each operator.
operator_routes = [
    OperatorRoute("/v1/pool/{operator}", _pool),
    OperatorRoute("/v1/validate/{operator}", _validate, ("GET", "POST")),
]
two_tensor_routes = [
    OperatorRoute("/v1/backward/{operator}", _backward),
    OperatorRoute("/v1/compare/{operator}", comparing.answer),
]


@router.post("/v1/translate", response_model=Translation, tags=["translate"])
async def translate(request: Request) -> Response:
    """Give steps and code that compute a layer in another framework, and say how exactly they do."""
    exchange = Exchange.of(request)
    exchange.service.check_accepting()
    body = await read_object(exchange)
    names = {name: body.pop(name, None) for name in ("source", "target")}
    if not all(isinstance(name, str) for name in names.values()):
        raise Problem(422, 'source and target must be text, such as "torch.nn.MaxPool2d(3, 2)" and "onnx"')
    fields = questions.read(likeliest(names["source"]), body, request.scope["query_string"])
    wanted = TranslateRequest.model_validate(names | fields)
    return as_json(await exchange.search(functools.partial(translation.translate, wanted)))


@router.get("/v1/operators", tags=["service"])
async def list_operators() -> OperatorList:
    return catalog.list_operators()


@router.get("/v1/operators/{operator}", tags=["service"])
async def describe_operator(operator: str) -> OperatorInfo:
    """An operator's parameters and rules."""
    try:
        return catalog.describe(operator)
    except UnknownOperator as error:
        raise Problem(404, str(error), closest=error.closest) from None


@router.get("/v1/devices", tags=["service"])
async def list_devices(request: Request) -> DeviceList:
    """The devices, with the figures of the worker process that answers."""
    return DeviceList(devices=[device.info() for device in Exchange.of(request).service.devices.values()])


@router.get("/v1/limits", tags=["service"])
async def limits(request: Request) -> Limits:
    """The limits in force, for clients that split large tensors."""
    settings = Exchange.of(request).settings
    return Limits.model_validate(settings.model_dump(include=set(Limits.model_fields)))


@router.get("/health/live", tags=["service"])
async def live() -> Health:
    return Health(status="live")


@router.get("/health/ready", tags=["service"])
async def ready(request: Request) -> Health:
    """200 from when the usual float16 and float32 kernels are compiled until shutdown begins, else 503."""
    Exchange.of(request).service.check_ready()
    return Health(status="ready")


@router.get("/metrics", tags=["service"], response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(Exchange.of(request).service.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
