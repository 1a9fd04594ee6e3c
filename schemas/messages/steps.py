"""The steps of a translation. Each is known by its first field, and none grows with the size of the tensor."""

from typing import Any, Final, Literal

from pydantic import Field

from poolserve.schemas.operator.rules import Record

EDGE: Final = "edge"
Number = int | float | Literal["Infinity", "-Infinity"]


class OperatorStep(Record):
    operator: str
    params: dict[str, Any]


class CastStep(Record):
    cast: str = Field(description="Convert the tensor, but not its indices, to this dtype.")


class TransposeStep(Record):
    transpose: list[int]


class ReshapeStep(Record):
    reshape: list[int] = Field(description="The new shape, in C order. -1 is whatever the batch makes it.")


class UnsqueezeStep(Record):
    unsqueeze: list[int] = Field(description="Give the tensor and any indices axes of size 1 at these places.")


class SqueezeStep(Record):
    squeeze: list[int] = Field(description="Remove these axes of size 1 from the tensor and any indices.")


class SamePadding(Record):
    """As much padding as ceil(size / stride) windows need, worked out from the size at hand."""

    extent: int
    stride: int
    odd_cell: Literal["first", "last"]


class PadStep(Record):
    pad: list[tuple[int, int] | SamePadding] = Field(description="For each axis, the cells to add before and after.")
    value: Number | Literal["edge"] = Field(description="`edge` repeats the input's nearest cell.")
    dilations: list[int] | None = Field(
        None, description="For each axis, `edge` takes the nearest cell that is a multiple of this far away."
    )


class SliceStep(Record):
    slice: list[int] = Field(description="For each axis, keep every n-th cell from the first.")


class SlidingWindows(Record):
    kernel: int
    stride: int
    dilation: int


class AdaptiveWindows(Record):
    size: int
    windows: int


class TakeStep(Record):
    take: int = Field(description="Along this axis, put the cells of each window side by side.")
    of: SlidingWindows | AdaptiveWindows
    length: int = Field(description="The cells that each window gets. A shorter one is filled up with cell `size`.")
    repeats: bool = Field(False, description="Fill a shorter window up with its own last cell instead.")


class ClippedWindows(SlidingWindows):
    """Windows that start `before` cells ahead of an axis, and count only their taps on it."""

    size: int
    windows: int
    before: int


class ScaleStep(Record):
    scale: tuple[int, int] = Field(description="Multiply by this numerator over this denominator.")
    counts: dict[int, ClippedWindows | AdaptiveWindows] = Field(
        default_factory=dict, description="Along each of these axes, also divide each cell by its window's count."
    )


class OnesStep(Record):
    divide_by_ones: int = Field(description="Run this many of the steps before on ones too, and divide by the result.")
    pooled_axes: list[int] = Field(description="On every other axis, a single cell of ones is enough.")


class LocateStep(Record):
    """Gives indices without an operator that returns them. The steps before take the maximum of windows that tile."""

    locate: int = Field(description="Run this many of the steps before again, to find each window's first maximum.")
    lengths: dict[int, int] = Field(description="The windows' length along each pooled axis.")


class PowerStep(Record):
    power: tuple[float, float] = Field(description="Raise each value to this numerator over this denominator.")
    absolute: bool = Field(False, description="Take its absolute value first.")
    flat_at_zero: bool = Field(False, description="Pass no gradient where the value is 0, as a power below 1 does.")


class ReduceStep(Record):
    reduce: Literal["max", "mean", "sum"]
    axes: list[int]
    keepdims: bool = True


class IndexNumbering(Record):
    """How flat indices count cells."""

    over: Literal["plane", "tensor"]
    order: Literal["row-major", "column-major"]
    dtype: str


class IndexStep(Record):
    """After pooling, it also undoes the pads and takes, so that each index names a cell of the original input."""

    indices: IndexNumbering = Field(description="Convert the indices to this numbering.")
    given: IndexNumbering
    pooled_axes: list[int]
    unpooled: list[tuple[int, int]] | None = Field(
        None, description="Before unpooling: each pooled axis grows to its size times the first, plus the second."
    )


Step = (
    OperatorStep
    | CastStep
    | TransposeStep
    | ReshapeStep
    | UnsqueezeStep
    | SqueezeStep
    | PadStep
    | SliceStep
    | TakeStep
    | ScaleStep
    | OnesStep
    | LocateStep
    | PowerStep
    | ReduceStep
    | IndexStep
)
