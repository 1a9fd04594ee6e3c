"""The arrays that Python callers have: NumPy's, and torch's, without importing torch."""

import sys
from typing import Any

import numpy as np

from poolserve.kernels.dtypes import BFLOAT16, SAVED_BFLOAT16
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
        cells = np.asarray(value)
        return cells.view(BFLOAT16) if cells.dtype == SAVED_BFLOAT16 else cells
    try:
        array: Array = _bfloat16_cells(value) if _is_bfloat16(value) else value.numpy(force=True)
    except TypeError:  # NumPy lacks its dtype
        if not value.is_floating_point():
            raise
        array = value.float().numpy(force=True)
    return array


def _is_bfloat16(tensor: Any) -> bool:
    return tensor.dtype is sys.modules["torch"].bfloat16


def _bfloat16_cells(tensor: Any) -> Array:
    cells: Array = tensor.view(sys.modules["torch"].int16).numpy(force=True).view(BFLOAT16)
    return cells


def writable_view(tensor: Any) -> Array:
    """Of an array, or of a torch tensor on the CPU."""
    if not is_torch(tensor):
        return tensor  # type: ignore[no-any-return]
    if tensor.device.type != "cpu":
        raise ValueError(f"out is on {tensor.device}, but must be on the CPU")
    return _bfloat16_cells(tensor) if _is_bfloat16(tensor) else tensor.detach().numpy()


def _first_cell(value: Any) -> Any:
    return _first_cell(value[0]) if type(value) in (list, tuple) and value else value


def _plain_lists(value: Any) -> Any:
    return list(map(_plain_lists, value)) if type(value) in (list, tuple) else getattr(value, "tolist", lambda: value)()


def like(given: Any, array: Array) -> Any:
    """The array as the kind of tensor that was given, and on its device."""
    if not is_torch(given):
        return array
    torch = sys.modules["torch"]
    tensor = (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == BFLOAT16
        else torch.from_numpy(array)
    )
    return tensor if given.is_cpu else tensor.to(given.device)
