"""What every encoding shares: the dtypes and shapes that a tensor may have, and casting."""

import contextlib
import math
import reprlib

import numpy as np

from poolserve.core.tensors import reorder
from poolserve.kernels.dtypes import BFLOAT16, DTYPES, NUMBERS, DType, float_limits, is_float, is_integer
from poolserve.kernels.plan import Array, Shape
from poolserve.schemas.dtype_names import dtype_name

Piece = bytes | memoryview

ALIGNMENT = 64
MAX_RANK = 32


class TensorError(ValueError):
    """The bytes or the JSON do not describe a tensor."""


class CastError(ValueError):
    """A value has no counterpart in the dtype that was asked for."""


class LimitError(ValueError):
    """Something is larger than the setting named `limit` allows."""

    def __init__(self, what: str, limit: str, allowed: float, needed: float | None = None) -> None:
        amount = "more than" if needed is None else f"{needed:.12g}, over"
        super().__init__(f"{what} is {amount} the limit of {allowed:.12g} ({limit})")
        self.figures = {"limit": limit, "allowed": allowed, "needed": needed}


def find_dtype(name: object, field: str = "dtype") -> DType:
    if not isinstance(name, str) or (name := dtype_name(name)) not in DTYPES:
        given = "missing" if name is None else reprlib.repr(name)
        raise TensorError(f"{field} is {given}, but must be one of {', '.join(NUMBERS)}")
    return DTYPES[name]


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise TensorError(f"the tensor has {rank} axes, but at most {MAX_RANK} are possible")


def check_shape(shape: object) -> Shape:
    if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
        given = "missing" if shape is None else reprlib.repr(shape)
        raise TensorError(f"shape is {given}, but must be a list of integers, none of them negative")
    check_rank(len(shape))
    if math.prod(size or 1 for size in shape) >= 2**58:
        raise TensorError(f"shape {reprlib.repr(shape)} is too large for any array")
    return tuple(shape)


def check_length(shape: Shape, dtype: DType, length: int) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if length != needed:
        fault = "cut short" if length < needed else "too long"
        raise TensorError(f"the data is {fault}: {dtype.name} {list(shape)} needs {needed} bytes, but {length} came")


def view(data: Piece, shape: Shape, dtype: DType, fortran_order: bool = False) -> Array:
    check_length(shape, dtype, len(data))
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


def raw_bytes(array: Array) -> memoryview:
    """The array in C order and little-endian, without a copy if it already is."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def cast(x: Array, dtype: DType, out: Array | None = None) -> Array:
    """Convert as NumPy does, rounding floats and dropping fractions, but refuse what would wrap or overflow."""
    if x.dtype.kind == "c" != dtype.kind:
        raise CastError(f"{x.dtype.name} cannot become {dtype.name} without losing its imaginary part")
    with np.errstate(all="ignore"):
        if is_integer(dtype) and x.size and not np.can_cast(x.dtype, dtype):
            bounds = np.iinfo(dtype)
            for value in (x.min().item(), x.max().item()):
                if not math.isfinite(value) or not bounds.min <= int(value) <= bounds.max:
                    raise CastError(f"{value} does not fit {dtype.name}, which holds {bounds.min} to {bounds.max}")
    out = np.empty(x.shape, dtype) if out is None else out
    with contextlib.suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
        reorder.copy(out, x)
        if not _overflowed_unnoticed(x, out):
            return out
    raise CastError(f"a finite value does not fit {dtype.name}, which ends at {float(float_limits(dtype).max):.6g}")


def _overflowed_unnoticed(x: Array, out: Array) -> bool:
    """NumPy's own casts raise a flag, but those of ml_dtypes do not."""
    if BFLOAT16 not in (x.dtype, out.dtype) or np.can_cast(x.dtype, out.dtype) or not is_float(out.dtype):
        return False
    return bool(np.isfinite(x[np.isinf(out)]).any())


def find(buffer: memoryview, needle: bytes, start: int = 0) -> int:
    """`bytes.find` for a memoryview, through copies small enough to stay in cache."""
    step = 1024
    while start < len(buffer):
        if (at := bytes(buffer[start : start + step + len(needle)]).find(needle)) >= 0:
            return start + at
        start, step = start + step, min(2 * step, 1 << 16)
    return -1
