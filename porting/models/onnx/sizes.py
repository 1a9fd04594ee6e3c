"""The sizes of tensors, and the little arithmetic that follows a varying size through a model.

A size that varies is a product, spelled as the name of an ONNX dimension: "4*s0" is four times the unknown `s0`.
ONNX's inference carries such a name along wherever it keeps an axis, and a reshape can then cancel it.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnx import TypeProto

Size = int | str  # a number, or a product with unknowns in it
Dims = list[int | None]  # None is a size that varies or is not known

_MOST_UNKNOWNS = 16  # in one product, which repeated squaring would otherwise make huge
_serial_numbers = itertools.count()


def unknown_size() -> str:
    """Return a size that is equal to no other."""
    return f"1*s{next(_serial_numbers)}"


def read_sizes(tensor_type: TypeProto) -> list[Size] | None:
    """Return a type's sizes, or None if it has no rank. One that is no number and no product becomes an unknown."""
    if not tensor_type.tensor_type.HasField("shape"):
        return None
    sizes: list[Size] = []
    for dim in tensor_type.tensor_type.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            sizes.append(dim.dim_value)
        elif isinstance(dim.dim_param, str) and "*" in dim.dim_param:  # a name that is not UTF-8 comes as bytes
            sizes.append(dim.dim_param)
        else:
            sizes.append(unknown_size())
    return sizes


def as_dims(sizes: Iterable[Size | None]) -> Dims:
    """Keep only the numbers: ["4*s0", 3] becomes [None, 3]."""
    return [size if isinstance(size, int) else None for size in sizes]


def dims_of(tensor_type: TypeProto) -> Dims | None:
    """Return `read_sizes` with None for each size that varies."""
    sizes = read_sizes(tensor_type)
    if sizes is None:
        return None
    return as_dims(sizes)


def has_free_sides(dims: Sequence[int | None] | None) -> bool:
    """Return whether an input may vary in more than its batch."""
    return dims is None or None in dims[1:]


class Factors(NamedTuple):
    """A size taken apart. "12*s0*s0" has the number 12, and the unknown `s0` twice."""

    number: int
    unknowns: Counter[str]

    @classmethod
    def of(cls, size: Size) -> "Factors":
        if isinstance(size, int):
            return cls(size, Counter())
        number, *unknowns = size.split("*")
        return cls(int(number), Counter(unknowns))

    def as_size(self) -> Size:
        if abs(self.number) >= 2**63 or self.unknowns.total() > _MOST_UNKNOWNS:
            return unknown_size()
        if self.number == 0 or not self.unknowns:
            return self.number
        return "*".join([str(self.number), *sorted(self.unknowns.elements())])


def product(*sizes: Size) -> Size:
    """Multiply sizes: "4*s0" by 3 is "12*s0"."""
    number = 1
    unknowns: Counter[str] = Counter()
    for factors in map(Factors.of, sizes):
        number *= factors.number
        unknowns += factors.unknowns
    return Factors(number, unknowns).as_size()


def quotient(dividend: Size, divisor: Size) -> Size:
    """Divide where that leaves no remainder at any size: "12*s0" by "4*s0" is 3, and "1*s0" by 2 is unknown."""
    above = Factors.of(dividend)
    below = Factors.of(divisor)
    if below.number == 0 or above.number % below.number or not below.unknowns <= above.unknowns:
        return unknown_size()
    return Factors(above.number // below.number, above.unknowns - below.unknowns).as_size()
