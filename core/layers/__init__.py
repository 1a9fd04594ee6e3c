"""Read a layer as people have it: under any of its names, as a line of code, as a print, or as a live object.

`resolve` is the entry point. The text `y = F.relu(F.max_pool2d(x, 3, 2))` passes through these modules:

    source        parses the line into a syntax tree, without evaluating it
    parsing       finds the one pooling call in the tree: the name `F.max_pool2d` and its arguments
    literals      reads each argument: the variable `x`, 3 and 2
    surroundings  refuses a pad or a negation next to the call, and names what else is left out: `F.relu(...)`
    arguments     gives the arguments their names: `kernel_size=3, stride=2`
    reading       chooses among the operators that the name could mean: `torch.nn.MaxPool2d`
    prints        tells whether the text could be a framework's print of a layer, which this one is not
    assumptions   notes what the text cannot say, such as the options that a printed layer lacks

A live object goes through `live` instead. All that is particular to one framework is in its record in `conventions`,
with `mindspore_cells` as its one helper. `refusals` makes the errors.

`canonical` describes windows apart from how they are spelled. `reading` tells by it whether two readings agree, and
translation builds on it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from poolserve.kernels import forking
from poolserve.schemas import OPERATORS, names
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import Note


class ResolvedLayer(NamedTuple):
    operator: str  # its name in `OPERATORS`
    params: Json
    # Gives the notes on what was left out or assumed, for an input's shape or for None. The user must be shown them.
    notes_for: Callable[[Sequence[int | str | None] | None], list[Note]]


def resolve(layer: object, params: Mapping[str, Any] = {}) -> ResolvedLayer:
    """Return the operator that a layer stands for, with the layer's own parameters and `params` together.

    `resolve("nn.MaxPool2d(3, 2)", {"padding": 1})` gives `torch.nn.MaxPool2d` with a kernel size of 3, a stride of 2
    and a padding of 1. Raises `UnknownOperator`, or `RuleError` for text that is unclear.
    """
    if type(layer) is str and layer in OPERATORS:
        return ResolvedLayer(layer, dict(params), _no_notes)
    with forking.postponed():
        from poolserve.core.layers import live, reading  # a plain name does without these

    if isinstance(layer, str):
        text = reading.read_text(layer, params)
        return ResolvedLayer(text.operator, text.params, text.notes_for)
    operator, all_params = live.read_object(layer, params)
    return ResolvedLayer(operator, all_params, _no_notes)


def _no_notes(shape: object) -> list[Note]:
    return []


def likeliest(text: str) -> str:
    """Return the first operator that a name or a call could mean.

    Parameters that come as text need an operator to be parsed, before `resolve` can choose one with their help.
    """
    if text in OPERATORS:
        return text
    with forking.postponed():
        from poolserve.core.layers import parsing

    written_name = parsing.parse(text).call.name
    return names.readings(written_name)[0].model.name
