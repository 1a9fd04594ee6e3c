"""A layer's input files, for the commands that compute."""

from pathlib import Path
from typing import Any

from poolserve.app.cli import arguments, files, reports
from poolserve.app.cli.formats import Expected
from poolserve.app.cli.terminal import Status, Stop
from poolserve.core.call import Call, OperandError
from poolserve.core.text import fixed_shape
from poolserve.kernels.plan import Array, Plan
from poolserve.schemas.dtype_names import dtype_name
from poolserve.schemas.names import find_operator, usual_dtype
from poolserve.schemas.operator.common_rules import layout_looks_swapped
from poolserve.schemas.operator.review import Review


def expected(usual: tuple[str, ...], shape: str | None, dtype: str | None) -> Expected:
    sizes = None if shape is None else tuple(arguments.read_shape(shape, fixed_shape))
    return Expected(usual, sizes, dtype_name(dtype) if dtype else None)


def read(
    operator: str, file: Path, indices: Path | None, shape: str | None, dtype: str | None
) -> tuple[Array, dict[str, Any]]:
    """The input, and the tensors beside it."""
    tensors = files.read_tensors(file, expected((usual_dtype(operator),), shape, dtype))
    operands = {name: tensors.get(name) for name in find_operator(operator).operands}
    if indices:
        operands |= files.read_tensors(indices, expected(("int64", "int32"), shape, None), "indices")
    return tensors["input"], operands


def checked_plan(operator: str, params: Any, x: Array, cast: str | None, strict: bool, operands: Any) -> Plan:
    """It also says if the input looks as if it had the other layout."""
    notes = Review(find_operator(operator), params, x.shape, x.dtype, advice=True).notes
    reports.notes([note for note in notes if layout_looks_swapped.name in note.rule], err=True)
    try:
        return Call.from_python(operator, params, x, cast, strict, **operands).plan
    except OperandError as error:
        raise Stop(f"{error} (--indices, or a second array of that name in an npz file)", Status.INVALID) from None
