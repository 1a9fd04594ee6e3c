"""Tells which tensors are on the same memory."""

import torch


def memory_of(tensor: torch.Tensor) -> int:
    """Return a number that a tensor has in common with its views. A sparse tensor has no storage, so it is alone."""
    if torch._C._has_storage(tensor):
        return int(torch._C._storage_id(tensor))
    return int(tensor._cdata)


def memories_in(value: object) -> set[int]:
    """Return the memory of a tensor, or of each tensor within nested lists and tuples."""
    if isinstance(value, torch.Tensor):
        return {memory_of(value)}
    memories: set[int] = set()
    if isinstance(value, list | tuple):
        for item in value:
            memories |= memories_in(item)
    return memories
