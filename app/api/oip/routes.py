"""The /v2 paths."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response

from poolserve.app.api.oip import inference, messages
from poolserve.app.api.oip.messages import DATATYPES, VERSION, TensorMetadata
from poolserve.app.api.routing import OperatorRoute
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.problems import Problem
from poolserve.core.answers.validation import plan_for
from poolserve.kernels.plan import Indexing, Reduction, Slot
from poolserve.schemas import MENU
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Unpooling
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review

ModelName = Annotated[str, Path(json_schema_extra={"enum": list(MENU)})]

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


async def _check_version(version: Annotated[str, Path(json_schema_extra={"enum": [VERSION]})]) -> None:
    if version != VERSION:
        raise Problem(404, f"each model has only the version {VERSION}")


def _of_model(route: Callable[..., Callable[[Any], Any]], suffix: str, **options: Any) -> Callable[[Any], Any]:
    """Declare a route at a model's path, both without and with a version."""
    plain = route(f"/models/{{operator}}{suffix}", **options)
    versioned = route(
        f"/models/{{operator}}/versions/{{version}}{suffix}", dependencies=[Depends(_check_version)], **options
    )
    return lambda endpoint: versioned(plain(endpoint))


@router.get("")
@router.get("/", include_in_schema=False)  # the protocol's text has the one path, and its OpenAPI file the other
async def server_metadata(request: Request) -> messages.ServerMetadata:
    extensions = ["binary_tensor_data", "model_configuration", "parameters"]
    return messages.ServerMetadata(name=request.app.title, version=request.app.version, extensions=extensions)


@router.get("/health/live")
async def server_live() -> messages.Live:
    return messages.Live()


@router.get("/health/ready")
async def server_ready(request: Request) -> messages.Ready:
    Exchange.of(request).service.check_ready()
    return messages.Ready()


@_of_model(router.get, "")
async def model_metadata(operator: ModelName) -> messages.ModelMetadata:
    """The protocol allows one datatype and rank for a tensor: these are the usual ones, and `properties` has all."""
    model = find_operator(operator)
    plan = plan_for(operator, model.example.params, model.example.shape, model.example.dtype)
    outputs = dict(plan.outputs)  # some operators always give indices
    if _gives_indices_on_request(model):
        outputs["indices"] = Slot(plan.output_shape, getattr(model, "indexing", Indexing()).dtype)
    return messages.ModelMetadata(
        name=operator,
        versions=[VERSION],
        platform="poolserve_plan",
        inputs=[_metadata(name, slot) for name, slot in plan.inputs.items()],
        outputs=[_metadata(name, slot) for name, slot in outputs.items()],
        properties={
            "datatypes": ",".join(DATATYPES[name] for name in model.dtypes),
            "ranks": ",".join(map(str, model.ranks)),
        },
    )


def _metadata(name: str, slot: Slot) -> TensorMetadata:
    return TensorMetadata(name=name, datatype=DATATYPES[slot.dtype.name], shape=[-1] * len(slot.shape))


def _gives_indices_on_request(model: type[Operator]) -> bool:
    """Return whether the operator has `return_indices`, and its rules let that be true in some call."""
    if "return_indices" not in model.parameters():
        return False
    example = Review(model, model.example.params, model.example.shape, model.example.dtype)
    # The operator's own spelling also sets what must go with it, such as MindSpore's pad_mode.
    windows = [window for window in example.x.windows if not isinstance(window, Unpooling)]
    params = model.spell(WindowSpec(Reduction.MAX, windows, indexing=Indexing()))
    review = Review(model, params | {"return_indices": True})
    return all(violation.param != "return_indices" for violation in review.violations)


@_of_model(router.get, "/config")
async def model_config(operator: ModelName) -> messages.ModelConfig:
    metadata = await model_metadata(operator)
    inputs = [_config(tensor) for tensor in metadata.inputs]
    outputs = [_config(tensor) for tensor in metadata.outputs]
    return messages.ModelConfig(name=operator, platform=metadata.platform, input=inputs, output=outputs)


def _config(tensor: TensorMetadata) -> messages.TensorConfig:
    return messages.TensorConfig(name=tensor.name, data_type=f"TYPE_{tensor.datatype}", dims=tensor.shape)


@_of_model(router.get, "/ready")
async def model_ready(operator: ModelName, request: Request) -> messages.ModelReady:
    find_operator(operator)
    Exchange.of(request).service.check_ready()
    return messages.ModelReady(name=operator)


_BODIES = {
    "application/json": {"schema": {"$ref": "#/components/schemas/InferRequest"}},
    inference.BINARY: {"schema": {"type": "string", "format": "binary"}},
}


@_of_model(
    router.post,
    "/infer",
    response_model=messages.InferResponse,
    responses={200: {"content": {inference.BINARY: {}}}},
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
)
async def infer(operator: ModelName, request: Request) -> Response:
    """Pool a tensor. A body with binary tensors gives the length of its JSON in `Inference-Header-Content-Length`."""
    exchange = Exchange.of(request)
    exchange.begin(operator)
    return await inference.infer(exchange, request.scope["query_string"])


# The same again without FastAPI's wrapping, which doubles the time of a small request. It is tried first.
fast_route = OperatorRoute("/v2/models/{operator}/infer", inference.infer)
