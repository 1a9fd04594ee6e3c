"""The registry of operators. Each is a Pydantic model that checks its framework's rules and lowers to a plan."""

from poolserve.schemas.frameworks import (
    ascend,
    ascend_onnx,
    keras,
    mindspore,
    mindspore_ops,
    mindspore_sized,
    mint,
    onnx,
    tensorflow,
    torch,
)
from poolserve.schemas.operator.model import Operator

_MODULES = (torch, mindspore, mindspore_sized, mint, ascend, onnx, ascend_onnx, tensorflow, keras, mindspore_ops)

OPERATORS: dict[str, type[Operator]] = {model.name: model for module in _MODULES for model in module.OPERATORS}
MENU = {name: model for name, model in OPERATORS.items() if model.in_menu}  # those that lists and menus show
