"""A plan as `validate` reports it."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.operator.rules import Record

# How many entries of a long list are shown, from each end.
SHOWN_FIRST = 48
SHOWN_LAST = 16


class Window(TypedDict):
    """Taps lie at `start + i * step`, in the input's coordinates; `cells` of them, from `first`, are on the input."""

    index: int
    start: int
    step: int
    taps: int
    first: int | None
    cells: int
    divisor: Annotated[int | None, Field(description="This axis's factor of an average's divisor.")]


class Unread(Record):
    """Input cells that no window reads."""

    count: int | None = Field(description="Null on a long dilated axis, where only the start is searched.")
    ranges: list[tuple[int, int]] = Field(description="Each from its first cell up to, but not including, the second.")
    complete: bool


class ResolvedAxis(Record):
    name: str
    dim: int = Field(description="Its position in the input's shape.")
    size: int
    out: int
    kernel: int = Field(description="On an adaptive axis, an upper bound.")
    stride: int
    dilation: int
    pad_before: int
    pad_after: int
    adaptive: bool
    formula: str
    overhang: int = Field(description="How far the last window reaches beyond the padding.")
    dropped_window: int | None = Field(description="Where a last window would have started, if it is dropped.")
    unread: Unread
    windows: list[Window] = Field(description=f"All, or the first {SHOWN_FIRST} and the last {SHOWN_LAST}.")
    windows_complete: bool


class Resolved(Record):
    reduction: Reduction
    channels_last: bool
    divisor: Divisor | int | None = Field(description="What an average counts: `real` cells, `padded` too, or this.")
    power: float | str | None
    indices: str | None = Field(description="How indices count.")
    axes: list[ResolvedAxis]
