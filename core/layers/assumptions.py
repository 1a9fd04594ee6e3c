"""Notes on what a text cannot say: which library a short name is from, and the options that a print lacks."""

from collections.abc import Callable
from typing import NamedTuple

from poolserve.core.sizes import Sizes, review_at_any_size
from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.operator.geometry import SAME, Rounding, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, listed

_Size = int | str | None

# Libraries that poolserve lacks, and those of their names that look like a short name of one of our operators.
_NAMESAKES = {
    "Flax": ["nn.avg_pool", "nn.max_pool", "nn.pool"],
    "Haiku": ["avg_pool", "max_pool", "AvgPool", "MaxPool"],
    "Paddle": [
        *("AvgPool1D", "AvgPool2D", "AvgPool3D"),
        *("MaxPool1D", "MaxPool2D", "MaxPool3D"),
        *("AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D"),
        *("AdaptiveMaxPool1D", "AdaptiveMaxPool2D", "AdaptiveMaxPool3D"),
        *("nn.functional.avg_pool1d", "nn.functional.avg_pool2d", "nn.functional.avg_pool3d"),
        *("nn.functional.max_pool1d", "nn.functional.max_pool2d", "nn.functional.max_pool3d"),
    ],
}


def on_library(written: str, read_as: str) -> list[Note]:
    """Say which operator was assumed, if the name as it was written is also another library's.

    `nn.avg_pool` is read as `tf.nn.avg_pool`, but Flax has that name too.
    """
    if written == read_as:
        return []
    libraries = []
    for library, names in _NAMESAKES.items():
        if any(f".{name}".endswith(f".{written}") for name in names):
            libraries.append(f"{library}'s")
    if not libraries:
        return []
    message = (
        f"{written} is taken to be {read_as}; write that name to confirm it. It could also be {listed(libraries)},"
        " which poolserve does not have, and whose defaults and results may differ"
    )
    return [Note(rule="poolserve.library-assumed", message=message)]


def _always(window: Sliding, size: _Size) -> bool:
    return True


def _is_padded(window: Sliding, size: _Size) -> bool:
    return window.rounding in SAME or window.before + window.after > 0


def _ceil_adds_a_window(window: Sliding, size: _Size) -> bool:
    """Return whether rounding up gives more windows. For a kernel and a stride of 2, it does at size 7 but not at 8."""
    if window.rounding in SAME:
        return False
    if not isinstance(size, int) or varies(size):
        size = window.extent + 1 - window.before - window.after  # one cell is left over, if any can be
    rounded_up = window._replace(rounding=Rounding.CEIL)
    return rounded_up.lower(size).out != window.lower(size).out


class _UnprintedOption(NamedTuple):
    name: str
    other_value: object  # any but its default
    could_matter: Callable[[Sliding, _Size], bool]  # along one axis, given its windows and its size


_UNPRINTED_OPTIONS = (
    _UnprintedOption("ceil_mode", True, _ceil_adds_a_window),
    _UnprintedOption("count_include_pad", False, _is_padded),
    _UnprintedOption("divisor_override", 1, _always),
    _UnprintedOption("dilation", 2, _always),
    _UnprintedOption("data_format", "NHWC", _always),
)


def on_unprinted_options(model: type[Operator], params: Json, shape: Sizes | None) -> list[Note]:
    """Name the defaults that stand in for options which a print lacks, where another value would change the result.

    `AvgPool1d(kernel_size=(2,), stride=(2,), padding=(0,))` gets "Assumed: ceil_mode=False" at a width of 7, and no
    note at a width of 8.
    """
    unknown_names = model.parameters().keys() - params.keys()
    unknown_options = [option for option in _UNPRINTED_OPTIONS if option.name in unknown_names]
    if not unknown_options or not model.rank:
        return []
    axes = _sliding_axes(model, params, shape)
    assumed = []
    for option in unknown_options:
        could_matter = any(option.could_matter(window, size) for window, size in axes)
        if could_matter and not Review(model, params | {option.name: option.other_value}).violations:
            assumed.append(f"{option.name}={model.defaults()[option.name]!r}")
    if not assumed:
        return []
    message = f"a printed layer does not show every option. Assumed: {listed(assumed, 'and')}; add any that was set"
    return [Note(rule="poolserve.options-assumed", message=message)]


def _sliding_axes(model: type[Operator], params: Json, shape: Sizes | None) -> list[tuple[Sliding, _Size]]:
    """Return the windows and the size of each axis along which a window slides. A call that is not valid has none."""
    review = review_at_any_size(model, params)
    if review.violations:
        return []
    sizes: Sizes = [None] * model.rank
    if shape is not None and len(shape) in model.ranks:
        sizes = [shape[dim] for dim in review.operator.dims(len(shape))]
    axes = zip(review.x.windows, sizes, strict=True)
    return [(window, size) for window, size in axes if isinstance(window, Sliding)]
