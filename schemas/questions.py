"""Python's arguments for `validate` and `translate`, as the requests that the service takes."""

from typing import TYPE_CHECKING, Any

from poolserve.schemas.call import plain
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.tensors.arrays import dtype_name
from poolserve.schemas.validation import ValidateRequest, find_operator

if TYPE_CHECKING:
    from poolserve.schemas.translation import TranslateRequest


def validate_request(operator: str, shape: Any, dtype: Any, strict: bool, params: dict[str, Any]) -> ValidateRequest:
    spec = None if shape is None and dtype is None else _tensor_spec(operator, shape, dtype)
    return ValidateRequest(params=plain(params), input=spec, strict=strict)


def translate_request(
    source: str, target: str, shape: Any, dtype: Any, strict: bool, params: dict[str, Any]
) -> "TranslateRequest":
    from poolserve.schemas.translation import TranslateRequest  # slow to import, and validation does without
    from poolserve.schemas.translation.targets import find_target

    spec, target = _tensor_spec(source, shape, dtype), find_target(target).name
    return TranslateRequest(source=source, target=target, params=plain(params), input=spec, strict=strict)


def _tensor_spec(operator: str, shape: Any, dtype: Any) -> TensorSpec:
    """`shape` may also be a tensor. Without a dtype, it is that tensor's, or the operator's usual one."""
    if shape is None:
        raise TypeError("a dtype is checked only together with a shape")
    usual = find_operator(operator).example.dtype
    if getattr(shape, "ndim", 0) > 1:
        usual, shape = shape.dtype, shape.shape
    return TensorSpec(shape=plain(list(shape)), dtype=dtype_name(usual if dtype is None else dtype))
