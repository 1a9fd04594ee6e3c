"""Find an operator by any of its names, in full or without its modules. Each framework's file declares the names."""

from functools import cache
from typing import NamedTuple

from poolserve.schemas import MENU, OPERATORS
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.rules import closest, listed, show

_LONGEST_COMPARED = 200  # characters of an unknown name, so that a huge one is no slower to refuse


class UnknownOperator(LookupError):
    """A name stands for no operator, or for several. `closest` is the known name that it most resembles."""

    def __init__(self, message: str, closest: str | None = None) -> None:
        super().__init__(message)
        self.closest = closest


class Spelling(NamedTuple):
    """One name of an operator, and how a call by that name takes its arguments."""

    name: str
    model: type[Operator]
    is_function: bool
    argument_order: tuple[str, ...] | None  # None is the order of the model's fields

    @property
    def order(self) -> tuple[str, ...]:
        """The parameters that may be given by position, after any tensors."""
        if self.model.framework.keywords_only:
            return ()
        return self.argument_order or tuple(self.model.parameters())

    @property
    def tensors(self) -> int:
        """The number of tensors that a call takes first. A function takes them all, and a layer is made with none."""
        if self.is_function:
            return 1 + len(self.model.operands)
        return 0


@cache
def spellings() -> dict[str, Spelling]:
    """Return every full name, the likeliest first: the menu's operators, the other operators, then further names."""
    models = (MENU | OPERATORS).values()
    by_name = {model.name: Spelling(model.name, model, model.is_function, model.argument_order) for model in models}
    for model in models:
        for other in model.other_names:
            by_name[other.name] = Spelling(other.name, model, other.is_function, other.argument_order)
    return by_name


def find_operator(name: str) -> type[Operator]:
    """Return the one operator that a name stands for, or raise `UnknownOperator`."""
    if name in OPERATORS:
        return OPERATORS[name]
    candidates = readings(name)
    models = {spelling.model for spelling in candidates}
    if len(models) > 1:
        choices = listed(spelling.name for spelling in candidates)
        raise UnknownOperator(f"{show(name)} could be {choices}; give one of those names", candidates[0].name)
    return candidates[0].model


def usual_dtype(operator: str) -> str:
    """Return the dtype that an operator's input has if the user names none."""
    return find_operator(operator).example.dtype


def readings(name: str) -> list[Spelling]:
    """Return all that a name could mean, or raise `UnknownOperator` if that is nothing.

    `F.max_pool2d` means one function of torch. `nn.MaxPool2d` means torch's layer, or one of MindSpore's two.
    """
    expanded = _expand_imports(name)
    if expanded in spellings():
        return [spellings()[expanded]]
    candidates = [
        spelling
        for spelling in spellings().values()
        if spelling.name.endswith(f".{expanded}") and not spelling.model.framework.needs_full_name
    ]
    if not candidates:
        similar = _closest_name(expanded)
        raise UnknownOperator(f"there is no operator {show(name)}; the closest is {similar}", similar)
    return candidates


@cache
def _short_imports() -> dict[str, str]:
    modules: dict[str, str] = {}
    for model in OPERATORS.values():
        modules.update(model.framework.imported_as)
    return modules


def _expand_imports(name: str) -> str:
    """Write out the module at a name's start. One step may lead to the next, in the registry's order.

    `tensorflow.keras.layers.MaxPool2D` becomes `tf.keras.layers.MaxPool2D`, and then `keras.layers.MaxPool2D`.
    """
    for short, full in _short_imports().items():
        if name.startswith(f"{short}."):
            name = full + name.removeprefix(short)
    return name


def _closest_name(unknown: str) -> str:
    """Return the known name with the most similar last part, from the same package and module if those exist.

    For `mindspore.nn.MaxPol2d` that is `mindspore.nn.MaxPool2d`, and not torch's layer.
    """
    module, _, last_part = unknown.lower()[:_LONGEST_COMPARED].rpartition(".")
    names = list(spellings())
    if module:
        package = module.partition(".")[0]
        names = [name for name in names if f".{package}." in f".{name}"] or names
        names = [name for name in names if name.lower().rpartition(".")[0].endswith(module)] or names
    # In reverse, so that of several names with the same last part, the likeliest stays.
    by_last_part = {name.rpartition(".")[2].lower(): name for name in reversed(names)}
    return by_last_part[closest(last_part, by_last_part)]
