"""A tensor as a request or a reply describes it: a shape, whose sizes may vary, and a dtype."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StringConstraints

from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.operator.rules import Record


def _as_size(size: Any) -> Any:
    """A number in quotes is that number, and not a name."""
    return (
        int(size)
        if isinstance(size, str) and size.isascii() and size.removeprefix("-").isdigit() and len(size) < 20
        else size
    )


Size = Annotated[StrictInt | Annotated[str, StringConstraints(max_length=200)] | None, BeforeValidator(_as_size)]


class TensorSpec(Record):
    shape: list[Size] = Field(description="A size that varies is null, -1 or a name.", examples=[[1, 3, 32, 32]])
    dtype: Annotated[str, AfterValidator(dtype_name)] = Field(examples=["float32"])


def varies(size: int | str | None) -> bool:
    return size == -1 or not isinstance(size, int)
