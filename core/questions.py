"""The requests of `validate` and `translate`, from Python's arguments or from JSON as people write it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from poolserve.core.layers import resolve
from poolserve.core.tensors import nested
from poolserve.core.text import parse_shape
from poolserve.kernels import forking
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.names import usual_dtype
from poolserve.schemas.operator.parameters import Json, plain
from poolserve.schemas.operator.rules import Note

if TYPE_CHECKING:
    from poolserve.schemas.messages.translation import TranslateRequest


def validate_request(
    layer: Any, shape: Any, dtype: Any, strict: bool, params: Json
) -> tuple[str, ValidateRequest, list[Note]]:
    """Return the arguments of `validate`."""
    operator, params, notes_for = resolve(layer, params)
    spec = None if shape is None and dtype is None else _from_python(operator, shape, dtype)
    request = ValidateRequest.model_validate({"params": plain(params), "input": spec, "strict": strict})
    return operator, request, notes_for(request.input.shape if request.input else None)


def translate_request(
    layer: Any, target: str, shape: Any, dtype: Any, strict: bool, params: Json
) -> "TranslateRequest":
    with forking.postponed():
        from poolserve.schemas.messages.translation import (
            TranslateRequest,  # slow to import, and validation does without
        )
        from poolserve.schemas.targets import find_target

    operator, all_params, _ = resolve(layer, params)
    if isinstance(layer, str):
        source = layer  # translation reads the text again, and so has the notes on it
    else:
        source = operator
        params = all_params
    fields = {"source": source, "target": find_target(target).name, "params": plain(params), "strict": strict}
    return TranslateRequest.model_validate(fields | {"input": _from_python(operator, shape, dtype)})


def _from_python(operator: str, shape: Any, dtype: Any) -> Json:
    """`shape` may also be a tensor, which then has the dtype if none is given."""
    if shape is None:
        raise TypeError("a dtype is checked only together with a shape")
    if getattr(shape, "ndim", 0) > 1:
        shape, dtype = shape.shape, shape.dtype if dtype is None else dtype
    sizes = parse_shape(shape) if isinstance(shape, str) else plain(list(shape))
    return input_fields(operator, {"shape": sizes, "dtype": None if dtype is None else dtype_name(dtype)})


def input_fields(operator: str, given: Mapping[str, Any]) -> Json:
    """Without a dtype it is the operator's usual one. Nested lists of numbers stand for their own shape."""
    others = {name: value for name, value in given.items() if name != "data"}
    shape = given.get("shape") or given.get("data", given.get("shape"))
    if isinstance(shape, list) and shape and isinstance(shape[0], list):
        shape = list(nested.flatten(shape)[0])
    return others | {"shape": shape, "dtype": usual_dtype(operator) if given.get("dtype") is None else given["dtype"]}
