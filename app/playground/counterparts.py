"""The same layer in each other framework."""

from poolserve.porting.translation import translate
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.translation import TranslateRequest, Translation
from poolserve.schemas.names import find_operator
from poolserve.schemas.targets import TARGETS, Target


class Counterpart(Translation):
    framework: str


def find(operator: str, params: dict[str, object], x: TensorSpec, strict: bool) -> list[Counterpart]:
    """Translate a layer to each framework but its own."""
    targets: dict[str, Target] = {}
    for target in TARGETS:
        targets.setdefault(target.framework.name, target)  # a later one is only a part of that framework
    targets.pop(find_operator(operator).framework.name, None)
    counterparts = []
    for framework, target in targets.items():
        port = translate(TranslateRequest(source=operator, target=target.name, params=params, input=x, strict=strict))
        counterparts.append(Counterpart(framework=framework, **dict(port)))
    return counterparts
