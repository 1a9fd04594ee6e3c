"""A layer and its input files, for the commands that compute."""

from pathlib import Path
from typing import Any, NamedTuple

from poolserve.app.cli import arguments, files, reports
from poolserve.app.cli.formats import Expected
from poolserve.app.cli.terminal import Status, Stop
from poolserve.core.call import Call, OperandError
from poolserve.core.layers import resolve
from poolserve.core.roles import Role
from poolserve.core.text import fixed_shape
from poolserve.kernels.plan import Array, Plan
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.names import find_operator, usual_dtype
from poolserve.schemas.operator.common_rules import layout_looks_swapped
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review

Operands = dict[str, Array | None]


class Layer(NamedTuple):
    """A valid call, ready for a backend."""

    operator: str
    x: Array
    options: dict[str, Any]  # its parameters, the tensors beside `x`, `cast` and `strict`
    plan: Plan


def read_layer(
    operator: str,
    words: list[str] | None,
    file: Path,
    *,
    indices: Path | None,
    shape: str | None,
    dtype: str | None,
    cast: str | None,
    strict: bool,
) -> Layer:
    """Read and check the layer that a command's arguments describe. Notes on it go to stderr."""
    operator, params, notes_for = resolve(operator, arguments.read_params(operator, words))
    x, operands = _read_tensors(operator, file, indices, shape, dtype)
    reports.notes(notes_for(x.shape), err=True)
    cast = cast or None
    plan = _checked_plan(operator, params, x, cast, strict, operands)
    return Layer(operator, x, operands | params | {"cast": cast, "strict": strict}, plan)


def expected(usual: tuple[str, ...], shape: str | None, dtype: str | None) -> Expected:
    """Read the options that describe a file. `usual` are the dtypes to try if none is given."""
    sizes = None if shape is None else tuple(arguments.read_shape(shape, fixed_shape))
    return Expected(usual, sizes, dtype_name(dtype) if dtype else None)


def _read_tensors(
    operator: str, file: Path, indices: Path | None, shape: str | None, dtype: str | None
) -> tuple[Array, Operands]:
    """Read the input, and the tensors that the operator takes beside it."""
    tensors = files.read_tensors(file, expected((usual_dtype(operator),), shape, dtype))
    operands: Operands = {name: tensors.get(name) for name in find_operator(operator).operands}
    if indices:
        operands |= files.read_tensors(indices, expected(("int64", "int32"), shape, None), Role.INDICES)
    return tensors[Role.INPUT], operands


def _checked_plan(operator: str, params: Json, x: Array, cast: str | None, strict: bool, operands: Operands) -> Plan:
    """Return a call's plan, and warn if its input looks as if it had the other layout."""
    review = Review(find_operator(operator), params, x.shape, x.dtype, advice=True)
    reports.notes(review.notes_of(layout_looks_swapped), err=True)
    try:
        return Call.from_python(operator, params, x, cast, strict, **operands).plan
    except OperandError as error:
        raise Stop(f"{error} (--indices, or a second array of that name in an npz file)", Status.INVALID) from None
