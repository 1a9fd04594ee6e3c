"""The operator and the parameters of a live layer object, read without importing its framework."""

from collections.abc import Mapping
from typing import Any

from poolserve.core.layers.arguments import WrittenCall
from poolserve.core.layers.conventions import COMPUTING_METHODS, CONVENTIONS, LiveClasses
from poolserve.schemas.names import UnknownOperator, spellings
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json, plain


def read_object(layer: object, further_params: Mapping[str, Any]) -> tuple[str, Json]:
    """Return the name of a layer's operator, and its parameters. Further ones may add to them, but not change one."""
    model, classes = _identify(type(layer))
    options = classes.read_options(layer, model)
    own_params = {name: options[name] for name in model.parameters() if name in options}
    call = WrittenCall(model.name, keywords=plain(own_params))
    return model.name, call.params(spellings()[model.name], plain(further_params))


def _identify(layer_class: type) -> tuple[type[Operator], LiveClasses]:
    """Return the operator of a class or of its nearest base that has one, and the group of classes that it is in.

    A subclass that computes something of its own, as timm's `MaxPool2dSame` does, is not its base's operator.
    """
    for base in layer_class.__mro__:
        classes = _group_of(base)
        if classes:
            name = f"{classes.offered_by}.{base.__name__.removesuffix(classes.suffix)}"
            if name in spellings():
                return spellings()[name].model, classes
        if not COMPUTING_METHODS.isdisjoint(vars(base)):
            break
    raise UnknownOperator(
        f"{layer_class.__module__}.{layer_class.__qualname__} is not a pooling layer of torch, MindSpore or Keras,"
        " or has a forward of its own"
    )


def _group_of(layer_class: type) -> LiveClasses | None:
    for conventions in CONVENTIONS.values():
        for classes in conventions.live_classes:
            if layer_class.__module__.startswith(classes.defined_in) and layer_class.__name__.endswith(classes.suffix):
                return classes
    return None
