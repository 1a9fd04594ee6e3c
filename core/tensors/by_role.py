"""Reads tensors from parsed JSON, in the dtype that suits each one's role. A reply of `/v1/pool` is taken whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

from poolserve.core.roles import Role
from poolserve.core.tensors import documents
from poolserve.core.tensors.elements import TensorError
from poolserve.kernels.plan import Array

INDEX_DTYPE = "int64"  # for indices that name no dtype


def read_json(value: object, role: str, dtype: str) -> dict[str, Array]:
    """Read all the tensors that `tensors_in_json` finds. `dtype` is the layer's, for numbers that name none."""
    return {name: read_json_tensor(tensor, name, dtype) for name, tensor in tensors_in_json(value, role).items()}


def tensors_in_json(value: object, role: str) -> dict[str, Any]:
    """Return the TENSOR objects in a JSON value that was given as `role`, by the role that each plays.

    The value is a list, a TENSOR, or a reply of `/v1/pool`. Given as `observed`, the reply
    `{"output": A, "indices": B}` yields `{"observed": A, "observed_indices": B}`.
    """
    role = Role(role)
    if not isinstance(value, dict) or Role.OUTPUT not in value:
        return {role: documents.as_tensor(value)}
    indices = value.get(Role.INDICES)
    if role.holds_indices:
        if indices is None:
            raise TensorError(f"the reply that is given as {role} has no indices")
        return {role: indices}
    if indices is None:
        return {role: value[Role.OUTPUT]}
    return {role: value[Role.OUTPUT], role.indices_role: indices}


def read_json_tensor(tensor: Any, role: str, dtype: str) -> Array:
    """Read one TENSOR object. `dtype` is the layer's, for numbers that name none."""
    role = Role(role)
    if role.holds_indices:
        return documents.read_tensor(tensor, INDEX_DTYPE)
    if role is Role.OBSERVED and documents.form_of(tensor) == "data":
        return in_dtype_if_it_fits(partial(documents.read_tensor, tensor), dtype)
    return documents.read_tensor(tensor, dtype)


def in_dtype_if_it_fits(read: Callable[[str], Array], dtype: str) -> Array:
    """Read observed numbers in the layer's dtype, or else as float64. So 1.5 for int8 is a mismatch, and no error."""
    try:
        return read(dtype)
    except TensorError:
        return read("float64")
