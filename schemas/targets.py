"""What a layer can be ported to. Each target is one record, and other code asks its fields, never its name."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from poolserve.schemas import MENU
from poolserve.schemas.frameworks import ascend, ascend_onnx, keras, mindspore, mint, onnx, tensorflow, torch
from poolserve.schemas.names import UnknownOperator, find_operator
from poolserve.schemas.operator.declaration import Framework
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import listed


class CodeWriter(Enum):
    """The language of a port's code."""

    TORCH = auto()
    MINDSPORE = auto()
    TENSORFLOW = auto()
    KERAS = auto()
    NUMPY = auto()
    ONNX = auto()
    ASCEND_ONNX = auto()  # only the nodes and dtypes that Ascend's converter lists


class ModelFormat(Enum):
    """A form in which whole models come."""

    ONNX = auto()
    TORCH_MODULE = auto()


class Quirk(Enum):
    """What a target does otherwise than its operators' rules can say."""

    REDUCE_DROPS_NAN = auto()  # a maximum over whole axes may ignore a NaN
    NO_GRADIENT = auto()  # it only runs models, and does not train them


@dataclass(frozen=True)
class Target:
    name: str
    operators: tuple[type[Operator], ...]
    writer: CodeWriter
    reads: ModelFormat | None = None  # a model in this format can go to the target as it is, if no layer is refused
    opsets: range | None = None  # those of ONNX that it takes
    quirks: frozenset[Quirk] = frozenset()
    other_names: tuple[str, ...] = ()
    is_framework: bool = True  # false if the user asked for only some of a framework's operators

    @property
    def framework(self) -> Framework:
        return self.operators[0].framework

    def narrowed(self, name: str, operators: tuple[type[Operator], ...]) -> "Target":
        """Return this target with only some of its operators. It then reads no model."""
        return replace(self, name=name, operators=operators, reads=None, other_names=(), is_framework=False)


def _operators_of(framework: Framework) -> tuple[type[Operator], ...]:
    return tuple(model for model in MENU.values() if model.framework.prefix == framework.prefix)


TARGETS = (
    Target("torch", _operators_of(torch.TORCH), CodeWriter.TORCH, other_names=("pytorch",)),
    Target(
        "mindspore",
        _operators_of(mindspore.MINDSPORE),
        CodeWriter.MINDSPORE,
        quirks=frozenset({Quirk.REDUCE_DROPS_NAN}),
    ),
    Target("tf", _operators_of(tensorflow.TENSORFLOW), CodeWriter.TENSORFLOW, other_names=("tensorflow",)),
    Target("keras", _operators_of(keras.KERAS), CodeWriter.KERAS, other_names=("tf.keras",)),
    Target(
        "onnx",
        _operators_of(onnx.ONNX),
        CodeWriter.ONNX,
        reads=ModelFormat.ONNX,
        opsets=range(7, 23),
        quirks=frozenset({Quirk.REDUCE_DROPS_NAN, Quirk.NO_GRADIENT}),
    ),
    Target(
        "ascend.onnx",
        _operators_of(ascend_onnx.ASCEND_ONNX),
        CodeWriter.ASCEND_ONNX,
        reads=ModelFormat.ONNX,
        opsets=ascend_onnx.OPSETS,
        quirks=frozenset({Quirk.REDUCE_DROPS_NAN, Quirk.NO_GRADIENT}),
    ),
    Target(
        "mindspore.mint",
        _operators_of(mint.MINT),
        CodeWriter.MINDSPORE,
        quirks=frozenset({Quirk.NO_GRADIENT}),
        is_framework=False,
    ),
    Target(
        "ascend.Pooling",
        _operators_of(ascend.ASCEND),
        CodeWriter.NUMPY,
        quirks=frozenset({Quirk.NO_GRADIENT}),
        other_names=("ascend",),
        is_framework=False,
    ),
)
FRAMEWORKS = tuple(target.name for target in TARGETS if target.is_framework)
_BY_NAME = {name.lower(): target for target in TARGETS for name in (target.name, *target.other_names)}


def find_target(name: str) -> Target:
    """Return the target that a name stands for, or raise `UnknownOperator`.

    The name is a target's, an operator's, or the start of several operators' names, such as `mindspore.mint`.
    """
    word = name.lower()
    if word in _BY_NAME:
        return _BY_NAME[word]
    operators = tuple(model for model in MENU.values() if model.name.startswith(f"{word}."))
    if operators:
        return _home_of(operators[0]).narrowed(word, operators)
    try:
        model = find_operator(name)
    except UnknownOperator as error:
        raise UnknownOperator(f"{error}. A target may also be {listed(FRAMEWORKS)}") from None
    return _home_of(model).narrowed(model.name, (model,))


def _home_of(model: type[Operator]) -> Target:
    """Return the first target with the operator's framework."""
    return next(target for target in TARGETS if target.framework.prefix == model.framework.prefix)
