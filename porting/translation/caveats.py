"""Find the kinds of input, and of use, in which even an exact port differs from its source.

Each kind has one function, which returns its message or None. A new kind is a member of `CaveatKind`, such a function,
and a row of `_CHECKS`.
"""

from collections.abc import Callable

import numpy as np

from poolserve.kernels.dtypes import float_limits, holds_all, is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.steps import outgrows_float16, pads_with_constant, starts_with_padding
from poolserve.porting.translation.port import Port
from poolserve.schemas.messages.caveats import Caveat, CaveatKind
from poolserve.schemas.messages.steps import IndexStep, LocateStep, Number, ReduceStep
from poolserve.schemas.operator.declaration import Ties


def caveats_of(port: Port) -> list[Caveat]:
    """Return the caveats that follow from a port's steps. Its code may add more."""
    caveats = []
    for kind, check in _CHECKS.items():
        if message := check(port):
            caveats.append(Caveat(id=kind, message=message))
    return caveats


def build_that_drops_nan(port: Port) -> str | None:
    """Return the name of the target's build if, in this port, it may not pass NaN and -inf on."""
    reduces_to_maximum = any(isinstance(step, ReduceStep) and step.reduce == "max" for step in port.steps)
    if reduces_to_maximum and port.target.writer.reduce_drops_nan:
        return port.target.framework.build
    for call in port.calls:
        if not call.operator.keeps_non_finite(call.x):
            return call.operator.framework.build
    return None


def _is_maximum_of_floats(port: Port) -> bool:
    return port.spec.reduction is Reduction.MAX and is_float(port.layer.dtype)


def _pad_values(port: Port) -> list[Number | str]:
    """Return the constants with which the port pads."""
    return [step.value for step in port.steps if pads_with_constant(step)]


def _nan(port: Port) -> str | None:
    if not is_float(port.layer.dtype):
        return None
    if build := build_that_drops_nan(port):
        return f"A window that holds NaN gives NaN, but {build} may drop it."
    if any(isinstance(step, LocateStep) for step in port.steps):
        return "A window that holds NaN gives the index of its first cell."
    return None


def _negative_infinity(port: Port) -> str | None:
    if not _is_maximum_of_floats(port):
        return None
    finite_pads = [value for value in _pad_values(port) if value != "-Infinity"]
    if build := build_that_drops_nan(port):
        effect = f"{build} may give the lowest finite value"
        if port.spec.indexing:
            effect += ", and any index"
    elif port.spec.indexing and any(map(starts_with_padding, port.steps)):
        effect = "the index may be that of the padding"
    elif finite_pads:
        effect = f"the result at an edge is {finite_pads[0]}"
    else:
        return None
    return f"For a window of only -inf, {effect}."


def _ties(port: Port) -> str | None:
    if not _is_maximum_of_floats(port) or not port.target.has_gradient:
        return None
    source_ties = port.layer.review.operator.ties(port.layer.x)
    port_ties = _ties_of(port)
    if port_ties is source_ties:
        return None
    return f"The source's gradient goes {source_ties.value}, but the port's {port_ties.value}."


def _ties_of(port: Port) -> Ties:
    if not port.calls:
        return Ties.SHARED  # as in every framework's maximum over whole axes
    for call in port.calls:
        ties = call.operator.ties(call.x)
        if ties is not Ties.FIRST:
            return ties
    return Ties.FIRST


def _int8(port: Port) -> str | None:
    pad_values = _pad_values(port)
    if not _is_maximum_of_floats(port) or not pad_values:
        return None
    why = "each copy would get the whole gradient"
    if port.spec.can_have_empty_window:
        why = "a window may hold no cell"
    return (
        f"Converted to int8, its pad of {pad_values[0]} takes up the whole range and ruins every output."
        f" The input's own cells cannot stand in, as {why}."
    )


def _overflow(port: Port) -> str | None:
    if port.dtype != "float16" or not any(map(outgrows_float16, port.steps)):
        return None
    return (
        "The target has only float16, which turns a power, sum or factor over 65504 into inf,"
        " and loses the digits of one under 6.1e-05."
    )


def _cast(port: Port) -> str | None:
    source_dtype = port.layer.dtype
    if holds_all(source_dtype, port.dtype):
        return None
    limits = float_limits(port.dtype)
    largest = float(limits.max)
    rounded = "each value"
    if not is_float(source_dtype):
        rounded = f"integers beyond +-{2 ** (limits.nmant + 1)}"
    message = f"The cast to {port.dtype} rounds {rounded} by up to {float(limits.eps) / 2:.1e} of their size"
    if port.spec.indexing:
        message += ", and cells that it makes equal can move an index"
    if is_float(source_dtype) or np.iinfo(source_dtype).max > largest:
        message += f"; values beyond +-{largest:.5g} do not fit"
    return f"{message}."


def _memory(port: Port) -> str | None:
    if not port.takes_much_memory:
        return None
    return f"It puts overlapping windows side by side, which takes about {port.growth:.0f} times the input's memory."


def _width(port: Port) -> str | None:
    limits = [call.operator.widest for call in port.calls if call.operator.widest]
    width = port.spec.pooled[max(port.spec.pooled)]
    if not limits or not width.varies:
        return None
    return f"Each call's input may be at most {limits[0]} wide."


def _foreign_index(port: Port) -> str | None:
    for step in port.steps:
        if isinstance(step, IndexStep) and step.unpooled and step.given.over == "tensor":
            return "An index that points into another plane is taken within its own. Max pooling gives no such index."
    return None


_CHECKS: dict[CaveatKind, Callable[[Port], str | None]] = {
    CaveatKind.NAN: _nan,
    CaveatKind.NEGATIVE_INFINITY: _negative_infinity,
    CaveatKind.TIES: _ties,
    CaveatKind.INT8: _int8,
    CaveatKind.OVERFLOW: _overflow,
    CaveatKind.CAST: _cast,
    CaveatKind.MEMORY: _memory,
    CaveatKind.WIDTH: _width,
    CaveatKind.FOREIGN_INDEX: _foreign_index,
}
