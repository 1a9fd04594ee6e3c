"""The /v1 API, health and metrics."""

import functools
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from poolserve.app import forms, replies
from poolserve.app.call import Call
from poolserve.app.devices.base import DeviceInfo
from poolserve.app.problems import Problem
from poolserve.app.service import MAX_PARAMS_BYTES
from poolserve.app.settings import Limits
from poolserve.schemas import catalog, translation, validation

Model = TypeVar("Model", bound=BaseModel)
Asked = TypeVar("Asked", validation.ValidateRequest, translation.TranslateRequest)

router = APIRouter()


class Health(BaseModel):
    status: Literal["live", "ready"]


class DeviceList(BaseModel):
    devices: list[DeviceInfo]


class OperatorRoute(Route):
    """Bare ASGI for the calls that come by the thousand, as FastAPI's wrapping is a large part of a small one."""

    def __init__(self, path: str, answer: Callable[[Call, bytes], Awaitable[Response]]) -> None:
        super().__init__(path, self, methods=["POST"])
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"], call = self, Call.of(scope)
        call.begin(scope["path_params"]["operator"])
        reply = await self._answer(call, scope["query_string"])
        await reply(scope, receive, send)


async def _pool(call: Call, query: bytes) -> Response:
    kinds = replies.acceptable(call.headers.get(b"accept", b""))
    order = await forms.read_order(call, query)
    x, positions = order.tensors["input"], order.tensors.get("indices")
    output, indices = await call.pool(order.params, x, positions, order.device, order.cast, order.strict)
    return await replies.encode(call, output, indices, order.form, kinds)


async def _validate(call: Call, query: bytes) -> Response:
    if any(pair and not pair.startswith((b"device=", b"strict=")) for pair in query.split(b"&")):
        raise Problem(400, "validation reads its parameters from params in the JSON body, not from the query")
    wanted = _with_strict(await read_model(call, validation.ValidateRequest), call.operator, query)
    return as_json(validation.validate(call.operator, wanted))


def _with_strict(wanted: Asked, operator: str, query: bytes) -> Asked:
    """`strict` may also be in the query, as it is for pooling."""
    if query and "strict" in (order := forms.read_query(operator, query)).options:
        in_body = [("strict", wanted.strict)] * ("strict" in wanted.model_fields_set)
        wanted.strict = forms.merge(in_body, [("strict", order.strict)])["strict"]
    return wanted


# openapi.py describes these once for each operator.
operator_routes = [OperatorRoute("/v1/pool/{operator}", _pool), OperatorRoute("/v1/validate/{operator}", _validate)]


async def read_model(call: Call, model: type[Model]) -> Model:
    """A request without tensors, read like any other JSON: whatever its Content-Type, and within the limits."""
    if len(await call.body.peek(MAX_PARAMS_BYTES + 1)) > MAX_PARAMS_BYTES:
        raise Problem(413, f"the body is longer than {MAX_PARAMS_BYTES} bytes; send the input's shape, not its data")
    return model.model_validate(await call.parse_json(await call.body.read()))


def as_json(model: BaseModel) -> Response:
    return replies.Reply([model.model_dump_json().encode()], "application/json")


@router.post("/v1/translate", response_model=translation.Translation, tags=["translate"])
async def translate(request: Request) -> Response:
    """Give the steps that compute one operator's result with another, and say how exactly they do."""
    call = Call.of(request)
    call.service.check_accepting()
    wanted = await read_model(call, translation.TranslateRequest)
    wanted = _with_strict(wanted, wanted.source, request.scope["query_string"])
    return as_json(await call.search(functools.partial(translation.translate, wanted)))


@router.get("/v1/operators", tags=["service"])
async def list_operators() -> catalog.OperatorList:
    return catalog.list_operators()


@router.get("/v1/operators/{operator}", tags=["service"])
async def describe_operator(operator: str) -> catalog.OperatorInfo:
    """An operator's parameters and rules."""
    return catalog.describe(operator)


@router.get("/v1/devices", tags=["service"])
async def list_devices(request: Request) -> DeviceList:
    """The devices, with the figures of the worker process that answers."""
    return DeviceList(devices=[device.info() for device in Call.of(request).service.devices.values()])


@router.get("/v1/limits", tags=["service"])
async def limits(request: Request) -> Limits:
    """The limits in force, for clients that split large tensors."""
    return Limits.model_validate(Call.of(request).settings.model_dump(include=set(Limits.model_fields)))


@router.get("/health/live", tags=["service"])
async def live() -> Health:
    return Health(status="live")


@router.get("/health/ready", tags=["service"])
async def ready(request: Request) -> Health:
    """200 from when the float16 and float32 kernels are compiled until shutdown begins, else 503."""
    Call.of(request).service.check_ready()
    return Health(status="ready")


@router.get("/metrics", tags=["service"], response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(Call.of(request).service.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
