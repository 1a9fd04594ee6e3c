"""An inference request, turned into the service's shared call and back."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import orjson

from poolserve.app.api import pooling
from poolserve.app.api.oip.messages import DATATYPES, NUMPY_DTYPES, VERSION, InferRequest, Tensor
from poolserve.app.api.requests import TENSORS, PoolRequest, merge, read_fields, read_query
from poolserve.app.http.exchange import Exchange, offload_if_large
from poolserve.app.http.problems import Problem
from poolserve.app.http.reply import Reply
from poolserve.core.tensors import documents, elements, nested
from poolserve.core.tensors.elements import Piece, TensorError
from poolserve.kernels.dtypes import NUMBERS, DType
from poolserve.kernels.plan import Array, Shape
from poolserve.schemas.names import find_operator

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY = "application/octet-stream"
_ALL_BINARY = "binary_data_output"
# Triton's clients send these for its scheduler, and MLServer's for its codecs. They are not the operator's.
_RESERVED = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "content_type"}


async def infer(exchange: Exchange, query: bytes) -> Reply:
    """Answer an inference request. All that its JSON shows to be wrong is refused before any binary data is read."""
    request = await _read_request(exchange)
    wanted = _parameters(exchange.operator, request, query)
    inputs = _inputs_by_name(request)
    shape, dtype = _shape_and_dtype(inputs["input"])
    signature, _ = pooling.admit(exchange, wanted, shape, dtype)
    slots = signature.plan.outputs
    as_binary = _wanted_as_binary(request, slots)
    if missing := as_binary.keys() - slots.keys():
        raise Problem(422, f"{exchange.operator} has no output named {min(missing)}")
    numbers = sum(math.prod(slots[name].shape) for name, binary in as_binary.items() if not binary)
    exchange.check_text_size(numbers)
    arrays = {name: await _read_tensor(exchange, tensor) for name, tensor in inputs.items()}
    if await exchange.body.peek(1):
        raise TensorError("the body goes on after the bytes that the inputs' binary_data_size account for")
    call, device = await pooling.prepare(exchange, replace(wanted, tensors=arrays))
    job = await pooling.run(exchange, call, device)
    text_cost = await exchange.reserve_text(numbers)
    return await _reply(exchange, request, job.outputs, as_binary, text_cost)


async def _read_request(exchange: Exchange) -> InferRequest:
    length = _json_length(exchange)
    text = await exchange.body.read(length)
    if length and len(text) < length:
        raise TensorError(f"{JSON_LENGTH} is {length}, but the whole body has {len(text)} bytes")
    fields = await exchange.parse_json(text, _find_tensors)
    return await offload_if_large(len(text), InferRequest.model_validate, fields)


def _json_length(exchange: Exchange) -> int | None:
    """Return the length of the JSON object at the body's start, or None if it is the whole body."""
    header = exchange.headers.get(JSON_LENGTH.lower().encode())
    if header is None:
        return None
    if not header.isdigit() or len(header) > 20 or int(header) == 0:
        raise Problem(400, f"{JSON_LENGTH} must be the length of the JSON object, which every request starts with")
    length = int(header)
    exchange.body.check_size(length)
    return length


def _find_tensors(fields: dict[str, Any]) -> list[Any]:
    inputs = fields.get("inputs")
    return inputs if isinstance(inputs, list) else []


def _parameters(operator: str, request: InferRequest, query: bytes) -> PoolRequest:
    """Read the parameters. Text is read as in a form, as the protocol has no lists. Other values keep their types."""
    texts = []
    typed = {}
    for name, value in (request.parameters or {}).items():
        if name in _RESERVED or name == _ALL_BINARY or name.startswith("triton_"):
            continue
        if isinstance(value, str) or name == "strict":
            texts.append((name, str(value)))
        else:
            typed[name] = value
    in_text = read_fields(operator, texts)
    in_query = read_query(operator, query)
    params = merge(in_query.params.items(), in_text.params.items(), typed.items())
    wants_indices = any(output.name == "indices" for output in request.outputs or ())
    if wants_indices and "return_indices" in find_operator(operator).parameters():
        params.setdefault("return_indices", True)
        if params["return_indices"] is False:
            raise Problem(422, "the output indices is asked for, but return_indices is false")
    return PoolRequest(params, merge(in_query.options.items(), in_text.options.items()))


def _inputs_by_name(request: InferRequest) -> dict[str, Tensor]:
    names = [tensor.name for tensor in request.inputs]
    distinct_known = set(names).intersection(TENSORS)
    if "input" not in names or len(distinct_known) < len(names):
        raise Problem(400, f"the inputs are named {reprlib.repr(names)}, but must be input and, to unpool, indices")
    return dict(zip(names, request.inputs, strict=True))


def _shape_and_dtype(tensor: Tensor) -> tuple[Shape, DType]:
    if tensor.datatype not in NUMPY_DTYPES:
        known = ", ".join(DATATYPES[name] for name in NUMBERS)
        raise TensorError(f"{tensor.name} has the datatype {reprlib.repr(tensor.datatype)}, not one of {known}")
    return elements.check_shape(tensor.shape), NUMPY_DTYPES[tensor.datatype]


async def _read_tensor(exchange: Exchange, tensor: Tensor) -> Array:
    """Read a tensor's data from the JSON, or else from the body, where binary tensors lie in the JSON's order."""
    shape, dtype = _shape_and_dtype(tensor)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size is None) == (tensor.data is None):
        raise TensorError(f"{tensor.name} must have exactly one of data and the parameter binary_data_size")
    if size is None:
        text_size = exchange.body.length or exchange.settings.max_json_bytes
        return await offload_if_large(text_size, nested.read, tensor.data, dtype, shape)
    elements.check_length(shape, dtype, size)
    exchange.body.check_size(size)
    return elements.view(await exchange.body.read(size), shape, dtype)


def _wanted_as_binary(request: InferRequest, computed: Iterable[str]) -> dict[str, bool]:
    """Return the outputs to send, in order, and for each whether it goes as bytes."""
    default = (request.parameters or {}).get(_ALL_BINARY, False)
    if not isinstance(default, bool):
        raise Problem(422, f"{_ALL_BINARY} must be true or false")
    wanted: dict[str, bool] = {}
    for output in request.outputs or ():
        own = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = default if own is None else own
    return wanted or dict.fromkeys(computed, default)


async def _reply(
    exchange: Exchange, request: InferRequest, results: Mapping[str, Array], as_binary: Mapping[str, bool], cost: int
) -> Reply:
    """Encode the outputs that were asked for. `cost` comes from `Exchange.reserve_text`."""
    outputs: list[dict[str, Any]] = []
    data: list[Piece] = []
    for name, binary in as_binary.items():
        array = results[name]
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        if binary:
            output["parameters"] = {"binary_data_size": array.nbytes}
            data.append(elements.raw_bytes(array))
        else:
            numbers = await offload_if_large(cost, nested.write, array.reshape(-1))
            output["data"] = orjson.Fragment(numbers)
        outputs.append(output)
    response = {"model_name": exchange.operator, "model_version": VERSION, "id": request.id or "", "outputs": outputs}
    text = orjson.dumps(response)
    if not data:
        return Reply([text], documents.MEDIA_TYPE)
    return Reply([text, *data], BINARY, headers={JSON_LENGTH: str(len(text))})
