"""What every encoding shares: the dtypes and shapes that a tensor may have, and casting."""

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
_MOST_CELLS = 2**58  # NumPy refuses a shape whose size in bytes overflows, even if another axis makes it empty
_FIRST_SEARCH_STEP = 1 << 10
_LONGEST_SEARCH_STEP = 1 << 16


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


def _shown(value: object) -> str:
    return "missing" if value is None else reprlib.repr(value)


def find_dtype(name: object, field: str = "dtype") -> DType:
    """Return the dtype that any spelling stands for, or raise a `TensorError` that blames `field`."""
    if isinstance(name, str):
        name = dtype_name(name)
        if name in DTYPES:
            return DTYPES[name]
    raise TensorError(f"{field} is {_shown(name)}, but must be one of {', '.join(NUMBERS)}")


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise TensorError(f"the tensor has {rank} axes, but at most {MAX_RANK} are possible")


def check_shape(shape: object) -> Shape:
    """Return a value as a shape, or raise `TensorError` if no array can have it."""
    if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise TensorError(f"shape is {_shown(shape)}, but must be a list of integers, none of them negative")
    check_rank(len(shape))
    if math.prod(size or 1 for size in shape) >= _MOST_CELLS:
        raise TensorError(f"shape {reprlib.repr(shape)} is too large for any array")
    return tuple(shape)


def check_length(shape: Shape, dtype: DType, length: int) -> None:
    """Raise `TensorError` unless such a tensor takes exactly `length` bytes."""
    needed = math.prod(shape) * dtype.itemsize
    if length != needed:
        fault = "cut short" if length < needed else "too long"
        raise TensorError(f"the data is {fault}: {dtype.name} {list(shape)} needs {needed} bytes, but {length} came")


def view(data: Piece, shape: Shape, dtype: DType, fortran_order: bool = False) -> Array:
    """Return bytes as an array, without a copy."""
    check_length(shape, dtype, len(data))
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


def raw_bytes(array: Array) -> memoryview:
    """Return the array's bytes in C order and little-endian, without a copy if it already is so."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def cast(x: Array, dtype: DType, out: Array | None = None) -> Array:
    """Convert as NumPy does, rounding floats and dropping fractions, but refuse what would wrap or overflow."""
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise CastError(f"{x.dtype.name} cannot become {dtype.name} without losing its imaginary part")
    if is_integer(dtype) and x.size and not np.can_cast(x.dtype, dtype):
        _check_integer_range(x, dtype)
    if out is None:
        out = np.empty(x.shape, dtype)
    try:
        with np.errstate(all="ignore", over="raise"):
            reorder.copy(out, x)
            has_overflowed = _overflowed_unnoticed(x, out)
    except FloatingPointError:
        has_overflowed = True
    if has_overflowed:
        largest = float(float_limits(dtype).max)
        raise CastError(f"a finite value does not fit {dtype.name}, which ends at {largest:.6g}")
    return out


def _check_integer_range(x: Array, dtype: DType) -> None:
    bounds = np.iinfo(dtype)
    with np.errstate(all="ignore"):
        extremes = (x.min().item(), x.max().item())
    for value in extremes:
        if not math.isfinite(value) or not bounds.min <= int(value) <= bounds.max:
            raise CastError(f"{value} does not fit {dtype.name}, which holds {bounds.min} to {bounds.max}")


def _overflowed_unnoticed(x: Array, out: Array) -> bool:
    """Return whether a cast to or from bfloat16 made a finite value infinite. Only NumPy's own casts report that."""
    if BFLOAT16 not in (x.dtype, out.dtype) or np.can_cast(x.dtype, out.dtype) or not is_float(out.dtype):
        return False
    return bool(np.isfinite(x[np.isinf(out)]).any())


def find(buffer: memoryview, needle: bytes, start: int = 0) -> int:
    """Search a memoryview as `bytes.find` would, through copies small enough to stay in cache."""
    step = _FIRST_SEARCH_STEP
    while start < len(buffer):
        offset = bytes(buffer[start : start + step + len(needle)]).find(needle)
        if offset >= 0:
            return start + offset
        start += step
        step = min(2 * step, _LONGEST_SEARCH_STEP)
    return -1
