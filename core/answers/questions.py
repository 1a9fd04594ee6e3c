"""The requests of `validate` and `translate`, from Python's arguments or from JSON as people write it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from poolserve.core.layers import resolve
from poolserve.core.tensors import nested
from poolserve.core.text import parse_shape
from poolserve.core.typing import DTypeSpec, LayerLike, ShapeLike
from poolserve.kernels import forking
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.messages.validation import ValidateRequest
from poolserve.schemas.names import usual_dtype
from poolserve.schemas.operator.parameters import Json, plain
from poolserve.schemas.operator.rules import Note

if TYPE_CHECKING:
    from poolserve.schemas.messages.translation import TranslateRequest


class ValidateQuestion(NamedTuple):
    operator: str
    request: ValidateRequest
    notes: list[Note]  # on how the layer was read, which belong first among the answer's


class TranslateQuestion(NamedTuple):
    request: "TranslateRequest"  # its source is an operator's name
    notes: list[Note]  # on how the layer was read, which belong first among the answer's


def validate_question(
    layer: LayerLike, shape: ShapeLike | None, dtype: DTypeSpec | None, strict: bool, params: Json
) -> ValidateQuestion:
    """Turn the arguments of `poolserve.validate` into a request."""
    operator, all_params, notes_for = resolve(layer, params)
    x = None
    if shape is not None or dtype is not None:
        x = _input_from_python(operator, shape, dtype)
    request = ValidateRequest.model_validate({"params": plain(all_params), "input": x, "strict": strict})
    sizes = request.input.shape if request.input else None
    return ValidateQuestion(operator, request, notes_for(sizes))


def translate_question(
    layer: LayerLike, target: str, shape: ShapeLike, dtype: DTypeSpec | None, strict: bool, params: Json
) -> TranslateQuestion:
    """Turn the arguments of `poolserve.translate` into a request."""
    with forking.postponed():  # these are slow to import, and validation does without them
        from poolserve.schemas.messages.translation import TranslateRequest
        from poolserve.schemas.targets import find_target

    operator, all_params, notes_for = resolve(layer, params)
    fields = {
        "source": operator,
        "target": find_target(target).name,
        "params": plain(all_params),
        "input": _input_from_python(operator, shape, dtype),
        "strict": strict,
    }
    request = TranslateRequest.model_validate(fields)
    return TranslateQuestion(request, notes_for(request.input.shape))


def _input_from_python(operator: str, shape: Any, dtype: DTypeSpec | None) -> Json:
    """Return the fields of a `TensorSpec`. `shape` may be a tensor, whose dtype then holds unless another is given."""
    if shape is None:
        raise TypeError("a dtype is checked only together with a shape")
    if getattr(shape, "ndim", 0) > 1:  # an array with one axis is a list of sizes
        if dtype is None:
            dtype = shape.dtype
        shape = shape.shape
    if isinstance(shape, str):
        shape = parse_shape(shape)
    fields = {"shape": plain(list(shape))}
    if dtype is not None:
        fields["dtype"] = dtype_name(dtype)
    return input_fields(operator, fields)


def input_fields(operator: str, written: Mapping[str, Any]) -> Json:
    """Complete the fields of a `TensorSpec`, which are not checked yet.

    A missing dtype is the operator's usual one. Nested lists of numbers, as `shape` or as `data`, stand for their own
    shape: `{"data": [[1, 2, 3]]}` gives `{"shape": [1, 3], "dtype": "float32"}`.
    """
    fields = dict(written)
    data = fields.pop("data", None)
    shape = fields.get("shape")
    if not shape and "data" in written:
        shape = data
    if isinstance(shape, list) and shape and isinstance(shape[0], list):
        shape = list(nested.flatten(shape).shape)
    fields["shape"] = shape
    if fields.get("dtype") is None:
        fields["dtype"] = usual_dtype(operator)
    return fields
