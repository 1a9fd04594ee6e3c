"""The options of a live `mindspore.nn` cell. It keeps most of them only in its primitive, and in another form."""

from typing import Any

from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json, items

_PER_AXIS_OPTIONS = ("kernel_size", "stride", "padding", "dilation")


def read_options(cell: object, model: type[Operator]) -> Json:
    """Return a cell's options in the form in which its constructor takes them.

    A 2-D cell whose primitive has `kernel_size=(1, 1, 3, 2)` gives `kernel_size=[3, 2]`.
    """
    attributes = vars(cell)
    primitive = _primitive_attributes(attributes)
    options = {"padding": primitive.get("pads")} | primitive | attributes
    options["data_format"] = attributes.get("format")
    options["ceil_mode"] = bool(options.get("ceil_mode"))
    options["divisor_override"] = options.get("divisor_override") or None
    options["output_size"] = _output_size(options.get("output_size"))

    pads_at_both_ends = primitive.get("pad") or primitive.get("pad_list")
    if pads_at_both_ends:
        options["padding"] = pads_at_both_ends[::2]

    for name in _PER_AXIS_OPTIONS:
        if options.get(name) is None:
            continue
        sizes = items(options[name])[-model.rank :]  # a primitive has up to five axes
        # A list of zeros selects the average that counts padding, and a single zero does not.
        must_stay_a_list = name == "padding" and "pad" in primitive
        if len(set(sizes)) == 1 and not must_stay_a_list:
            options[name] = sizes[0]
        else:
            options[name] = sizes
    return {name: value for name, value in options.items() if value is not None}


def _primitive_attributes(cell_attributes: Json) -> Json:
    for attribute in cell_attributes.values():
        if hasattr(attribute, "init_attrs"):
            return dict(attribute.attrs)
    return {}


def _output_size(stored: Any) -> int | list[int | None] | None:
    """Return an adaptive cell's `output_size`. The cell stores a None, which keeps an axis's size, as -1."""
    if stored is None or isinstance(stored, int):
        return stored
    return [None if size in (None, -1) else int(size) for size in stored]
