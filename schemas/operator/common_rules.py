"""Rules that several frameworks share."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from poolserve.kernels.dtypes import FLOATS, NUMBERS, NUMPY_FLOATS, holds_all
from poolserve.kernels.plan import Reduction, Shape
from poolserve.schemas.operator.declaration import Declaration
from poolserve.schemas.operator.geometry import Sliding, empty_window
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import span
from poolserve.schemas.operator.rules import Cause, Fault, Level, Violation, closest, gap, listed, rule, show

INTEGERS = tuple(name for name in NUMBERS if name not in FLOATS)
MAX_CELLS = 2**59  # so that a size in bytes fits in int64


@rule("Every parameter is one that the operator has.", cause=Cause.TYPE)
def known_parameters(op: Declaration, x: Input, name: Any) -> Fault:
    shown = show(name).strip("'\"")
    hint = f"the closest is {closest(shown, op.parameters())}" if op.parameters() else "it takes none"
    return Fault(shown, f"{op.name} has no parameter {show(name)}; {hint}")


@rule("A parameter without a default is given.", cause=Cause.TYPE)
def required_parameters(op: Declaration, x: Input, name: str) -> Fault:
    return Fault(name, f"{name} is missing, and has no default: give {listed(op.parameters()[name].kind.nouns())}")


def nearest_dtype(dtype: str, taken: tuple[str, ...]) -> str:
    """The smallest that loses nothing, else the widest float."""
    lossless = [name for name in taken if dtype in NUMBERS and holds_all(dtype, name)]
    if lossless:
        return min(lossless, key=lambda name: np.dtype(name).itemsize)
    floats = [name for name in taken if name in NUMPY_FLOATS]
    return "float32" if dtype not in NUMBERS and "float32" in floats else max(floats)


@rule("The input is {dtypes}.", cause=Cause.DTYPE)
def input_dtype(op: Declaration, x: Input) -> Fault | None:
    if x.dtype in op.dtypes or x.dtype in op.uncomputed_dtypes:
        return None
    return wrong_dtype(x, f"but {op.name} takes {listed(op.dtypes + op.uncomputed_dtypes)}", op.dtypes)


def wrong_dtype(x: Input, why: str, taken: tuple[str, ...]) -> Fault:
    cast = None if x.dtype.startswith("complex") else nearest_dtype(x.dtype, taken)
    hint = f"; it can be cast to {cast}" * (x.dtype in (*NUMBERS, "bool"))
    return Fault("input", f"the input is {show(x.dtype)}, {why}{hint}", cast)


@rule("poolserve does not compute every dtype that the framework takes.", level=Level.UNCOMPUTED)
def dtype_not_computed(op: Declaration, x: Input) -> Fault | None:
    if x.dtype not in op.uncomputed_dtypes:
        return None
    return wrong_dtype(x, f"which {op.name} takes, but poolserve does not compute", op.dtypes)


@gap("The usual CPU build lacks some dtypes that the operator's definition has.")
def dtype_missing_on_cpu(op: Declaration, x: Input) -> Fault | None:
    if x.dtype not in op.dtypes + op.uncomputed_dtypes or x.dtype in (built := op.cpu_dtypes(x)):
        return None
    return Fault("input", f"{op.framework.build} has no CPU kernel for this call in {x.dtype}, only in {listed(built)}")


@gap("The usual CPU build refuses a batch of 0.")
def empty_batch_refused(op: Declaration, x: Input) -> Fault | None:
    if x.shape[0] or op.takes_empty_batch(x):
        return None
    return Fault("input", f"{op.framework.build} refuses this call with a batch of 0 on the CPU")


def advised_cast(violations: Iterable[Violation]) -> str | None:
    """The dtype that would mend the input, for an interface to name its own option."""
    return next((violation.cast_to for violation in violations if violation.cast_to), None)


@rule("The input's rank is {ranks}.")
def input_rank(op: Declaration, x: Input) -> Fault | None:
    if len(x.shape) in op.ranks:
        return None
    message = f"the input {show(x.shape)} has rank {len(x.shape)}, but {op.name} takes rank {span(op.ranks)}"
    return Fault("input", message, spoils=True)


@rule("Each axis of the input has at least one cell; only a batch may be 0.")
def input_not_empty(op: Declaration, x: Input) -> Fault | None:
    batched = not op.rank or len(x.shape) == op.rank + 2
    if x.shape[0] >= (not batched) and min(x.shape[1:]) > 0:
        return None
    message = f"the input's shape is {show(x.shape)}, but each axis must be at least 1; only a batch may be 0"
    return Fault("input", message, spoils=min(x.shape) < 0 or 0 in x.shape[-op.rank or 2 :])


def _oversized(what: str, shape: Shape) -> Fault | None:
    if max(shape) <= MAX_CELLS and math.prod(filter(None, shape)) <= MAX_CELLS:
        return None
    return Fault(
        "input", f"the {what}'s shape is {show(shape)}, but poolserve addresses at most 2**59 cells", spoils=True
    )


@rule("The input has at most 2**59 cells.")
def input_fits_memory(op: Declaration, x: Input) -> Fault | None:
    return _oversized("input", x.shape)


@rule("The output has at most 2**59 cells.")
def output_fits_memory(op: Declaration, x: Input) -> Fault | None:
    return _oversized("output", x.output_shape) if min(x.output_shape) >= 0 else None


@rule("An input that looks channels-last is read as channels-first, or the reverse.", level=Level.NOTE)
def layout_looks_swapped(op: Declaration, x: Input) -> Fault | None:
    is_last = x.dims.stop < len(x.shape)
    if len(x.dims) < 2 or not (is_last or x.dims.start):
        return None
    # From the channels as they are read, to the pooled axis that would hold them in the other layout.
    channels, *between, far = x.shape[x.dims.start :][::-1] if is_last else x.shape[x.dims.start - 1 :]
    like_colours = far <= 4 and min(channels, *between) >= 8
    like_a_square = channels == between[-1] != far and channels.bit_count() > 1 and far.bit_count() == 1
    if not like_colours and not like_a_square:
        return None
    read, looks = ("last", "first") if is_last else ("first", "last")
    mend = "transpose it" + ", or give data_format" * op.has_channels_last
    found = (
        f"the input {show(x.shape)} looks channels-{looks}, but is read as channels-{read}, with {channels} channels"
    )
    return Fault("input", f"{found}; if that is wrong, {mend}")


INPUT_RULES = (input_dtype, input_rank, input_not_empty, input_fits_memory, layout_looks_swapped)


@rule("Each pooled axis has at least one output cell.")
def output_not_empty(op: Declaration, x: Input) -> Fault | None:
    empty = [index for index, axis in enumerate(x.axes) if axis.out < 1]
    if not empty:
        return None
    sums = ", ".join(f"{x.axis_name(i)} is {x.windows[i].formula(x.sizes[i])}" for i in empty)
    message = f"the output's {sums}, but must be at least 1"
    kernels = [
        (window.room(axis.size) - 1) // window.dilation + 1 if axis.out < 1 else window.kernel
        for window, axis in zip(x.windows, x.axes, strict=True)
        if isinstance(window, Sliding)
    ]
    if not kernels:
        return Fault(None, message)
    name, value = op.smaller_kernel(kernels)
    return Fault(name, f"{message}; {name} {value} would fit", value)


@rule("Frameworks give different values for a window that holds no input cell.", level=Level.NOTE)
def empty_window_value(op: Declaration, x: Input) -> Fault | None:
    for index, axis in enumerate(x.axes):
        if (window := empty_window(axis)) is not None:
            options = op.options(x)
            lowest = options.get("empty_maximum") or "-inf, or an integer type's minimum, with index -1"
            value = lowest if options.get("reduction", op.reductions[0]) is Reduction.MAX else 0
            where = f"window {window} along {x.axis_name(index)}"
            return Fault(None, f"{where} holds no input cell and gives {value}; frameworks differ here")
    return None
