"""The operations that the code for any target is made of."""

from collections.abc import Collection
from enum import Enum, auto


class Operation(Enum):
    """What `Writer.apply` does to a value `x`. Each comment starts with the operation's keyword arguments."""

    CAST = auto()  # dtype
    TRANSPOSE = auto()  # order
    RESHAPE = auto()  # shape
    UNSQUEEZE = auto()  # axis
    SQUEEZE = auto()  # axes

    PAD = auto()  # pads, value: add cells of that value
    PAD_EDGES = auto()  # pads: add copies of the nearest cell, in one call
    JOIN_EDGES = auto()  # axis, before, after: the same along one axis, by joining slices
    TAKE = auto()  # cells, axis: gather the cells at those positions
    SLICE = auto()  # stops, skips: on each axis, `[:stop:skip]`

    MAX = auto()  # axes, keepdims
    MEAN = auto()  # axes, keepdims
    SUM = auto()  # axes, keepdims

    ABS = auto()
    ONES_LIKE = auto()  # rank: that of x
    IS_MAXIMUM = auto()  # maximum: where x equals it, given that x is nowhere greater
    NONZERO = auto()  # where x is not 0
    WHERE = auto()  # condition, otherwise: x where the condition holds, and that number elsewhere

    SIZE = auto()  # axis: its size at run time
    ARANGE = auto()  # 0, 1, ... up to the size x
    NOT_NEGATIVE = auto()  # the size x, or 0 if that is greater
    CLIP = auto()  # low, high: bound integers from below, and then from above


_EDGE_OPERATIONS = frozenset({Operation.PAD_EDGES, Operation.JOIN_EDGES})  # optional, as TAKE can do their job
_GRADIENT_OPERATIONS = frozenset({Operation.NONZERO, Operation.WHERE})  # only for code that may be trained
_REQUIRED_OPERATIONS = frozenset(Operation) - _EDGE_OPERATIONS - _GRADIENT_OPERATIONS


def check_operations(supported: Collection[Operation], has_gradient: bool) -> None:
    """Raise `NotImplementedError` unless a writer supports every operation that a step may ask of it."""
    required = _REQUIRED_OPERATIONS
    if has_gradient:
        required |= _GRADIENT_OPERATIONS
    missing = required.difference(supported)
    if missing:
        names = sorted(operation.name for operation in missing)
        raise NotImplementedError(f"the writer does not support {', '.join(names)}")


class Sign(Enum):
    """An operation on two values. Its value is Python's symbol."""

    PLUS = "+"
    MINUS = "-"
    TIMES = "*"
    DIVIDE = "/"
    FLOOR_DIVIDE = "//"
    REMAINDER = "%"
    POWER = "**"
