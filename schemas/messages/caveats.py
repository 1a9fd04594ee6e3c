"""What an exact port still gets wrong."""

from pydantic import Field

from poolserve.schemas.operator.rules import Record


class Caveat(Record):
    """A kind of input, or of use, in which the real target still differs."""

    id: str = Field(
        description="`nan`, `negative-infinity`, `ties`, `cast`, `overflow`, `int8`, `width`, `size`, `memory`, "
        "`restricted-node` or `foreign-index`."
    )
    message: str
