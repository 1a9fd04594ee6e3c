"""The steps of a translation, which are applied to the input one after the other.

In JSON, each is known by its first field, as in `{"transpose": [0, 2, 3, 1]}`. None grows with the size of the tensor.
"""

from typing import Any, Final, Literal

from pydantic import Field

from poolserve.schemas.operator.rules import Record

EDGE: Final = "edge"  # the value of a pad that repeats the input's nearest cell
Number = int | float | Literal["Infinity", "-Infinity"]


class OperatorStep(Record):
    """Calls one of the target's operators."""

    operator: str
    params: dict[str, Any]


class CastStep(Record):
    """Changes the dtype."""

    cast: str = Field(description="Convert the tensor, but not its indices, to this dtype.")


class TransposeStep(Record):
    """Puts the axes in another order. [0, 2, 3, 1] makes NCHW into NHWC."""

    transpose: list[int]


class ReshapeStep(Record):
    """Gives the same cells another shape."""

    reshape: list[int] = Field(description="The new shape, in C order. -1 is whatever the batch makes it.")


class UnsqueezeStep(Record):
    """Adds axes of size 1."""

    unsqueeze: list[int] = Field(description="Give the tensor and any indices axes of size 1 at these places.")


class SqueezeStep(Record):
    """Removes axes of size 1."""

    squeeze: list[int] = Field(description="Remove these axes of size 1 from the tensor and any indices.")


class SamePadding(Record):
    """As much padding as ceil(size / stride) windows need, worked out from the size at hand."""

    extent: int
    stride: int
    odd_cell: Literal["first", "last"]


class PadStep(Record):
    """Adds cells at the ends of axes. A pad of (1, 2) with `edge` makes `a b c` into `a a b c c c`."""

    pad: list[tuple[int, int] | SamePadding] = Field(description="For each axis, the cells to add before and after.")
    value: Number | Literal["edge"] = Field(description="`edge` repeats the input's nearest cell.")
    dilations: list[int] | None = Field(
        None, description="For each axis, `edge` takes the nearest cell that is a multiple of this far away."
    )


class SliceStep(Record):
    """Skips cells. With 2, `a b c d e` becomes `a c e`."""

    slice: list[int] = Field(description="For each axis, keep every n-th cell from the first.")


class SlidingWindows(Record):
    """Windows of `kernel` taps, `dilation` apart, that start every `stride` cells."""

    kernel: int
    stride: int
    dilation: int


class AdaptiveWindows(Record):
    """Windows that share out an axis of `size` cells, as those of an adaptive pool do."""

    size: int
    windows: int


class TakeStep(Record):
    """Gathers windows. For a kernel of 3 with stride 2, `a b c d e` becomes `a b c c d e`."""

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
    """Multiplies by a constant, and may divide by each window's count."""

    scale: tuple[int, int] = Field(description="Multiply by this numerator over this denominator.")
    counts: dict[int, ClippedWindows | AdaptiveWindows] = Field(
        default_factory=dict, description="Along each of these axes, also divide each cell by its window's count."
    )


class OnesStep(Record):
    """Turns an average that counts padding into one that does not, at any size."""

    divide_by_ones: int = Field(description="Run this many of the steps before on ones too, and divide by the result.")
    pooled_axes: list[int] = Field(description="On every other axis, a single cell of ones is enough.")


class LocateStep(Record):
    """Gives indices without an operator that returns them. The steps before take the maximum of windows that tile."""

    locate: int = Field(description="Run this many of the steps before again, to find each window's first maximum.")
    lengths: dict[int, int] = Field(description="The windows' length along each pooled axis.")


class PowerStep(Record):
    """Raises each value to a power. (1, 3) takes the cube root."""

    power: tuple[float, float] = Field(description="Raise each value to this numerator over this denominator.")
    absolute: bool = Field(False, description="Take its absolute value first.")
    flat_at_zero: bool = Field(False, description="Pass no gradient where the value is 0, as a power below 1 does.")


class ReduceStep(Record):
    """Reduces whole axes, with no pooling operator."""

    reduce: Literal["max", "mean", "sum"]
    axes: list[int]
    keepdims: bool = True


class IndexNumbering(Record):
    """How flat indices count cells."""

    over: Literal["plane", "tensor"]
    order: Literal["row-major", "column-major"]
    dtype: str


class IndexStep(Record):
    """Renumbers indices. After pooling, it also undoes pads and takes, so that each names a cell of the input."""

    indices: IndexNumbering = Field(description="Convert the indices to this numbering.")
    given: IndexNumbering = Field(description="The numbering that they have.")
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
