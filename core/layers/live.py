"""The parameters of a live torch, MindSpore or Keras layer, read without importing its framework."""

from typing import Any

from poolserve.schemas.names import Spelling, UnknownOperator, spellings
from poolserve.schemas.operator.parameters import Json, items

# By the start of the module that defines a class: the one that offers it.
_MODULES = {
    "torch.nn.": "torch.nn",
    "keras.": "keras.layers",
    "tf_keras.": "keras.layers",
    "mindspore.mint.": "mindspore.mint.nn",
    "mindspore.nn.": "mindspore.nn",
    "mindspore.ops.": "mindspore.ops",
}
_COMPUTING = {"forward", "call", "construct", "__call__"}


def read(layer: object) -> tuple[str, Json]:
    spelling = _spelling(type(layer))
    if spelling.name.startswith("keras."):
        values = layer.get_config()  # type: ignore[attr-defined]
    elif spelling.name.startswith("mindspore.ops."):
        values = vars(layer)["init_attrs"]
    elif spelling.name.startswith("mindspore.nn."):
        values = _of_cell(vars(layer), spelling.model.rank)
    else:
        values = vars(layer)
    return spelling.model.name, {name: values[name] for name in spelling.model.parameters() if name in values}


def _spelling(kind: type) -> Spelling:
    """Of the class or a base, unless a subclass computes something of its own, as timm's SAME layers do."""
    for base in kind.__mro__:
        module = next((offers for start, offers in _MODULES.items() if base.__module__.startswith(start)), "")
        module = "mindspore.mint.nn" if module == "mindspore.nn" and base.__name__.endswith("Ext") else module
        if found := spellings().get(f"{module}.{base.__name__.removesuffix('Ext')}"):
            return found
        if _COMPUTING & vars(base).keys():
            break
    what = f"{kind.__module__}.{kind.__qualname__}"
    raise UnknownOperator(f"{what} is not a pooling layer of torch, MindSpore or Keras, or has a forward of its own")


def _of_cell(cell: dict[str, Any], rank: int) -> Json:
    """A cell keeps most of its options only in its primitive, which has up to five axes."""
    primitive: Json = next((each.attrs for each in cell.values() if hasattr(each, "init_attrs")), {})
    values = {"padding": primitive.get("pads")} | primitive | cell | {"data_format": cell.get("format")}
    if ends := primitive.get("pad") or primitive.get("pad_list"):
        values["padding"] = ends[::2]
    if (size := values.get("output_size")) is not None and not isinstance(size, int):
        values["output_size"] = [None if each in (None, -1) else int(each) for each in size]
    for name in ("kernel_size", "stride", "padding", "dilation"):
        if values.get(name) is not None:
            each = items(values[name])[-rank:]
            # A list of zeros selects the average that counts padding, so it must stay a list.
            values[name] = each[0] if len(set(each)) == 1 and (name != "padding" or "pad" not in primitive) else each
    values |= {"ceil_mode": bool(values.get("ceil_mode")), "divisor_override": values.get("divisor_override") or None}
    return {name: value for name, value in values.items() if value is not None}
