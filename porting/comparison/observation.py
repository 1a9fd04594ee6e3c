"""Read and check what the other implementation gave. The client uses this too, so it loads no kernels."""

from functools import partial
from typing import NamedTuple

from poolserve.core.call import Call, OperandError, Tensors
from poolserve.core.roles import Role
from poolserve.core.tensors import arrays
from poolserve.core.tensors.by_role import INDEX_DTYPE, in_dtype_if_it_fits, read_json
from poolserve.kernels.dtypes import NUMBERS
from poolserve.kernels.plan import Array, Reduction
from poolserve.schemas.operator.rules import show

TENSORS = (Role.OBSERVED, Role.OBSERVED_INDICES)
TOLERANCES = ("rtol", "atol")

_LARGEST_TOLERANCE = 1e300


class Observation(NamedTuple):
    """What the other implementation gave. With neither tolerance, one follows from the dtype and the window."""

    values: Array
    indices: Array | None = None
    rtol: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, call: Call, tensors: Tensors, rtol: object, atol: object) -> "Observation":
        """Check the tensors and the tolerances of a request, and raise `OperandError` if they cannot be compared."""
        if Role.OBSERVED not in tensors:
            raise OperandError("a comparison needs the tensor observed beside input")
        values = tensors[Role.OBSERVED]
        if values.dtype.name not in NUMBERS:
            raise OperandError(f"observed is {values.dtype.name}, but must hold real numbers")
        indices = tensors.get(Role.OBSERVED_INDICES)
        if indices is not None:
            indices = _checked_indices(indices, values, call)
        return cls(values, indices, _checked_tolerance("rtol", rtol), _checked_tolerance("atol", atol))

    @classmethod
    def from_python(
        cls, call: Call, values: object, indices: object, rtol: float | None, atol: float | None
    ) -> "Observation":
        """Read a caller's objects. `values` may also be a pair of values and indices, or a parsed JSON reply."""
        if isinstance(values, tuple) and len(values) == 2 and hasattr(values[0], "shape"):
            values, indices = values
        dtype = call.plan.dtype.name
        tensors: Tensors = {}
        if isinstance(values, dict):
            tensors |= read_json(values, Role.OBSERVED, dtype)
        elif values is not None:
            tensors[Role.OBSERVED] = in_dtype_if_it_fits(partial(arrays.as_array, values), dtype)
        if isinstance(indices, dict):
            tensors |= read_json(indices, Role.OBSERVED_INDICES, dtype)
        elif indices is not None:
            tensors[Role.OBSERVED_INDICES] = arrays.as_array(indices, INDEX_DTYPE)
        return cls.of(call, tensors, _as_float(rtol), _as_float(atol))


def _checked_indices(indices: Array, values: Array, call: Call) -> Array:
    """Return the observed indices in the shape of the observed values."""
    if call.plan.reduction is not Reduction.MAX or call.plan.channels_last:
        raise OperandError("only a maximum with its channels first has indices, so leave observed_indices out")
    if indices.dtype.kind not in "iu" or indices.size != values.size:
        actual = f"{indices.dtype.name} {list(indices.shape)}"
        raise OperandError(f"observed_indices is {actual}, but must be integers in the shape {list(values.shape)}")
    return indices.reshape(values.shape)


def _checked_tolerance(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST_TOLERANCE:
        return value
    raise OperandError(f"{name} is {show(value)}, but must be a finite number that is not negative")


def _as_float(number: float | None) -> float | None:
    """Turn a NumPy scalar, or any other kind of number, into a plain float."""
    return None if number is None else float(number)
