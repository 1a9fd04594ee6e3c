"""What the other side must be given, in the parameters of the layer that was meant."""

from typing import NamedTuple

from poolserve.kernels.plan import Divisor
from poolserve.porting.comparison.variants import LayerVariant
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import show

_OF_PARAMETERS = ("kernel", "stride", "dilation", "padding", "rounding", "divisor")
_ADVICE = {
    "layout": "keep the channels {side}, in the shape {output}",
    "adaptive": "pool with the layer's own windows; `translate` gives code for that",
    "kernel": "use the kernel {kernel}",
    "stride": "use the stride {stride}",
    "dilation": "use the dilation {dilation}",
    "padding": "pad by {pad_before} before and {pad_after} after",
    "rounding": "round the size so that the output is {output}",
    "reduction": "take the {reduction}",
    "divisor": "divide by {divisor}",
    "pad-value": "let no padding take part: pad a maximum with -inf",
    "nan": "let NaN and -inf through, or keep them out of the input",
    "precision": "compute in {dtype}, and sum in at least float32",
    "indices": "convert the indices; `translate` gives code for that",
}
_DIVISORS = {Divisor.REAL: "the number of input cells in each window", Divisor.PADDED: "the cells and the padding"}
_REDUCTIONS = {"max": "maximum", "avg": "average", "lp": "norm", "unpool": "unpooling"}


class Fix(NamedTuple):
    text: str
    params: Json  # those of the operator that the text names


def fix(
    kind: str, model: type[Operator], meant: LayerVariant, before: LayerVariant, after: LayerVariant, dtype: str
) -> Fix:
    """The change of this kind made `after` of `before`."""
    if kind in _OF_PARAMETERS:
        own, one, other = (_spelled(model, each) for each in (meant, before, after))
        if names := [name for name in own if one.get(name) != other.get(name)]:
            params = {name: own[name] for name in names}
            return Fix(", ".join(f"{name}={show(value)}" for name, value in params.items()), params)
    fields = ("kernel", "stride", "dilation", "pad_before", "pad_after")
    text = _ADVICE[kind].format(
        **{field: "x".join(str(getattr(axis, field)) for axis in meant.axes) for field in fields},
        side="last" if meant.stop < len(meant.input_shape) else "first",
        output="x".join(map(str, meant.output_shape)),
        reduction=_REDUCTIONS[meant.reduction],
        divisor=_DIVISORS.get(meant.divisor, meant.divisor),  # type: ignore[arg-type]
        dtype=dtype,
    )
    return Fix(text, {})


def _spelled(model: type[Operator], variant: LayerVariant) -> Json:
    windows: list[Sliding | Adaptive] = [
        window._replace(before=axis.pad_before, after=axis.pad_after)
        for window, axis in zip(variant.windows, variant.axes, strict=True)
        if isinstance(window, Sliding)
    ]
    if not windows or model.roundings == (None,):
        return {}
    divisor = variant.divisor or Divisor.PADDED
    params = model.spell(WindowSpec(variant.reduction, windows, variant.channels_last, divisor))
    return {name: params[name] for name in model.parameters() if name in params}
