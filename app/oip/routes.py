"""The /v2 paths."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response

from poolserve.app.call import Call
from poolserve.app.oip import inference, messages
from poolserve.app.oip.messages import DATATYPES, VERSION, TensorMetadata
from poolserve.app.problems import Problem
from poolserve.kernels.plan import Indexing
from poolserve.schemas import OPERATORS
from poolserve.schemas.validation import find_operator

ModelName = Annotated[str, Path(json_schema_extra={"enum": list(OPERATORS)})]

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


async def _check_version(version: Annotated[str, Path(json_schema_extra={"enum": [VERSION]})]) -> None:
    if version != VERSION:
        raise Problem(404, f"each model has only the version {VERSION}")


def _of_model(route: Callable[..., Callable[[Any], Any]], suffix: str, **options: Any) -> Callable[[Any], Any]:
    """Declare a route at a model's path, both without and with a version."""
    plain = route(f"/models/{{model}}{suffix}", **options)
    versioned = route(
        f"/models/{{model}}/versions/{{version}}{suffix}", dependencies=[Depends(_check_version)], **options
    )
    return lambda endpoint: versioned(plain(endpoint))


@router.get("")
@router.get("/", include_in_schema=False)  # the protocol's text has the one path, and its OpenAPI file the other
async def server_metadata(request: Request) -> messages.ServerMetadata:
    extensions = ["binary_tensor_data", "parameters"]
    return messages.ServerMetadata(name=request.app.title, version=request.app.version, extensions=extensions)


@router.get("/health/live")
async def server_live() -> messages.Live:
    return messages.Live()


@router.get("/health/ready")
async def server_ready(request: Request) -> messages.Ready:
    Call.of(request).service.check_ready()
    return messages.Ready()


@_of_model(router.get, "")
async def model_metadata(model: ModelName) -> messages.ModelMetadata:
    """The protocol allows one datatype and rank for a tensor: these are the usual ones, and `properties` has all."""
    operator = find_operator(model)

    def tensor(name: str, dtype: str = operator.example.dtype) -> TensorMetadata:
        return TensorMetadata(name=name, datatype=DATATYPES[dtype], shape=[-1] * len(operator.example.shape))

    indices = [tensor("indices", getattr(operator, "indexing", Indexing()).dtype.name)]
    return messages.ModelMetadata(
        name=model,
        versions=[VERSION],
        platform="poolserve_plan",
        inputs=[tensor("input"), *indices * operator.takes_indices],
        outputs=[tensor("output"), *indices * ("return_indices" in operator.parameters())],
        properties={
            "datatypes": ",".join(DATATYPES[name] for name in operator.dtypes),
            "ranks": ",".join(map(str, operator.ranks)),
        },
    )


@_of_model(router.get, "/ready")
async def model_ready(model: ModelName, request: Request) -> messages.ModelReady:
    find_operator(model)
    Call.of(request).service.check_ready()
    return messages.ModelReady(name=model)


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
async def infer(model: ModelName, request: Request) -> Response:
    """Pool a tensor. A body with binary tensors gives the length of its JSON in `Inference-Header-Content-Length`."""
    call = Call.of(request)
    call.begin(model)
    return await inference.infer(call, request.scope["query_string"])
