"""Every name under which a framework offers an operator, with that name's own order of arguments."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from poolserve.schemas import MENU, OPERATORS
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import closest, listed, show

# How people import the frameworks.
_IMPORTED_AS = {
    "F.": "torch.nn.functional.",
    "ms.": "mindspore.",
    "P.": "mindspore.ops.",
    "mindspore.ops.operations.": "mindspore.ops.",
    "tensorflow.": "tf.",
    "tf.keras.": "keras.",
    "tf_keras.": "keras.",
}
_KEYWORDS_ONLY = ("onnx", "ascend", "ascend.onnx")
_WINDOW = ("kernel_size", "stride", "padding", "dilation")
_CEIL_FIRST, _INDICES_FIRST = (*_WINDOW, "ceil_mode", "return_indices"), (*_WINDOW, "return_indices", "ceil_mode")
_ORDERS = {  # where a name's order is not its model's
    **{f"torch.nn.functional.max_pool{rank}d": _CEIL_FIRST for rank in (1, 2, 3)},
    "mindspore.ops.max_pool2d": _INDICES_FIRST,
    "mindspore.mint.nn.MaxPool2d": _INDICES_FIRST,
}


class UnknownOperator(LookupError):
    pass


class Spelling(NamedTuple):
    """One name of an operator."""

    name: str
    model: type[Operator]

    @property
    def order(self) -> tuple[str, ...]:
        """Of its positional arguments, after any tensors."""
        if self.model.framework.prefix in _KEYWORDS_ONLY:
            return ()
        return _ORDERS.get(self.name) or tuple(self.model.parameters())

    @property
    def tensors(self) -> int:
        """How many come first among its arguments. A layer is made without them."""
        return 1 + len(self.model.operands) if self.name.rpartition(".")[2].islower() else 0


@cache
def spellings() -> dict[str, Spelling]:
    """Return every name: those in the menu, then the other operators, then further names for either."""
    models = MENU | OPERATORS
    others = {other: model for name, model in models.items() for other in _other_names(name)}
    return {name: Spelling(name, model) for name, model in (models | others | models).items()}


def _other_names(name: str) -> Iterator[str]:
    module, _, last = name.rpartition(".")
    function = re.sub(r"(?<=[a-zP])(?=[A-Z][a-z])", "_", last).lower()  # AdaptiveMaxPool2d is adaptive_max_pool2d
    if module in ("torch.nn", "mindspore.mint.nn"):
        yield f"{module}.functional.{function}"
    elif module == "mindspore.nn" and re.match("Adaptive|MaxUnpool|LP", last):
        yield f"mindspore.ops.{function}"
        yield from [f"mindspore.ops.{last[:-1]}D"] * bool(re.match("AdaptiveAvgPool[23]", last))
    elif module == "keras.layers" and "Adaptive" not in last:
        yield name.replace("Average", "Avg").replace("Pooling", "Pool")
    elif name == "mindspore.mint.nn.functional.avg_pool2d":
        yield "mindspore.mint.nn.AvgPool2d"


def _in_full(name: str) -> str:
    for short, full in _IMPORTED_AS.items():
        name = full + name.removeprefix(short) if name.startswith(short) else name
    return name


def readings(name: str) -> list[Spelling]:
    """All that a name could mean, with or without its modules. Raises `UnknownOperator` if that is nothing."""
    full, known = _in_full(name), spellings()
    if found := [known[full]] if full in known else _ending_in(full):
        return found
    raise UnknownOperator(f"there is no operator {show(name)}; the closest is {_suggestion(full)}")


def _ending_in(name: str) -> list[Spelling]:
    """Ascend's limits on ONNX apply only if they are named."""
    found = (each for each in spellings().values() if each.name.endswith(f".{name}"))
    return [each for each in found if not each.name.startswith("ascend.onnx.")]


def _suggestion(name: str) -> str:
    """From the name's own framework, if it has one."""
    known, (module, _, last) = list(spellings()), name.lower()[:200].rpartition(".")
    own = [each for each in known if module and f".{module.split('.')[0]}." in f".{each}"] or known
    own = [each for each in own if each.lower().rpartition(".")[0].endswith(module)] or own
    by_last = {each.rpartition(".")[2].lower(): each for each in reversed(own)}
    return by_last[closest(last, by_last)]


def find_operator(name: str) -> type[Operator]:
    if name in OPERATORS:
        return OPERATORS[name]
    first, *others = found = readings(name)
    if any(each.model is not first.model for each in others):
        raise UnknownOperator(f"{show(name)} could be {listed(each.name for each in found)}; give one of those names")
    return first.model


def usual_dtype(operator: str) -> str:
    """Of an input that names none."""
    return find_operator(operator).example.dtype
