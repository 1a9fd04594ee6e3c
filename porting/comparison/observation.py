"""What a comparison is given, and what it answers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from poolserve.core.call import Call, OperandError, Tensors
from poolserve.core.tensors import arrays, documents
from poolserve.core.tensors.elements import TensorError
from poolserve.kernels.dtypes import NUMBERS
from poolserve.kernels.plan import Array, Reduction
from poolserve.schemas.operator.rules import show

TENSORS = ("observed", "observed_indices")
TOLERANCES = ("rtol", "atol")


class Observation(NamedTuple):
    """What the other implementation gave. With neither tolerance, one follows from the dtype and the window."""

    values: Array
    indices: Array | None = None
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, call: Call, tensors: Tensors, rtol: Any, atol: Any) -> "Observation":
        if "observed" not in tensors:
            raise OperandError("a comparison needs the tensor observed beside input")
        values, indices = tensors["observed"], tensors.get("observed_indices")
        if values.dtype.name not in NUMBERS:
            raise OperandError(f"observed is {values.dtype.name}, but must hold real numbers")
        if indices is not None and (call.plan.reduction is not Reduction.MAX or call.plan.channels_last):
            raise OperandError("only a maximum with its channels first has indices, so leave observed_indices out")
        if indices is not None and (indices.dtype.kind not in "iu" or indices.size != values.size):
            found = f"{indices.dtype.name} {list(indices.shape)}"
            raise OperandError(f"observed_indices is {found}, but must be integers in the shape {list(values.shape)}")
        for name, value in zip(TOLERANCES, (rtol, atol), strict=True):
            if value is not None and not (type(value) in (int, float) and 0 <= value < 1e300):
                raise OperandError(f"{name} is {show(value)}, but must be a finite number that is not negative")
        return cls(values, None if indices is None else indices.reshape(values.shape), rtol, atol)

    @classmethod
    def from_python(cls, call: Call, values: Any, indices: Any, rtol: Any, atol: Any) -> "Observation":
        """`values` may also be the pair that a layer with indices returns, or the service's parsed JSON reply."""
        if isinstance(values, tuple) and len(values) == 2 and hasattr(values[0], "shape"):
            values, indices = values
        dtype = call.plan.dtype.name
        tensors: Tensors = {}
        for role, given in zip(TENSORS, (values, indices), strict=True):
            if isinstance(given, dict):
                tensors |= read_json(given, role, dtype)
            elif given is not None and role == "observed":
                tensors[role] = _in_dtype_if_it_fits(partial(arrays.as_array, given), dtype)
            elif given is not None:
                tensors[role] = arrays.as_array(given, "int64")
        return cls.of(call, tensors, *(None if each is None else float(each) for each in (rtol, atol)))


def tensors_in_json(value: Any, role: str) -> dict[str, Any]:
    """Return the TENSOR objects in a JSON value that was given as `role`, by the role that each plays.

    The value is a list, a TENSOR, or a reply of `/v1/pool`, which can bring its indices along.
    """
    if not isinstance(value, dict) or "output" not in value:
        return {role: documents.as_tensor(value)}
    indices = value.get("indices")
    if role.endswith("indices"):
        if indices is None:
            raise TensorError(f"the reply that is given as {role} has no indices")
        return {role: indices}
    if indices is None:
        return {role: value["output"]}
    return {role: value["output"], "observed_indices" if role == "observed" else "indices": indices}


def read_json_tensor(tensor: Any, role: str, dtype: str) -> Array:
    """Read a TENSOR object. `dtype` is that of the layer, for numbers that name none."""
    if role.endswith("indices"):
        return documents.read_tensor(tensor, "int64")
    if role == "observed" and documents.form_of(tensor) == "data":
        return _in_dtype_if_it_fits(partial(documents.read_tensor, tensor), dtype)
    return documents.read_tensor(tensor, dtype)


def read_json(value: Any, role: str, dtype: str) -> Tensors:
    """Read all that `tensors_in_json` finds."""
    return {name: read_json_tensor(tensor, name, dtype) for name, tensor in tensors_in_json(value, role).items()}


def _in_dtype_if_it_fits(read: Callable[[str], Array], dtype: str) -> Array:
    """Read observed numbers as the layer would give them. One that it cannot give is a mismatch, and no error."""
    try:
        return read(dtype)
    except TensorError:
        return read("float64")
