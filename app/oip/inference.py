"""An inference request, turned into the service's shared call and back."""

import reprlib
from collections.abc import Mapping
from typing import Any

import orjson

from poolserve.app import forms
from poolserve.app.call import Call, in_turn
from poolserve.app.oip.messages import DATATYPES, NUMPY_DTYPES, VERSION, InferRequest, Tensor
from poolserve.app.problems import Problem
from poolserve.app.replies import Reply
from poolserve.kernels.plan import Array, Shape
from poolserve.schemas import OPERATORS
from poolserve.schemas.inputs import NUMBERS
from poolserve.schemas.tensors import documents, elements, nested
from poolserve.schemas.tensors.elements import DType, Piece, TensorError

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY = "application/octet-stream"
_ALL_BINARY = "binary_data_output"
# Triton's clients send these for its scheduler, and MLServer's for its codecs. They are not the operator's.
_RESERVED = {"sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "content_type"}


async def infer(call: Call, query: bytes) -> Reply:
    request = await _read_request(call)
    order, inputs = _order(call.operator, request, query), _inputs_by_name(request)
    shape, dtype = _layout(inputs["input"])
    call.service.plan(call.operator, order.params, shape, order.cast or dtype, order.strict)  # before the data is read
    arrays = {name: await _read_tensor(call, tensor) for name, tensor in inputs.items()}
    if await call.body.peek(1):
        raise TensorError("the body goes on after the bytes that the inputs' binary_data_size account for")
    options = order.device, order.cast, order.strict
    output, indices = await call.pool(order.params, arrays["input"], arrays.get("indices"), *options)
    results = {"output": output} if indices is None else {"output": output, "indices": indices}
    return await _reply(call, request, results)


async def _read_request(call: Call) -> InferRequest:
    given, length = call.headers.get(JSON_LENGTH.lower().encode()), None
    if given is not None:
        if not given.isdigit() or len(given) > 20 or not (length := int(given)):
            raise Problem(400, f"{JSON_LENGTH} must be the length of the JSON object, which every request starts with")
        call.body.check_size(length)
    text = await call.body.read(length)
    if length and len(text) < length:
        raise TensorError(f"{JSON_LENGTH} is {length}, but the whole body has {len(text)} bytes")
    return await in_turn(len(text), InferRequest.model_validate, await call.parse_json(text, long_lists=True))


def _order(operator: str, request: InferRequest, query: bytes) -> forms.Order:
    """Text is read as in a form, since the protocol has no lists. Other values keep their JSON types."""
    given = {
        name: value
        for name, value in (request.parameters or {}).items()
        if name not in _RESERVED and name != _ALL_BINARY and not name.startswith("triton_")
    }
    typed = {name: value for name, value in given.items() if not isinstance(value, str) and name != "strict"}
    text = forms.read_fields(operator, [(name, str(value)) for name, value in given.items() if name not in typed])
    url = forms.read_query(operator, query)
    params = forms.merge(url.params.items(), text.params.items(), typed.items())
    if any(output.name == "indices" for output in request.outputs or ()):
        if "return_indices" not in OPERATORS[operator].parameters():
            raise Problem(422, f"{operator} has no output named indices")
        if params.setdefault("return_indices", True) is False:
            raise Problem(422, "the output indices is asked for, but return_indices is false")
    return forms.Order(params, forms.merge(url.options.items(), text.options.items()))


def _inputs_by_name(request: InferRequest) -> dict[str, Tensor]:
    names = [tensor.name for tensor in request.inputs]
    if sorted(names) not in (["input"], ["indices", "input"]):
        raise Problem(400, f"the inputs are named {reprlib.repr(names)}, but must be input and, to unpool, indices")
    return dict(zip(names, request.inputs, strict=True))


def _layout(tensor: Tensor) -> tuple[Shape, DType]:
    if tensor.datatype not in NUMPY_DTYPES:
        known = ", ".join(DATATYPES[name] for name in NUMBERS)
        raise TensorError(f"{tensor.name} has the datatype {reprlib.repr(tensor.datatype)}, not one of {known}")
    return elements.check_shape(tensor.shape), NUMPY_DTYPES[tensor.datatype]


async def _read_tensor(call: Call, tensor: Tensor) -> Array:
    """Binary tensors follow the JSON in the order in which it lists them."""
    shape, dtype = _layout(tensor)
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size is None) == (tensor.data is None):
        raise TensorError(f"{tensor.name} must have exactly one of data and the parameter binary_data_size")
    if size is None:
        return await in_turn(call.body.length or call.settings.max_json_bytes, nested.read, tensor.data, dtype, shape)
    elements.check_length(shape, dtype, size)
    call.body.check_size(size)
    return elements.view(await call.body.read(size), shape, dtype)


def _wanted_as_binary(request: InferRequest, results: Mapping[str, Array]) -> dict[str, bool]:
    """The outputs to send, in order, and for each whether it goes as bytes."""
    default = (request.parameters or {}).get(_ALL_BINARY, False)
    if not isinstance(default, bool):
        raise Problem(422, f"{_ALL_BINARY} must be true or false")
    wanted: dict[str, bool] = {}
    for output in request.outputs or ():
        own = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = default if own is None else own
    return wanted or dict.fromkeys(results, default)


async def _reply(call: Call, request: InferRequest, results: Mapping[str, Array]) -> Reply:
    outputs: list[dict[str, Any]] = []
    data: list[Piece] = []
    wanted = _wanted_as_binary(request, results)
    cost = await call.reserve_text(sum(results[name].size for name, binary in wanted.items() if not binary))
    for name, binary in wanted.items():
        array = results[name]
        outputs.append({"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape})
        if binary:
            outputs[-1]["parameters"] = {"binary_data_size": array.nbytes}
            data.append(elements.raw_bytes(array))
        else:
            outputs[-1]["data"] = orjson.Fragment(await in_turn(cost, nested.write, array.reshape(-1)))
    response = {"model_name": call.operator, "model_version": VERSION, "id": request.id or "", "outputs": outputs}
    text = orjson.dumps(response)
    if not data:
        return Reply([text], documents.MEDIA_TYPE)
    return Reply([text, *data], BINARY, headers={JSON_LENGTH: str(len(text))})
