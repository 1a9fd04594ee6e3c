"""Reads one call of a torch function as a pooling layer."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch._ops import OpOverload, OpOverloadPacket

from poolserve.core.layers.arguments import WrittenCall
from poolserve.kernels.plan import Reduction
from poolserve.porting.models.reader import FoundLayer
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.messages.findings import Unknown
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import Spelling, spellings
from poolserve.schemas.operator.parameters import plain

_POOLING_NAME = re.compile(r"pool\dd")
_NAME_DECORATIONS = re.compile(r"^_|_with_indices|\..*")
_TENSOR_KEYWORDS = ("input", "indices")


class TorchCall(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: object


def public_name(function: object) -> str:
    """Return a function's name in `torch.nn.functional`: `max_pool2d_with_indices.default` gives `max_pool2d`."""
    return _NAME_DECORATIONS.sub("", getattr(function, "__name__", ""))


def is_pooling(function: object) -> bool:
    """Return whether a torch function or operator pools or unpools, even in a way that poolserve lacks."""
    return _POOLING_NAME.search(public_name(function)) is not None


def as_layer(name: str, call: TorchCall) -> FoundLayer:
    """Return the layer that a call of a pooling function is."""
    x = call.args[0] if call.args else call.kwargs["input"]
    function_name = public_name(call.function)
    layer = FoundLayer(
        name=name,
        op_type=function_name,
        operator=f"torch.nn.functional.{function_name}",
        params={},
        input=TensorSpec(shape=list(x.shape), dtype=dtype_name(x.dtype)),
    )
    if x.is_quantized:
        layer.mark_unknown(Unknown.UNSUPPORTED, "poolserve does not compute torch's quantised pooling.")
        return layer
    spelling = spellings().get(layer.operator)
    if spelling is None:
        return layer

    layer.operator = spelling.model.name
    is_from_torch_ops = isinstance(call.function, OpOverload | OpOverloadPacket)
    if is_from_torch_ops and Reduction.UNPOOL in spelling.model.reductions:
        layer.mark_unknown(Unknown.RUN_TIME_PARAMETER, f"{call.function} is not told the kernel and the stride.")
    else:
        layer.params = _params_of(call, spelling)
    return layer


def _params_of(call: TorchCall, spelling: Spelling) -> dict[str, Any]:
    """Return the call's parameters by name, without its tensors and without those that have their default."""
    arguments = tuple(plain(call.args[spelling.tensors :]))
    keywords = {name: plain(value) for name, value in call.kwargs.items() if name not in _TENSOR_KEYWORDS}
    params = WrittenCall(spelling.name, arguments, keywords).params(spelling, {})
    if isinstance(call.result, tuple):
        params["return_indices"] = True
    defaults = spelling.model.defaults()
    return {name: value for name, value in params.items() if name not in defaults or value != defaults[name]}
