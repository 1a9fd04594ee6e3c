"""What a comparison is given, and what it answers."""

from typing import Any, NamedTuple

from pydantic import Field

from poolserve.kernels.dtypes import NUMBERS
from poolserve.kernels.plan import Array, Reduction
from poolserve.schemas.call import Call, OperandError, Tensors
from poolserve.schemas.operator.rules import Record, show
from poolserve.schemas.tensors import arrays

TENSORS = ("observed", "observed_indices")
TOLERANCES = ("rtol", "atol")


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


class Observation(NamedTuple):
    """What the other implementation gave. With neither tolerance, one follows from the dtype and the window."""

    values: Array
    indices: Array | None = None
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, call: Call, tensors: Tensors, rtol: Any, atol: Any) -> "Observation":
        if "observed" not in tensors:
            raise OperandError("a comparison needs the tensor observed beside input")
        values, indices = tensors["observed"], tensors.get("observed_indices")
        if values.dtype.name not in NUMBERS:
            raise OperandError(f"observed is {values.dtype.name}, but must hold real numbers")
        if indices is not None and (call.plan.reduction is not Reduction.MAX or call.plan.channels_last):
            raise OperandError("only a maximum with its channels first has indices, so leave observed_indices out")
        if indices is not None and (indices.dtype.kind not in "iu" or indices.size != values.size):
            found = f"{indices.dtype.name} {list(indices.shape)}"
            raise OperandError(f"observed_indices is {found}, but must be integers in the shape {list(values.shape)}")
        for name, value in zip(TOLERANCES, (rtol, atol), strict=True):
            if value is not None and not (type(value) in (int, float) and 0 <= value < 1e300):
                raise OperandError(f"{name} is {show(value)}, but must be a finite number that is not negative")
        return cls(values, None if indices is None else indices.reshape(values.shape), rtol, atol)

    @classmethod
    def from_python(cls, call: Call, values: Any, indices: Any, rtol: Any, atol: Any) -> "Observation":
        """`values` may also be the pair that a layer with indices returns."""
        if isinstance(values, tuple) and len(values) == 2 and hasattr(values[0], "shape"):
            values, indices = values
        tensors = {"observed": arrays.as_array(values, "float64")}
        if indices is not None:
            tensors["observed_indices"] = arrays.as_array(indices, "int64")
        return cls.of(call, tensors, *(None if each is None else float(each) for each in (rtol, atol)))
