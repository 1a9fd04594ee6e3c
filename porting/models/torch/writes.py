"""Tells whether a torch operator is about to write to a tensor that a module's copy does not own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch


def memory_of(tensor: torch.Tensor) -> int:
    """Return a number that a tensor has in common with its views. A sparse one has no storage to go by."""
    if torch._C._has_storage(tensor):
        return int(torch._C._storage_id(tensor))
    return int(tensor._cdata)


def memories_in(values: Any) -> set[int]:
    """Return the memory of a tensor, or of each one within lists and tuples."""
    if isinstance(values, torch.Tensor):
        return {memory_of(values)}
    if isinstance(values, list | tuple):
        return set().union(*map(memories_in, values))
    return set()


def written_by(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the arguments that the call will write to."""
    if not isinstance(operator, torch._ops.OpOverload):
        return
    parameters = operator._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False), **kwargs)
    for parameter in parameters:
        if parameter.alias_info and parameter.alias_info.is_write:
            yield given.get(parameter.name)
    if given.get("training"):  # batch normalisation does not declare these writes
        yield given.get("running_mean")
        yield given.get("running_var")
