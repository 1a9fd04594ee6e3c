"""The reply of `compare`."""

from typing import Any

from pydantic import Field

from poolserve.schemas.messages.words import Word
from poolserve.schemas.operator.rules import Record


class CauseKind(Word):
    """A kind of mistake that explains a mismatch."""

    # Each has one `Cause` in porting/comparison/causes. Two mistakes are made, and named, in this order.
    # Those that change the geometry come first.
    LAYOUT = "layout"
    ADAPTIVE = "adaptive"
    KERNEL = "kernel"
    STRIDE = "stride"
    DILATION = "dilation"
    PADDING = "padding"
    ROUNDING = "rounding"
    REDUCTION = "reduction"
    DIVISOR = "divisor"
    PAD_VALUE = "pad-value"
    NAN = "nan"
    PRECISION = "precision"
    INDICES = "indices"


class Errors(Record):
    """How far the outputs differ. The largest errors and the cosine are over the cells that are finite in both."""

    max_absolute: float
    max_relative: float
    cosine: float | None
    cells: int = Field(description="How many differ by more than the tolerance, in value or index.")
    nan_cells: int = Field(description="Of those, how many are NaN on one side.")
    infinite_cells: int = Field(description="Of those, how many are infinite on a side, and NaN on neither.")
    index_cells: int = Field(description="Of those, how many have the right value and another index.")


class FoundCause(Record):
    """One or more mistakes that together give the observed output."""

    kinds: list[CauseKind]
    message: str = Field(description="What the other side did.")
    fix: str = Field(description="What it must be given instead, in the operator's own parameters where it has them.")
    fix_operator: str | None = Field(description="Whose parameters the fix names. Null if it is all in words.")
    fix_params: dict[str, Any] = Field(description="Those parameters, with the values that the layer has.")


class Comparison(Record):
    """Whether an observed output is the layer's, and if not, where and why it differs."""

    match: bool
    errors: Errors | None = Field(description="Null if the shapes differ.")
    where: str | None = Field(description="Null for a match.")
    causes: list[FoundCause] = Field(description="Each reproduces `observed`. The simplest comes first.")
    timed_out: bool = Field(False, description="Whether a service's time limit ended the search before it was done.")
    picture: list[list[float]] | None = Field(
        None, description="The share of cells that differ, over the last two pooled axes, in at most 32 by 32 bins."
    )
