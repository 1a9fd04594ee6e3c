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
    """Return whether the value is a torch tensor. None can exist before torch is imported."""
    if type(value) is np.ndarray:
        return False
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_class is not None and isinstance(value, tensor_class)


def as_array(value: Any, usual: str) -> Array:
    """Return any tensor as an array, which is a view wherever that is possible.

    Lists of numbers are read as in JSON, in the `usual` dtype.
    """
    if type(value) in (list, tuple) and type(_first_cell(value)) in (int, float):
        return nested.read(_plain_lists(value), find_dtype(usual), keeps_integers=True)
    if is_torch(value):
        return _torch_cells(value)
    cells: Array = np.asarray(value)
    if cells.dtype == SAVED_BFLOAT16:
        cells = cells.view(BFLOAT16)
    return cells


def _first_cell(value: Any) -> Any:
    if type(value) in (list, tuple) and value:
        return _first_cell(value[0])
    return value


def _plain_lists(value: Any) -> Any:
    """Return nested sequences as lists of Python's own numbers. They may hold tuples, arrays and NumPy's scalars."""
    if type(value) in (list, tuple):
        return list(map(_plain_lists, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _torch_cells(tensor: Any) -> Array:
    """Return the cells of a torch tensor, even of one that needs a gradient or lies on another device."""
    if _is_bfloat16(tensor):
        return _bfloat16_cells(tensor)
    try:
        cells: Array = tensor.numpy(force=True)
    except TypeError:  # NumPy lacks its dtype, such as float8
        if not tensor.is_floating_point():
            raise
        cells = tensor.float().numpy(force=True)
    return cells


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
    if tensor.requires_grad:
        tensor = tensor.detach()
    cells: Array = tensor.numpy()
    return cells


def announce_write(tensor: Any) -> None:
    """Tell autograd that a torch tensor is overwritten. A backward pass that needs its old values then raises."""
    if isinstance(tensor, np.ndarray):
        return
    if tensor.requires_grad and not _owner_of(tensor).is_leaf:
        tensor.copy_(tensor.detach())  # this moves no cell, but stops gradients from reaching what made the old values
    else:
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def _owner_of(tensor: Any) -> Any:
    """Return the torch tensor that this one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def is_on_heap(array: Array) -> bool:
    """Return True only if NumPy or torch allocated its memory, which then has no second address."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    owner: Any = array.base
    if is_torch(owner):
        storage = owner.untyped_storage()
        return bool(_torch_allocations.get(storage) == storage.data_ptr())
    return array.flags.owndata


def like(example: Any, array: Array) -> Any:
    """Return the array as the same kind of tensor as `example`, and on its device."""
    if not is_torch(example):
        return array
    torch = sys.modules["torch"]
    if array.dtype == BFLOAT16:
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    return tensor if example.is_cpu else tensor.to(example.device)
