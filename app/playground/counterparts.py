"""The same layer in each other framework."""

from poolserve.schemas.layers.names import find_operator
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.translation import TranslateRequest, Translation, translate
from poolserve.schemas.translation.targets import FRAMEWORKS, find_target


class Counterpart(Translation):
    framework: str


def find(name: str, params: dict[str, object], x: TensorSpec, strict: bool) -> list[Counterpart]:
    found = []
    for target in map(find_target, (*FRAMEWORKS, "ascend.Pooling")):
        if (framework := target.operators[0].framework.name) != find_operator(name).framework.name:
            answer = translate(TranslateRequest(source=name, target=target.name, params=params, input=x, strict=strict))
            found.append(Counterpart(framework=framework, **dict(answer)))
    return found
