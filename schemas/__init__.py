"""The registry of operators. Each is a Pydantic model that checks its framework's rules and lowers to a plan."""

import importlib

from poolserve.schemas.operator.model import Operator

# The files of frameworks/ that have a list `OPERATORS`, in the order in which menus show them.
_FILES = (
    "torch",
    "mindspore",
    "mindspore_sized",
    "mint",
    "ascend",
    "onnx",
    "ascend_onnx",
    "tensorflow",
    "keras",
    "mindspore_ops",
)


def _load_operators() -> dict[str, type[Operator]]:
    operators: dict[str, type[Operator]] = {}
    for file in _FILES:
        module = importlib.import_module(f"{__name__}.frameworks.{file}")
        for model in module.OPERATORS:
            operators[model.name] = model
    return operators


OPERATORS = _load_operators()
MENU = {name: model for name, model in OPERATORS.items() if model.in_menu}  # those that lists and menus show
