"""The reply of `compare`."""

from typing import Any

from pydantic import Field

from poolserve.schemas.operator.rules import Record


class Errors(Record):
    """The first three are over the cells that are finite in both."""

    max_absolute: float
    max_relative: float
    cosine: float | None
    cells: int = Field(description="How many differ by more than the tolerance, in value or index.")
    nan_cells: int = Field(description="Of those, how many are NaN on one side.")
    infinite_cells: int = Field(description="Of those, how many are infinite on a side, and NaN on neither.")
    index_cells: int = Field(description="Of those, how many have the right value and another index.")


class FoundCause(Record):
    kinds: list[str]
    message: str = Field(description="What the other side did.")
    fix: str = Field(description="What it must be given instead, in the operator's own parameters where it has them.")
    fix_operator: str | None = Field(description="Whose parameters the fix names. Null if it is all in words.")
    fix_params: dict[str, Any] = Field(description="Those parameters, with the values that the layer has.")


class Comparison(Record):
    match: bool
    errors: Errors | None = Field(description="Null if the shapes differ.")
    where: str | None = Field(description="Null for a match.")
    causes: list[FoundCause] = Field(description="Each reproduces `observed`. The simplest comes first.")
    picture: list[list[float]] | None = Field(
        None, description="The share of cells that differ, over the last two pooled axes, in at most 32 by 32 bins."
    )
