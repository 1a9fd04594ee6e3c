"""Rules that several frameworks share. In every check, `op` holds the call's parameters and `x` is its input."""

import math
from collections.abc import Iterable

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


# These two always give a fault: `Review` runs them only on a name that it has found to be unknown or missing.
@rule("Every parameter is one that the operator has.", cause=Cause.TYPE)
def known_parameters(op: Declaration, x: Input, name: str) -> Fault:
    shown = show(name).strip("'\"")
    hint = "it takes none"
    if op.parameters():
        hint = f"the closest is {closest(shown, op.parameters())}"
    return Fault(shown, f"{op.name} has no parameter {show(name)}; {hint}")


@rule("A parameter without a default is given.", cause=Cause.TYPE)
def required_parameters(op: Declaration, x: Input, name: str) -> Fault:
    return Fault(name, f"{name} is missing, and has no default: give {listed(op.parameters()[name].kind.nouns())}")


def nearest_dtype(dtype: str, taken: tuple[str, ...]) -> str:
    """Return the smallest of the dtypes `taken` that holds every value of `dtype`, or else the widest float."""
    lossless = [name for name in taken if dtype in NUMBERS and holds_all(dtype, name)]
    if lossless:
        return min(lossless, key=_bytes_of)
    floats = [name for name in taken if name in NUMPY_FLOATS]
    if dtype not in NUMBERS and "float32" in floats:
        return "float32"
    return max(floats, key=_bytes_of)


def _bytes_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@rule("The input is {dtypes}.", cause=Cause.DTYPE)
def input_dtype(op: Declaration, x: Input) -> Fault | None:
    if x.dtype in op.dtypes or x.dtype in op.uncomputed_dtypes:
        return None
    return wrong_dtype(x, f"but {op.name} takes {listed(op.dtypes + op.uncomputed_dtypes)}", op.dtypes)


def wrong_dtype(x: Input, why: str, taken: tuple[str, ...]) -> Fault:
    """Return the fault of an input's dtype, and suggest the nearest of the dtypes `taken`."""
    message = f"the input is {show(x.dtype)}, {why}"
    if x.dtype.startswith("complex"):
        return Fault("input", message)
    cast = nearest_dtype(x.dtype, taken)
    if x.dtype in NUMBERS or x.dtype == "bool":
        message += f"; it can be cast to {cast}"
    return Fault("input", message, cast)


@rule("poolserve does not compute every dtype that the framework takes.", level=Level.UNCOMPUTED)
def dtype_not_computed(op: Declaration, x: Input) -> Fault | None:
    if x.dtype not in op.uncomputed_dtypes:
        return None
    return wrong_dtype(x, f"which {op.name} takes, but poolserve does not compute", op.dtypes)


@gap("The usual CPU build lacks some dtypes that the operator's definition has.")
def dtype_missing_on_cpu(op: Declaration, x: Input) -> Fault | None:
    if x.dtype not in op.dtypes + op.uncomputed_dtypes:
        return None  # `input_dtype` reports that
    built = op.cpu_dtypes(x)
    if x.dtype in built:
        return None
    return Fault("input", f"{op.framework.build} has no CPU kernel for this call in {x.dtype}, only in {listed(built)}")


@gap("The usual CPU build refuses a batch of 0.")
def empty_batch_refused(op: Declaration, x: Input) -> Fault | None:
    if x.shape[0] or op.takes_empty_batch(x):
        return None
    return Fault("input", f"{op.framework.build} refuses this call with a batch of 0 on the CPU")


def advised_cast(violations: Iterable[Violation]) -> str | None:
    """Return the dtype that would mend the input, so that an interface can name its own option for a cast."""
    return next((violation.cast_to for violation in violations if violation.cast_to), None)


@rule("The input's rank is {ranks}.")
def input_rank(op: Declaration, x: Input) -> Fault | None:
    if len(x.shape) in op.ranks:
        return None
    message = f"the input {show(x.shape)} has rank {len(x.shape)}, but {op.name} takes rank {span(op.ranks)}"
    return Fault("input", message, spoils=True)


@rule("Each axis of the input has at least one cell; only a batch may be 0.")
def input_not_empty(op: Declaration, x: Input) -> Fault | None:
    shape = x.shape
    has_batch = not op.rank or len(shape) == op.rank + 2
    least_first = 0 if has_batch else 1
    if shape[0] >= least_first and min(shape[1:]) > 0:
        return None
    # With no channels, the windows can still be checked.
    spatial = shape[-op.rank :] if op.rank else shape[2:]
    message = f"the input's shape is {show(shape)}, but each axis must be at least 1; only a batch may be 0"
    return Fault("input", message, spoils=min(shape) < 0 or 0 in spatial)


def _oversized(tensor: str, shape: Shape) -> Fault | None:
    nonzero_sizes = filter(None, shape)  # NumPy refuses a huge shape even if it has no cells
    if max(shape) <= MAX_CELLS and math.prod(nonzero_sizes) <= MAX_CELLS:
        return None
    message = f"the {tensor}'s shape is {show(shape)}, but poolserve addresses at most 2**59 cells"
    return Fault("input", message, spoils=True)


@rule("The input has at most 2**59 cells.")
def input_fits_memory(op: Declaration, x: Input) -> Fault | None:
    return _oversized("input", x.shape)


@rule("The output has at most 2**59 cells.")
def output_fits_memory(op: Declaration, x: Input) -> Fault | None:
    if min(x.output_shape) < 0:
        return None  # `output_not_empty` reports that
    return _oversized("output", x.output_shape)


@rule("An input that looks channels-last is read as channels-first, or the reverse.", level=Level.NOTE)
def layout_looks_swapped(op: Declaration, x: Input) -> Fault | None:
    if x.channels_last:
        read_as = "last"
        looks = "first"
        sizes = x.shape[x.dims.start :][::-1]
    elif x.dims.start > 0:
        read_as = "first"
        looks = "last"
        sizes = x.shape[x.dims.start - 1 :]
    else:
        return None  # there is no axis for channels
    if len(x.dims) < 2 or not _channels_seem_last(sizes):
        return None
    remedy = "transpose it"
    if op.has_channels_last:
        remedy += ", or give data_format"
    reading = f"is read as channels-{read_as}, with {sizes[0]} channels"
    message = f"the input {show(x.shape)} looks channels-{looks}, but {reading}; if that is wrong, {remedy}"
    return Fault("input", message)


def _channels_seem_last(sizes: Shape) -> bool:
    """Return whether sizes that are read with the channels first look more as if the last one were the channels.

    (32, 48, 3) looks like an image's colours, and (56, 56, 64) like a square with a power of two of channels.
    """
    first, *middle, last = sizes
    like_colours = last <= 4 and min(first, *middle) >= 8
    like_a_square = first == middle[-1] and first.bit_count() > 1 and last.bit_count() == 1
    return like_colours or like_a_square


INPUT_RULES = (input_dtype, input_rank, input_not_empty, input_fits_memory, layout_looks_swapped)


@rule("Each pooled axis has at least one output cell.")
def output_not_empty(op: Declaration, x: Input) -> Fault | None:
    empty = [index for index, axis in enumerate(x.axes) if axis.out < 1]
    if not empty:
        return None
    sums = ", ".join(f"{x.axis_name(index)} is {x.windows[index].formula(x.sizes[index])}" for index in empty)
    message = f"the output's {sums}, but must be at least 1"
    kernels = [
        _kernel_that_fits(window, size)
        for window, size in zip(x.windows, x.sizes, strict=True)
        if isinstance(window, Sliding)
    ]
    if not kernels:
        return Fault(None, message)
    name, value = op.smaller_kernel(kernels)
    return Fault(name, f"{message}; {name} {value} would fit", value)


def _kernel_that_fits(window: Sliding, size: int) -> int:
    """Return the kernel if it leaves a window, or else the largest that does. With dilation 2 on 8 cells, that is 4."""
    if window.lower(size).out >= 1:
        return window.kernel
    return (window.room(size) - 1) // window.dilation + 1


@rule("Frameworks give different values for a window that holds no input cell.", level=Level.NOTE)
def empty_window_value(op: Declaration, x: Input) -> Fault | None:
    for index, axis in enumerate(x.axes):
        window = empty_window(axis)
        if window is None:
            continue
        maximum = op.options(x).get("empty_maximum", "-inf, or an integer type's minimum, with index -1")
        value = maximum if op.reduction is Reduction.MAX else 0
        where = f"window {window} along {x.axis_name(index)}"
        return Fault(None, f"{where} holds no input cell and gives {value}; frameworks differ here")
    return None
