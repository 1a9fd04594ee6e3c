"""The arrays that Python callers have: NumPy's, and torch's, without importing torch."""

import sys
import weakref
from typing import Any

import numpy as np

from poolserve.core.tensors import nested
from poolserve.core.tensors.elements import find_dtype
from poolserve.kernels.dtypes import BFLOAT16, SAVED_BFLOAT16
from poolserve.kernels.plan import Array

# The storages that torch itself allocated, with their addresses. It no longer tells once NumPy has viewed one.
_torch_allocations: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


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
    """Return the cells of an array, or of a torch tensor on the CPU."""
    if isinstance(tensor, np.ndarray):
        return tensor
    if not is_torch(tensor):
        raise ValueError(f"out is a {type(tensor).__name__}, but must be a NumPy array or a torch tensor")
    if not tensor.is_cpu:
        raise ValueError(f"out is on {tensor.device}, but must be on the CPU")
    storage = tensor.untyped_storage()
    if storage.resizable():
        _torch_allocations[storage] = storage.data_ptr()
    if _is_bfloat16(tensor):
        return _bfloat16_cells(tensor)
    cells: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    return cells


def announce_write(tensor: Any) -> None:
    """Tell autograd that a torch tensor is overwritten. A backward pass that needs its old values then raises."""
    if isinstance(tensor, np.ndarray):
        return
    if tensor.requires_grad and not (tensor if tensor._base is None else tensor._base).is_leaf:
        tensor.copy_(tensor.detach())  # this moves no cell, but stops gradients from reaching what made the old values
    else:
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def is_on_heap(array: Array) -> bool:
    """Return True only if NumPy or torch allocated its memory, which then has no second address."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    owner: Any = array.base
    if is_torch(owner):
        storage = owner.untyped_storage()
        return bool(_torch_allocations.get(storage) == storage.data_ptr())
    return array.flags.owndata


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
