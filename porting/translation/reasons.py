"""Say why a translation is exact, where it is not, or why there is none."""

from collections.abc import Iterator

import numpy as np

from poolserve.kernels.dtypes import float_limits, holds_all, is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.translation.layer import Layer
from poolserve.porting.translation.search import GREAT_GROWTH, Port, drops_signs, outgrows_float16, starts_with_padding
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import EDGE, IndexStep, LocateStep, PadStep
from poolserve.schemas.messages.translation import Obstacle
from poolserve.schemas.operator.declaration import Ties
from poolserve.schemas.operator.rules import listed
from poolserve.schemas.targets import Target

NOUNS = {
    Reduction.MAX: "a maximum",
    Reduction.AVG: "an average",
    Reduction.LP: "a p-norm",
    Reduction.UNPOOL: "unpooling",
}
SUMS = (Reduction.AVG, Reduction.LP)
REDUCE_DROPS_NAN = ("onnx", "ascend.onnx", "mindspore")
WITH_GRADIENT = ("torch", "mindspore", "tf", "keras")


def _loses_non_finite(port: Port) -> str | None:
    """The build that does."""
    if not port.calls and port.work.reduction is Reduction.MAX and port.target.name in REDUCE_DROPS_NAN:
        return port.target.framework.build
    builds = (call.operator.framework.build for call in port.calls if not call.operator.keeps_non_finite(call.x))
    return next(builds, None)


def differences(layer: Layer, port: Port) -> Iterator[str]:
    """Each way in which the result differs from the source's on ordinary input, and by how much."""
    if layer.plan.index_dtype and not port.work.indexing:
        yield "The values differ by 0, but all indices are missing: the target cannot return them for this layer."
    if layer.plan.norm and drops_signs(layer, port.calls):
        yield (
            "Only the target takes absolute values. Where a window holds a negative value, the results differ by up to"
            " twice the target's, or the source's is NaN. Other windows differ by 0."
        )
    if layer.has_empty_window and layer.plan.reduction is Reduction.MAX:
        if layer.lowest == -np.inf and (build := _loses_non_finite(port)):
            lowest = f"{float(float_limits(port.dtype).min):.5g}"
            yield f"A window that holds no cell gives -inf, but {build} may give {lowest}. Others differ by 0."
        if port.work.indexing:
            yield "A window that holds no cell has the index -1, but the target may give any. Others differ by 0."


def agreement(layer: Layer) -> str:
    summed = " with the same divisor, so only rounding can differ"
    return f"Each output cell comes from the same input cells{summed * (layer.plan.reduction in SUMS)}."


def remarks(layer: Layer, port: Port) -> Iterator[str]:
    """What a user should know even when the result is the same."""
    own = layer.plan.dtype.name
    if not port.any_size:
        sizes = [line.axis.size if not line.varies else "any" for line in port.work.lines.values()]
        yield f"It holds only where the pooled axes are {' x '.join(map(str, sizes))}."
    if len(port.calls) > 1:
        yield f"No single call fits, so the work is a chain of {len(port.calls)}."
    if own != port.dtype and holds_all(own, port.dtype):
        yield f"The cast from {own} to {port.dtype} loses nothing."
    if layer.plan.through_float16:
        yield "The first cast is the source's own rounding to float16."


def caveats(layer: Layer, port: Port) -> Iterator[Caveat]:
    own = layer.plan.dtype.name
    if is_float(own):
        if build := _loses_non_finite(port):
            yield Caveat(id="nan", message=f"A window that holds NaN gives NaN, but {build} may drop it.")
        elif any(isinstance(step, LocateStep) for step in port.steps):
            yield Caveat(id="nan", message="A window that holds NaN gives the index of its first cell.")
        if effect := _negative_infinity(port, build):
            yield Caveat(id="negative-infinity", message=f"For a window of only -inf, {effect}.")
        yield from _ties(layer, port)
        yield from _int8(port)
    if port.dtype == "float16" and any(map(outgrows_float16, port.steps)):
        message = "The target has only float16, which turns a power, sum or factor over 65504 into inf"
        yield Caveat(id="overflow", message=f"{message}, and loses the digits of one under 6.1e-05.")
    if not holds_all(own, port.dtype):
        yield Caveat(id="cast", message=f"The cast to {port.dtype} {_cast_loss(own, port)}.")
    if port.growth >= GREAT_GROWTH:
        message = (
            f"It puts overlapping windows side by side, which takes about {port.growth:.0f} times the input's memory."
        )
        yield Caveat(id="memory", message=message)
    widest = next(filter(None, (call.operator.widest for call in port.calls)), None)
    if widest and list(port.work.lines.values())[-1].varies:
        yield Caveat(id="width", message=f"Each call's input may be at most {widest} wide.")
    if any(isinstance(step, IndexStep) and step.unpooled and step.given.over == "tensor" for step in port.steps):
        message = "An index that points into another plane is taken within its own. Max pooling gives no such index."
        yield Caveat(id="foreign-index", message=message)


def _ties(layer: Layer, port: Port) -> Iterator[Caveat]:
    if port.work.reduction is not Reduction.MAX or port.target.framework.prefix not in WITH_GRADIENT:
        return
    source = layer.review.operator.ties(layer.x)
    # A port without calls takes the maximum of whole axes.
    found = [call.operator.ties(call.x) for call in port.calls] or [Ties.SHARED]
    target = next((each for each in found if each is not Ties.FIRST), Ties.FIRST)
    if target is not source:
        yield Caveat(id="ties", message=f"The source's gradient goes {source.value}, but the port's {target.value}.")


def _int8(port: Port) -> Iterator[Caveat]:
    pads = [step for step in port.steps if isinstance(step, PadStep) and step.value != EDGE]
    if port.work.reduction is not Reduction.MAX or not pads:
        return
    if any(line.may_have_empty_window for line in port.work.lines.values()):
        why = "a window may hold no cell"
    else:
        why = "each copy would get the whole gradient"
    effect = f"Converted to int8, its pad of {pads[0].value} takes up the whole range and ruins every output."
    yield Caveat(id="int8", message=f"{effect} The input's own cells cannot stand in, as {why}.")


def _negative_infinity(port: Port, build: str | None) -> str | None:
    if port.work.reduction is not Reduction.MAX:
        return None
    if build:
        return f"{build} may give the lowest finite value{', and any index' * bool(port.work.indexing)}"
    if port.work.indexing and any(map(starts_with_padding, port.steps)):
        return "the index may be that of the padding"
    fills = [step.value for step in port.steps if isinstance(step, PadStep) and step.value not in ("-Infinity", EDGE)]
    return f"the result at an edge is {fills[0]}" if fills else None


def _cast_loss(own: str, port: Port) -> str:
    limits = float_limits(port.dtype)
    ties = ", and cells that it makes equal can move an index" * bool(port.work.indexing)
    rounded = "each value" if is_float(own) else f"integers beyond +-{2 ** (limits.nmant + 1)}"
    overflows = is_float(own) or np.iinfo(own).max > float(limits.max)
    fit = f"; values beyond +-{float(limits.max):.5g} do not fit" * overflows
    return f"rounds {rounded} by up to {float(limits.eps) / 2:.1e} of their size{ties}{fit}"


def obstacle(layer: Layer, target: Target, holds_at_one_size: bool) -> tuple[Obstacle, str]:
    """Why there is no translation."""
    reduction = layer.plan.reduction
    able = list(dict.fromkeys(each for operator in target.operators for each in operator.reductions))
    if holds_at_one_size:
        return (
            Obstacle.NEEDS_FIXED_SIZE,
            f"No steps in {target.name} hold for every size: they depend on it. Give the sizes of the input.",
        )
    if reduction not in able and (reduction is not Reduction.LP or able == [Reduction.UNPOOL]):
        return (
            Obstacle.OTHER_REDUCTION,
            f"The source computes {NOUNS[reduction]}, but {target.name} computes {listed(map(NOUNS.get, able))}.",
        )
    if layer.plan.output_size == 0:
        return (
            Obstacle.EMPTY_OUTPUT,
            f"The output {list(layer.plan.output_shape)} is empty, which the usual build of {target.name} refuses.",
        )
    hint = "" if target.is_framework else " Name its framework as the target, to allow any of its operators."
    return Obstacle.NO_CALLS_FIT, f"No calls of {target.name} compute this {NOUNS[reduction].split()[-1]}.{hint}"
