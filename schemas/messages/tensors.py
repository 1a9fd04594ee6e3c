"""A tensor as a request or a reply describes it: a shape, whose sizes may vary, and a dtype."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StringConstraints

from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.operator.rules import Record

_LONGEST_NUMBER = 19  # characters


def _unquote_number(size: object) -> object:
    """Read a number in quotes, such as "224", as that number and not as a name."""
    if not isinstance(size, str) or len(size) > _LONGEST_NUMBER:
        return size
    if size.isascii() and size.removeprefix("-").isdigit():
        return int(size)
    return size


_SizeName = Annotated[str, StringConstraints(max_length=200)]
Size = Annotated[StrictInt | _SizeName | None, BeforeValidator(_unquote_number)]


class TensorSpec(Record):
    shape: list[Size] = Field(description="A size that varies is null, -1 or a name.", examples=[[1, 3, 32, 32]])
    dtype: Annotated[str, AfterValidator(dtype_name)] = Field(examples=["float32"])


def varies(size: int | str | None) -> bool:
    """Return whether a size is left open: as None, as -1 or as a name."""
    return size == -1 or not isinstance(size, int)
