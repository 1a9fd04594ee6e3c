"""The OpenAPI document. Each operator's typed paths come from the registry, the first time that it is asked for."""

import inspect
import math
from typing import Any, Literal

import numpy as np
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from poolserve.app.api.oip.messages import InferRequest
from poolserve.app.http import problems
from poolserve.app.http.middleware import OPEN_PATHS
from poolserve.core.answers.validation import plan_for
from poolserve.core.roles import Role
from poolserve.core.tensors import documents, npy, npz
from poolserve.kernels.dtypes import NUMBERS
from poolserve.porting.comparison import observation as comparison
from poolserve.schemas import MENU
from poolserve.schemas.messages.comparison import Comparison
from poolserve.schemas.messages.translation import TranslateRequest
from poolserve.schemas.messages.validation import STRICT, ValidateRequest, Verdict

Json = dict[str, Any]

_FILE = {"type": "string", "format": "binary"}
# Swagger UI does not read 4XX as a range, and calls any status "Undocumented" that is not listed by itself.
_ERRORS = {
    "400": "The request cannot be read.",
    "401": "The key is missing or wrong.",
    "404": "There is no such operator.",
    "413": "The request passes one of the service's limits.",
    "422": "The call is not valid. `violations` lists each broken rule.",
    "4XX": "Any other refusal. Like every error, it is an RFC 9457 problem document.",
    "503": "The service is starting, stopping or busy.",
}
_OPERANDS = {"indices": "Only for unpooling."}
_TOLERANCE = "A cell may be off by `atol + rtol * abs(expected)`. With neither, only rounding is allowed for."
_TRANSLATION_EXAMPLE = {
    "source": "torch.nn.MaxPool2d",
    "target": "onnx",
    "params": {"kernel_size": 3, "stride": 2, "ceil_mode": True},
    "input": {"shape": [1, 64, 112, 112], "dtype": "float32"},
}


class _TypedTensor(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dtype: str = Field(json_schema_extra={"enum": list(NUMBERS)})


class Base64Tensor(_TypedTensor):
    shape: list[NonNegativeInt]
    b64: str = Field(description="Little-endian values in C order, as base64.")


class NpyTensor(BaseModel):
    npy: str = Field(description="A whole .npy file, as base64.")


class DataTensor(_TypedTensor):
    shape: list[NonNegativeInt] | None = Field(None, description="Needed only if `data` is one flat list.")
    data: "list[float | Literal['NaN', 'Infinity', '-Infinity'] | list[Any]]" = Field(description="Nested lists.")


class PoolReply(BaseModel):
    output: Base64Tensor | NpyTensor | DataTensor
    indices: Base64Tensor | NpyTensor | DataTensor | None


def describe(app: FastAPI) -> Json:
    """Return FastAPI's own document, completed with the paths that it cannot see."""
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    document["servers"] = [{"url": "."}]  # wherever the document was found, which may be behind a path prefix
    links = _add_schemas(document)

    def schema_of(model: type[BaseModel]) -> Json:
        name = links[model]["$ref"].rpartition("/")[2]
        schema: Json = document["components"]["schemas"][name]
        return schema

    paths = document["paths"]
    tensor = schema_of(PoolReply)["properties"]["output"]
    paths["/v1/translate"]["post"]["requestBody"] = _json_body(links[TranslateRequest], _TRANSLATION_EXAMPLE)
    paths |= _backward(tensor, links[PoolReply])
    paths |= _compare(tensor, links[Comparison])
    for name, model in MENU.items():
        about = {"summary": name, "description": inspect.cleandoc(model.__doc__ or "")}
        pool = _pool(name, links[model], schema_of(model), tensor, links[PoolReply])
        validate = _validate(name, links[model], schema_of(ValidateRequest), links[Verdict])
        paths[f"/v1/pool/{name}"] = {"post": {"tags": ["pool"], "operationId": f"pool.{name}"} | about | pool}
        paths[f"/v1/validate/{name}"] = {
            "post": {"tags": ["validate"], "operationId": f"validate.{name}"} | about | validate,
            "get": about | _validate_by_query(name, schema_of(model), validate["responses"]),
        }
    _add_errors_and_key(document, links[problems.ProblemDocument])
    return document


def _add_schemas(document: Json) -> dict[type[BaseModel], Json]:
    """Add the models' schemas to the document, and return the `$ref` to each."""
    requests: list[type[BaseModel]] = [*MENU.values(), ValidateRequest, TranslateRequest, InferRequest]
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(model, "validation") for model in requests]
    models += [(model, "serialization") for model in (Verdict, Comparison, PoolReply, problems.ProblemDocument)]
    links, definitions = models_json_schema(models, ref_template="#/components/schemas/{model}")
    components = document["components"]
    components["schemas"] = definitions["$defs"] | components["schemas"]
    return {model: links[model, mode] for model, mode in models}


def _json_body(schema: Json, example: Json) -> Json:
    return {"required": True, "content": {documents.MEDIA_TYPE: {"schema": schema, "example": example}}}


def _pool(name: str, params: Json, params_schema: Json, tensor: Json, reply: Json) -> Json:
    tensors = _example_tensors(name)
    properties = dict.fromkeys(tensors, tensor) | {"params": params}
    beside = "Parameters may also stand beside `input`, and a tensor may be bare nested lists."
    schema = {"type": "object", "required": list(tensors), "properties": properties, "description": beside}
    body = _json_body(schema, tensors | {"params": dict(MENU[name].example.params)})
    form = {"type": "object", "required": list(tensors), "properties": dict.fromkeys(tensors, _FILE)}
    file_type = npz.MEDIA_TYPE if len(tensors) > 1 else npy.MEDIA_TYPE
    body["content"][file_type] = {"schema": _FILE}
    body["content"]["multipart/form-data"] = {"schema": form}
    query = []
    for key, field in params_schema.get("properties", {}).items():
        query.append(_query(key, f"{field['description']} For a file; JSON has it in `params`."))
    query += _option_queries()
    return {"parameters": query, "requestBody": body, "responses": {"200": _tensor_reply(reply)}}


def _tensor_reply(reply: Json) -> Json:
    content = {documents.MEDIA_TYPE: {"schema": reply}, npy.MEDIA_TYPE: {}, npz.MEDIA_TYPE: {}}
    return {"description": "The output, in the form that came unless `Accept` asks for another.", "content": content}


def _any_operator(verb: str, summary: str, body: Json, query: list[Json], result: Json) -> Json:
    """Describe one path that serves every operator, and whose parameters therefore cannot be listed."""
    name = {"type": "string", "enum": list(MENU), "default": "torch.nn.MaxPool2d"}
    operator = {"name": "operator", "in": "path", "required": True, "schema": name}
    params = {
        "name": "params",
        "in": "query",
        "description": 'With files, the parameters of the operator, such as `{"kernel_size": 2}`.'
        ' Each is sent as NAME=VALUE, so write None as `"None"`. A JSON body has its own `params`.',
        "style": "form",
        "explode": True,
        "schema": {"type": "object"},
        "example": {},
    }
    operation = {
        "tags": [verb],
        "operationId": verb,
        "summary": summary,
        "parameters": [operator, params, *query, *_option_queries()],
        "requestBody": body,
        "responses": {"200": result},
    }
    return {f"/v1/{verb}/{{operator}}": {"post": operation}}


def _two_tensor_body(second: str, example: list[Any], optional: dict[str, str], tensor: Json, numbers: Json) -> Json:
    """Describe a body with `input` and the tensor `second`. `optional` says what each further tensor is for."""
    required = ["input", second]
    tensors = dict.fromkeys([*required, *optional], tensor)
    schema = {"type": "object", "required": required, "properties": tensors | numbers | {"params": {"type": "object"}}}
    body = _json_body(schema, {"input": [[[1, 2], [3, 4]]], second: example, "params": {"kernel_size": 2}})
    files = dict.fromkeys(required, _FILE)
    for name, purpose in optional.items():
        files[name] = _FILE | {"description": purpose}
    body["content"]["multipart/form-data"] = {"schema": {"type": "object", "required": required, "properties": files}}
    body["content"][npz.MEDIA_TYPE] = {"schema": _FILE}
    return body


def _backward(tensor: Json, reply: Json) -> Json:
    body = _two_tensor_body(Role.GRAD_OUTPUT.value, [[[0.5]]], _OPERANDS, tensor, numbers={})
    return _any_operator("backward", "Give the gradient of a layer's input", body, [], _tensor_reply(reply))


def _compare(tensor: Json, reply: Json) -> Json:
    optional = {"observed_indices": "The indices that the other implementation gave, to compare them too."} | _OPERANDS
    tolerances = {name: {"type": "number", "minimum": 0} for name in comparison.TOLERANCES}
    body = _two_tensor_body("observed", [[[2.5]]], optional, tensor, tolerances)
    query = [_query(name, _TOLERANCE) for name in comparison.TOLERANCES]
    result = {"description": "The answer.", "content": {documents.MEDIA_TYPE: {"schema": reply}}}
    return _any_operator("compare", "Say why another implementation's output differs", body, query, result)


def _option_queries() -> list[Json]:
    return [
        _query("device", "`auto`, `cpu` or another name from /v1/devices."),
        _query("cast", "Convert the input to this dtype first.", enum=list(NUMBERS)),
        _query("strict", STRICT, enum=["true", "false"]),
    ]


def _query(name: str, description: str, **constraints: Any) -> Json:
    return {"name": name, "in": "query", "description": description, "schema": {"type": "string", **constraints}}


def _example_tensors(name: str) -> Json:
    example = MENU[name].example
    counting = np.arange(math.prod(example.shape)).reshape(example.shape)
    tensors = {"input": {"dtype": np.dtype(example.dtype).name, "data": counting.tolist()}}
    for operand, cells in example.operands.items():
        shape, dtype = plan_for(name, example.params, example.shape, example.dtype).inputs[operand]
        tensors[operand] = {"dtype": dtype.name, "data": np.reshape(cells, shape).tolist()}
    return tensors


def _validate(name: str, params: Json, request: Json, verdict: Json) -> Json:
    example = MENU[name].example
    schema = request | {"properties": request["properties"] | {"params": params}}
    tensor = {"shape": list(example.shape), "dtype": np.dtype(example.dtype).name}
    result = {"description": "The verdict, valid or not.", "content": {documents.MEDIA_TYPE: {"schema": verdict}}}
    body = _json_body(schema, {"params": dict(example.params), "input": tensor})
    return {"requestBody": body, "responses": {"200": result}}


def _validate_by_query(name: str, params_schema: Json, responses: Json) -> Json:
    query = [_query(key, field["description"]) for key, field in params_schema.get("properties", {}).items()]
    query += [
        _query("shape", "Such as 1,3,224,224. A size that varies is -1 or a name."),
        _query("dtype", "By default float32, or float16 for Ascend."),
        _query("strict", STRICT, enum=["true", "false"]),
    ]
    return {"tags": ["validate"], "operationId": f"query.{name}", "parameters": query, "responses": dict(responses)}


def _add_errors_and_key(document: Json, problem: Json) -> None:
    components = document["components"]
    key = {"type": "http", "scheme": "bearer", "description": "Needed if the service runs with POOLSERVE_API_KEY."}
    components["securitySchemes"] = {"key": key}
    components["responses"] = {}
    for kind, media_type in (("Problem", problems.MEDIA_TYPE), ("InferenceProblem", documents.MEDIA_TYPE)):
        for status, cause in _ERRORS.items():
            components["responses"][kind + status] = {
                "description": cause,
                "content": {media_type: {"schema": problem}},
            }
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    for path, operations in document["paths"].items():
        kind = "InferenceProblem" if path.startswith("/v2") else "Problem"
        for operation in operations.values():
            operation["responses"].pop("422", None)  # FastAPI's own
            for status in _errors_of(path, operation):
                operation["responses"][status] = {"$ref": f"#/components/responses/{kind}{status}"}
            operation["security"] = [] if OPEN_PATHS.fullmatch(path) else [{"key": []}, {}]


def _errors_of(path: str, operation: Json) -> list[str]:
    """Return the error statuses that an operation can give."""
    has_body = "requestBody" in operation
    has_query = any(parameter["in"] == "query" for parameter in operation.get("parameters", ()))
    applies = {
        "400": has_body or has_query,
        "401": not OPEN_PATHS.fullmatch(path),
        "404": "{" in path,
        "413": has_body,
        "422": has_body or has_query,
    }
    return [status for status in _ERRORS if applies.get(status, True)]
