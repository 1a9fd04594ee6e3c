"""The arrays that Python callers have: NumPy's, and torch's, without importing torch."""

import sys
from typing import Any

import numpy as np

from poolserve.kernels.plan import Array
from poolserve.schemas.tensors import nested
from poolserve.schemas.tensors.elements import find_dtype


def is_torch(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any, usual: str) -> Array:
    """A view wherever that is possible. A torch tensor may need a gradient, or lie on another device.

    Lists of numbers are read as in JSON, in the `usual` dtype.
    """
    if type(value) in (list, tuple) and type(_first_cell(value)) in (int, float):
        return nested.read(_plain_lists(value), find_dtype(usual), keeps_integers=True)
    if not is_torch(value):
        return np.asarray(value)
    try:
        array: Array = value.numpy(force=True)
    except TypeError:
        if not value.is_floating_point():
            raise
        array = value.float().numpy(force=True)  # NumPy lacks its dtype, as with bfloat16
    return array


def _first_cell(value: Any) -> Any:
    return _first_cell(value[0]) if type(value) in (list, tuple) and value else value


def _plain_lists(value: Any) -> Any:
    return list(map(_plain_lists, value)) if type(value) in (list, tuple) else getattr(value, "tolist", lambda: value)()


def like(given: object, array: Array) -> Any:
    """The array as the kind of tensor that was given, and on its device."""
    return sys.modules["torch"].from_numpy(array).to(given.device) if is_torch(given) else array  # type: ignore[attr-defined]
