"""Notes on what a text cannot say: which library a short name is from, and the options that a print lacks."""

from collections.abc import Sequence
from typing import Any

from poolserve.core.layers.parsing import ParsedText
from poolserve.core.sizes import review_of
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.operator.geometry import SAME, Rounding, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, listed

Sizes = Sequence[int | str | None]

_RANKS = (1, 2, 3)
# Libraries that poolserve lacks, and those of their names that look like a short name of another operator.
_NAMESAKES = {
    "Flax": ["nn.avg_pool", "nn.max_pool", "nn.pool"],
    "Haiku": ["avg_pool", "max_pool", "AvgPool", "MaxPool"],
    "Paddle": [
        *(f"{kind}Pool{rank}D" for kind in ("Avg", "Max", "AdaptiveAvg", "AdaptiveMax") for rank in _RANKS),
        *(f"nn.functional.{kind}_pool{rank}d" for kind in ("avg", "max") for rank in _RANKS),
    ],
}
# All that torch prints of an average, and MindSpore of an average or a maximum.
_PRINTED_KEYWORDS = (["kernel_size", "stride", "padding"], ["kernel_size", "stride", "pad_mode"])
# What they do not print, each with a value other than its default.
_UNPRINTED: dict[str, Any] = {
    "ceil_mode": True,
    "count_include_pad": False,
    "divisor_override": 1,
    "dilation": 2,
    "data_format": "NHWC",
}


def on_library(written: str, read_as: str) -> list[Note]:
    """Say which operator was assumed, if the name as it was written is also another library's."""
    if written == read_as:
        return []
    owners = [owner for owner, names in _NAMESAKES.items() if any(f".{name}".endswith(f".{written}") for name in names)]
    if not owners:
        return []
    others = listed(f"{owner}'s" for owner in owners)
    message = (
        f"{written} is taken to be {read_as}; write that name to confirm it. It could also be {others},"
        " which poolserve does not have, and whose defaults and results may differ"
    )
    return [Note(rule="poolserve.library-assumed", message=message)]


def is_printed(parsed: ParsedText) -> bool:
    """Return whether the text could be a framework's print of a layer, rather than the code that made it."""
    call = parsed.call
    if parsed.is_labelled:
        return True
    if "." in call.name or call.arguments or not call.name[:1].isupper():
        return False
    if call.name.startswith("MaxPool") and "padding" in call.keywords:  # torch prints more of a maximum
        return False
    return list(call.keywords) in _PRINTED_KEYWORDS


def on_unprinted_options(model: type[Operator], params: Json, shape: Sizes | None) -> list[Note]:
    """Name the defaults that stand in for options which a print lacks, where another value would change the result."""
    unknown = [name for name in _UNPRINTED if name in model.parameters() and name not in params]
    if not unknown or not model.rank:
        return []
    any_input = TensorSpec(shape=[None] * (model.rank + 2), dtype=model.example.dtype)
    review = review_of(model, params, any_input, strict=True)
    if review.violations:
        return []
    sizes: Sizes = [None] * model.rank
    if shape is not None and len(shape) in model.ranks:
        sizes = [shape[dim] for dim in review.operator.dims(len(shape))]
    axes = [(window, size) for window, size in zip(review.x.windows, sizes, strict=True) if isinstance(window, Sliding)]
    assumed = []
    for name in unknown:
        is_possible = not Review(model, params | {name: _UNPRINTED[name]}).violations
        if is_possible and any(_could_matter(name, window, size) for window, size in axes):
            assumed.append(f"{name}={model.defaults()[name]!r}")
    if not assumed:
        return []
    message = f"a printed layer does not show every option. Assumed: {listed(assumed, 'and')}; add any that was set"
    return [Note(rule="poolserve.options-assumed", message=message)]


def _could_matter(option: str, window: Sliding, size: int | str | None) -> bool:
    """Return whether the option can change the result along one axis."""
    if option == "count_include_pad":
        return window.rounding in SAME or window.before + window.after > 0
    if option != "ceil_mode":
        return True
    if window.rounding in SAME:
        return False
    if not isinstance(size, int) or varies(size):
        size = window.extent + 1 - window.before - window.after  # one cell is left over, if any can be
    return window._replace(rounding=Rounding.CEIL).lower(size).out != window.lower(size).out
