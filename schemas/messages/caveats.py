"""What an exact port still gets wrong."""

from pydantic import Field

from poolserve.schemas.messages.words import Word
from poolserve.schemas.operator.rules import Record


class CaveatKind(Word):
    """What a caveat is about."""

    NAN = "nan"  # a window that holds NaN
    NEGATIVE_INFINITY = "negative-infinity"  # a window of only -inf
    TIES = "ties"  # where the gradient goes if several cells are the maximum
    CAST = "cast"  # the target's dtype does not hold every value of the source's
    OVERFLOW = "overflow"  # a step can leave the range of float16
    INT8 = "int8"  # the port would not survive quantisation
    WIDTH = "width"  # the target's calls take inputs only up to some width
    SIZE = "size"  # the port's own arithmetic is exact only up to some size
    MEMORY = "memory"  # the port needs many times the input's memory
    RESTRICTED_NODE = "restricted-node"  # the target takes one of the port's nodes only in some cases
    FOREIGN_INDEX = "foreign-index"  # unpooling is given an index that points into another plane


class Caveat(Record):
    """A kind of input, or of use, in which the real target still differs."""

    id: CaveatKind = Field(description="The kind of input or of use.")
    message: str
