"""The arrays that Python callers have: NumPy's, and torch's, without importing torch."""

import sys
from typing import Any

import numpy as np

from poolserve.kernels import dtypes
from poolserve.kernels.plan import Array


def is_torch(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_name(dtype: Any) -> str:
    """Of a NumPy dtype, a torch dtype or a name."""
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtypes.name_of(dtype)


def as_array(value: Any) -> Array:
    """A view wherever that is possible. A torch tensor may need a gradient, or lie on another device."""
    if not is_torch(value):
        return np.asarray(value)
    lacks_numpy_dtype = value.is_floating_point() and dtype_name(value.dtype) not in dtypes.DTYPES
    array: Array = (value.float() if lacks_numpy_dtype else value).numpy(force=True)
    return array


def like(given: object, array: Array) -> Any:
    """The array as the kind of tensor that was given, and on its device."""
    return sys.modules["torch"].from_numpy(array).to(given.device) if is_torch(given) else array  # type: ignore[attr-defined]
