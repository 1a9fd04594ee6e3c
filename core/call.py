"""A pooling call: named input tensors, a plan, and named outputs.

The service, the client and the in-process functions all build their calls here, so they accept and refuse the same.
Which tensors a call has is the plan's business alone (`Plan.inputs` and `Plan.outputs`).
"""

import functools
import inspect
import itertools
import pickle
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poolserve.core.layers import resolve
from poolserve.core.tensors import arrays, elements
from poolserve.kernels import dtypes
from poolserve.kernels.plan import Array, Plan, Shape
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.names import find_operator, usual_dtype
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.parameters import plain
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Note, RuleError

Tensors = dict[str, Array]
GRADIENT = "grad_output"
_torch_dtype_name = functools.cache(dtype_name)  # reading it takes a tenth of a small call


class OperandError(ValueError):
    """A tensor beside the input is missing, unwanted, or does not match."""


class LayerWarning(UserWarning):
    """Part of a layer's text was left out, or something was assumed about it, in a call whose result has no notes."""


class Signature(NamedTuple):
    """All of a call that does not depend on its data."""

    operator: str
    params: dict[str, Any]
    strict: bool
    plan: Plan
    pooled_axes: range


def signature_of(
    operator: str, params: Mapping[str, Any], shape: Shape, dtype: str, strict: bool, backward: bool = False
) -> Signature:
    """Raises `RuleError`. Recent answers are kept, under a key that tells 1 from 1.0 and True, as the rules do."""
    return _signature(operator, pickle.dumps(params), shape, dtype, strict, backward)


@functools.lru_cache(512)
def _signature(operator: str, pickled: bytes, shape: Shape, dtype: str, strict: bool, backward: bool) -> Signature:
    params = plain(pickle.loads(pickled))
    review = Review(find_operator(operator), params, shape, dtype, strict=strict)
    plan = review.plan()
    if backward and not dtypes.is_float(dtype):
        raise OperandError(f"the input is {dtype}, but only floats have a gradient; it can be cast to one")
    return Signature(operator, params, strict, replace(plan, backward=True) if backward else plan, review.x.dims)


class Call:
    """A signature with tensors that fit it. They may still have any strides, byte order and castable dtype."""

    def __init__(self, signature: Signature, inputs: Tensors, casts: bool = False) -> None:
        """`casts` says that the caller asked for the plan's dtype, which then holds for a gradient too."""
        self.signature, self.plan, self.inputs = signature, signature.plan, inputs
        if len(inputs) > 1 or len(self.plan.inputs) > 1:
            self._check_operands(casts)

    @classmethod
    def from_python(
        cls, layer: Any, params: Mapping[str, Any], x: Any, cast: Any, strict: bool, **operands: Any
    ) -> "Call":
        """From any form of a layer, and arrays, lists or torch tensors. An operand that is None was not given.

        With the keyword `grad_output`, it is a call for the gradient.
        """
        operator, params, notes_for = resolve(layer, params)
        cast = None if cast is None else dtype_name(cast)
        is_plain = type(x) is np.ndarray and x.dtype.kind != "V"
        inputs = {"input": x if is_plain else arrays.as_array(x, cast or usual_dtype(operator))}
        dtype = _torch_dtype_name(x.dtype) if arrays.is_torch(x) else dtypes.name_of(inputs["input"].dtype)
        if cast is not None:
            elements.find_dtype(inputs["input"].dtype.name, "the input's dtype")
        shape = inputs["input"].shape
        for note in notes_for(shape):
            _warn(note)
        try:
            signature = signature_of(operator, params, shape, cast or dtype, strict, GRADIENT in operands)
        except RuleError as error:
            if advised := advised_cast(error.violations):
                error.add_note(f"pass cast={advised!r}")
            raise
        for name, operand in operands.items():
            if operand is not None:
                inputs[name] = arrays.as_array(operand, cast or dtype if name == GRADIENT else "int64")
        return cls(signature, inputs, cast is not None)

    def _check_operands(self, casts: bool) -> None:
        operator, wanted = self.signature.operator, self.plan.inputs
        for name in self.inputs.keys() - wanted.keys():
            raise OperandError(f"{operator} takes no {name}" + " when it pools" * (name == GRADIENT))
        for name, (shape, dtype) in list(wanted.items())[1:]:
            given, takes_integers = self.inputs.get(name), name != GRADIENT
            if given is None:
                raise OperandError(f"{operator} needs the tensor {name} beside input")
            if takes_integers:
                fits = dtypes.is_integer(given.dtype)
            else:
                fits = given.dtype == dtype or given.dtype.name in (dtypes.NUMBERS if casts else [dtype.name])
            if given.shape != shape or not fits:
                kind, found = "integers" if takes_integers else dtype.name, f"{given.dtype.name} {list(given.shape)}"
                raise OperandError(f"{name} is {found}, but must be {kind} in the shape {list(shape)}")

    def new_outputs(self, allocate: Callable[[Shape, dtypes.DType], Array] = np.empty) -> Tensors:
        return {name: allocate(*slot) for name, slot in self.plan.outputs.items()}


def _warn(note: Note) -> None:
    """Blame the first caller outside poolserve, as Python shows a warning once for each line that it blames."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    own = list(itertools.takewhile(lambda module: module.startswith("poolserve."), modules))
    warnings.warn(f"{note.message} [{note.rule}]", LayerWarning, stacklevel=len(own) + 1)


def as_result(outputs: Tensors, x: object) -> Any:
    """What a Python caller gets: one tensor of the input's kind, or a tuple of them."""
    if len(outputs) == 1:
        return arrays.like(x, outputs["output"])
    return tuple(arrays.like(x, array) for array in outputs.values())
