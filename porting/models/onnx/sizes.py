"""Sizes that vary, and the little arithmetic that follows them through a model.

A size that varies is a product, spelled as the name of an ONNX dimension: "4*s0" is four times the unknown `s0`.
ONNX's inference carries such a name along wherever it keeps an axis, and a reshape can then cancel it.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from onnx import TypeProto, helper

Size = int | str
Dims = list[int | None]  # None is a size that varies or is not known

_MOST_UNKNOWNS = 16  # in one product, which repeated squaring would otherwise make huge
_serial_numbers = itertools.count()


def unknown_size() -> str:
    """Return a size that is equal to no other."""
    return f"1*s{next(_serial_numbers)}"


def dims_of(kind: TypeProto | None) -> Dims | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]


def has_free_sides(dims: Dims | None) -> bool:
    """Return whether an input may vary in more than its batch."""
    return dims is None or None in dims[1:]


def sizes_of(kind: TypeProto | None) -> list[Size] | None:
    """Return a tensor's sizes, with a new unknown for each that is neither a number nor one of our products."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    sizes: list[Size] = []
    for dim in kind.tensor_type.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            sizes.append(dim.dim_value)
        elif "*" in dim.dim_param:
            sizes.append(dim.dim_param)
        else:
            sizes.append(unknown_size())
    return sizes


def with_sizes(kind: TypeProto, sizes: Sequence[Size | None] | None) -> TypeProto:
    return helper.make_tensor_type_proto(kind.tensor_type.elem_type, sizes)


def factors(size: Size) -> tuple[int, Counter[str]]:
    if isinstance(size, int):
        return size, Counter()
    number, *unknowns = size.split("*")
    return int(number), Counter(unknowns)


def _spelled(number: int, unknowns: Counter[str]) -> Size:
    if abs(number) >= 2**63 or unknowns.total() > _MOST_UNKNOWNS:
        return unknown_size()
    if number == 0 or not unknowns:
        return number
    return "*".join([str(number), *sorted(unknowns.elements())])


def product(sizes: Iterable[Size]) -> Size:
    pairs = list(map(factors, sizes))
    number = math.prod(number for number, _ in pairs)
    return _spelled(number, sum((unknowns for _, unknowns in pairs), Counter()))


def quotient(dividend: Size, divisor: Size) -> Size:
    """Divide where that leaves no remainder at any size: "12*s0" by "4*s0" is 3, and "1*s0" by 2 is unknown."""
    number, unknowns = factors(dividend)
    other_number, other_unknowns = factors(divisor)
    if other_number == 0 or number % other_number or other_unknowns - unknowns:
        return unknown_size()
    return _spelled(number // other_number, unknowns - other_unknowns)
