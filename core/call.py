"""A pooling call: named input tensors, a plan, and named outputs.

The service, the client and the in-process functions all build their calls here, so they accept and refuse the same.
The plan alone says which tensors a call has, in `Plan.inputs` and `Plan.outputs`.
"""

import functools
import inspect
import pickle
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poolserve.core.layers import resolve
from poolserve.core.roles import Role
from poolserve.core.tensors import arrays, elements
from poolserve.core.typing import DTypeSpec, LayerLike, TensorLike
from poolserve.kernels import dtypes
from poolserve.kernels.plan import Array, Plan, Shape, Slot
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.names import find_operator, usual_dtype
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.parameters import Json, plain
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, RuleError

Tensors = dict[str, Array]  # by the values of their roles
Allocate = Callable[[Shape, dtypes.DType], Array]

_torch_dtype_name = functools.cache(dtype_name)  # reading it takes a tenth of a small call


class OperandError(ValueError):
    """A tensor beside the input is missing, unwanted, or does not match."""


class LayerWarning(UserWarning):
    """Part of a layer's text was left out, or something was assumed about it, in a call whose result has no notes."""


class Signature(NamedTuple):
    """All of a call that does not depend on its data."""

    operator: str
    params: Json
    strict: bool
    plan: Plan
    pooled_axes: range


def signature_of(
    operator: str, params: Mapping[str, Any], shape: Shape, dtype: str, strict: bool, backward: bool = False
) -> Signature:
    """Check a call against its operator's rules and lower it to a plan, or raise `RuleError`.

    Recent answers are kept. Their key is a pickle, which tells 1 from 1.0 and True, as the rules do.
    """
    return _cached_signature(operator, pickle.dumps(params), shape, dtype, strict, backward)


@functools.lru_cache(512)
def _cached_signature(
    operator: str, pickled_params: bytes, shape: Shape, dtype: str, strict: bool, backward: bool
) -> Signature:
    params = plain(pickle.loads(pickled_params))
    review = Review(find_operator(operator), params, shape, dtype, strict=strict)
    plan = review.plan()
    if backward:
        if not dtypes.is_float(dtype):
            raise OperandError(f"the input is {dtype}, but only floats have a gradient; it can be cast to one")
        plan = replace(plan, backward=True)
    return Signature(operator, params, strict, plan, review.x.dims)


class Call:
    """A signature with tensors that fit it. They may still have any strides, byte order and castable dtype."""

    def __init__(self, signature: Signature, inputs: Tensors, casts: bool = False) -> None:
        """Check the tensors. `casts` says that the caller asked for the plan's dtype, for a gradient too."""
        self.signature = signature
        self.plan = signature.plan
        self.inputs = inputs
        if len(inputs) > 1 or len(self.plan.inputs) > 1:
            self._check_operands(casts)

    @classmethod
    def from_python(
        cls,
        layer: LayerLike,
        params: Mapping[str, Any],
        x: TensorLike,
        cast: DTypeSpec | None,
        strict: bool,
        **operands: TensorLike | None,
    ) -> "Call":
        """Make a call from any form of a layer, and from arrays, lists or torch tensors.

        Operands go by their roles, and one that is None counts as missing. If `grad_output` is among them, the call is
        for the gradient. Notes on the layer's text become warnings.
        """
        operator, params, notes_for = resolve(layer, params)
        cast_name = None if cast is None else dtype_name(cast)
        array, dtype = _read_input(x, operator, cast_name)
        for note in notes_for(array.shape):
            _warn(note)
        backward = Role.GRAD_OUTPUT in operands
        try:
            signature = signature_of(operator, params, array.shape, dtype, strict, backward)
        except RuleError as error:
            if advised := advised_cast(error.violations):
                error.add_note(f"pass cast={advised!r}")
            raise
        inputs = {"input": array}
        for name, operand in operands.items():
            if operand is not None:
                dtype_of_lists = "int64" if Role(name).holds_indices else dtype
                inputs[name] = arrays.as_array(operand, dtype_of_lists)
        return cls(signature, inputs, cast is not None)

    def new_outputs(self, allocate: Allocate = np.empty) -> Tensors:
        """Return room for each of the call's outputs."""
        return {name: allocate(*slot) for name, slot in self.plan.outputs.items()}

    def _check_operands(self, casts: bool) -> None:
        """Check the tensors beside the input. The input itself fits, as the plan was made for it."""
        operator = self.signature.operator
        for name in self.inputs:
            if name in self.plan.inputs:
                continue
            if name == Role.GRAD_OUTPUT:
                raise OperandError(f"{operator} takes no {name} when it pools")
            raise OperandError(f"{operator} takes no {name}")
        for name, slot in self.plan.inputs.items():
            if name not in self.inputs:
                raise OperandError(f"{operator} needs the tensor {name} beside input")
            if name == Role.INDICES:
                _check_indices(self.inputs[name], slot)
            elif name == Role.GRAD_OUTPUT:
                _check_gradient(self.inputs[name], slot, casts)


def _read_input(x: Any, operator: str, cast: str | None) -> tuple[Array, str]:
    """Return the input as an array, and the name of the dtype in which it is to be pooled."""
    array = x
    if type(x) is not np.ndarray or x.dtype.kind == "V":  # a void dtype may be bfloat16 as NumPy saves it
        array = arrays.as_array(x, cast or usual_dtype(operator))
    if cast is not None:
        elements.find_dtype(array.dtype.name, "the input's dtype")  # only numbers can be cast
    if cast:
        return array, cast
    if array is not x and arrays.is_torch(x):
        return array, _torch_dtype_name(x.dtype)  # the array's is float32 if NumPy lacks the tensor's
    return array, dtypes.name_of(array.dtype)


def _check_indices(indices: Array, slot: Slot) -> None:
    if indices.shape != slot.shape or not dtypes.is_integer(indices.dtype):
        raise _misfit(Role.INDICES, indices, "integers", slot.shape)


def _check_gradient(gradient: Array, slot: Slot, casts: bool) -> None:
    """Require the input's dtype in either byte order or, if the caller asked for a cast, any numbers."""
    if gradient.dtype == slot.dtype:
        dtype_fits = True
    elif casts:
        dtype_fits = gradient.dtype.name in dtypes.NUMBERS
    else:
        dtype_fits = gradient.dtype.name == slot.dtype.name
    if gradient.shape != slot.shape or not dtype_fits:
        raise _misfit(Role.GRAD_OUTPUT, gradient, slot.dtype.name, slot.shape)


def _misfit(role: Role, tensor: Array, wanted_dtype: str, wanted_shape: Shape) -> OperandError:
    actual = f"{tensor.dtype.name} {list(tensor.shape)}"
    return OperandError(f"{role} is {actual}, but must be {wanted_dtype} in the shape {list(wanted_shape)}")


def _warn(note: Note) -> None:
    """Warn at the first caller outside poolserve, as Python shows a warning only once for each line that it blames."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith("poolserve."):
            break
        level += 1
    warnings.warn(f"{note.message} [{note.rule}]", LayerWarning, stacklevel=level)


def as_result(outputs: Tensors, x: object) -> Any:
    """Return the outputs as a Python caller gets them: one tensor of the same kind as `x`, or a tuple of them."""
    if len(outputs) == 1:
        return arrays.like(x, outputs["output"])
    return tuple(arrays.like(x, array) for array in outputs.values())
