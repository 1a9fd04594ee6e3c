"""The same layer in each other framework."""

from poolserve.porting.translation import translate
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.translation import TranslateRequest, Translation
from poolserve.schemas.names import find_operator
from poolserve.schemas.targets import FRAMEWORKS, find_target


class Counterpart(Translation):
    framework: str


def find(name: str, params: dict[str, object], x: TensorSpec, strict: bool) -> list[Counterpart]:
    found = []
    for target in map(find_target, (*FRAMEWORKS, "ascend.Pooling")):
        if (framework := target.operators[0].framework.name) != find_operator(name).framework.name:
            answer = translate(TranslateRequest(source=name, target=target.name, params=params, input=x, strict=strict))
            found.append(Counterpart(framework=framework, **dict(answer)))
    return found
