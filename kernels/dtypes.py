"""The one table of dtypes. Code asks it what a dtype is, and never guesses from a width."""

import contextlib
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

DType = np.dtype[Any]


class DTypeKind(Enum):
    FLOAT = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    UNSUPPORTED = auto()  # it can be read, so that an operator can refuse it and say what it takes


_KINDS = {
    **dict.fromkeys(["float16", "bfloat16", "float32", "float64"], DTypeKind.FLOAT),
    **dict.fromkeys(["int8", "int16", "int32", "int64"], DTypeKind.SIGNED),
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64"], DTypeKind.UNSIGNED),
    **dict.fromkeys(["bool", "complex64", "complex128"], DTypeKind.UNSUPPORTED),
}

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # importing its package has taught NumPy the name
SAVED_BFLOAT16 = np.dtype("V2")  # npy has no name for it, so `np.save` writes this, and `np.load` gives it
DTYPES: dict[str, DType] = {name: np.dtype(name) for name in _KINDS}
NUMBERS = tuple(name for name, kind in _KINDS.items() if kind is not DTypeKind.UNSUPPORTED)
FLOATS = tuple(name for name, kind in _KINDS.items() if kind is DTypeKind.FLOAT)
NUMPY_FLOATS, NUMPY_NUMBERS = (tuple(name for name in names if name != "bfloat16") for names in (FLOATS, NUMBERS))
_NAMES: dict[Any, str] = {dtype: name for name, dtype in DTYPES.items()}  # NumPy's `dtype.name` takes microseconds


def name_of(dtype: DTypeLike | None) -> str:
    """Return a dtype's name. Text stays as it is, so that a rule can refuse a name which NumPy does not know."""
    return dtype if isinstance(dtype, str) else _NAMES.get(dtype) or np.dtype(dtype).name


def kind_of(dtype: DTypeLike) -> DTypeKind:
    return _KINDS.get(name_of(dtype), DTypeKind.UNSUPPORTED)


def is_float(dtype: DTypeLike) -> bool:
    return kind_of(dtype) is DTypeKind.FLOAT


def is_integer(dtype: DTypeLike) -> bool:
    return kind_of(dtype) in (DTypeKind.SIGNED, DTypeKind.UNSIGNED)


def float_limits(dtype: DTypeLike) -> Any:
    """Return what `np.finfo` does, also for bfloat16."""
    return ml_dtypes.finfo(dtype)


@contextlib.contextmanager
def ignoring_float_errors() -> Iterator[None]:
    """`np.errstate` as a decorator. That of NumPy 1.26 can give one thread the settings of another."""
    with np.errstate(all="ignore"):
        yield


def round_into(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Do `out[...] = values` with one rounding. ml_dtypes alone goes to bfloat16 through float32, rounding twice."""
    if out.dtype == BFLOAT16 and not np.can_cast(values.dtype, np.float32):
        with np.errstate(all="ignore"):
            nearest = values.astype(np.float32)
            error = abs(values.astype(np.float64, copy=False)) - abs(nearest)
        # Rounded to odd instead, a float32 still shows on which side of a tie the value lies.
        values = ((nearest.view(np.uint32) - (error < 0)) | (abs(error) > 0)).view(np.float32)
    out[...] = values


def holds_all(source: str, target: str) -> bool:
    """Whether every value of one dtype is exactly a value of another. NumPy wrongly says so of int64 and float64."""
    return np.can_cast(source, target) and not (source.endswith("int64") and target == "float64")
