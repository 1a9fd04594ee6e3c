"""What a translation may use: one operator, or all of a framework's."""

from typing import NamedTuple

from poolserve.schemas import OPERATORS
from poolserve.schemas.layers.names import UnknownOperator, find_operator
from poolserve.schemas.operator.declaration import Framework
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import listed

FRAMEWORKS = ("torch", "mindspore", "tf", "keras", "onnx", "ascend.onnx")
OTHER_NAMES = {"pytorch": "torch", "tensorflow": "tf", "tf.keras": "keras", "ascend": "ascend.Pooling"}


class Target(NamedTuple):
    name: str
    operators: tuple[type[Operator], ...]

    @property
    def framework(self) -> Framework:
        return self.operators[0].framework

    @property
    def is_framework(self) -> bool:
        return self.name in FRAMEWORKS


def find_target(name: str) -> Target:
    """A framework, an operator, or the start of several operators' names, such as `mindspore.mint`."""
    word = OTHER_NAMES.get(name.lower(), name.lower())
    if word in FRAMEWORKS:
        return Target(word, tuple(model for model in OPERATORS.values() if model.framework.prefix == word))
    if found := tuple(model for model in OPERATORS.values() if f"{model.name}.".startswith(f"{word}.")):
        return Target(word, found)
    try:
        return Target((model := find_operator(name)).name, (model,))
    except UnknownOperator as error:
        raise UnknownOperator(f"{error}. A target may also be {listed(FRAMEWORKS)}") from None
