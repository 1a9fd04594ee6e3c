"""Say why a translation is exact, where it is not, or why there is none."""

import math
from collections.abc import Iterator

from poolserve.kernels.dtypes import float_limits, holds_all
from poolserve.kernels.plan import Reduction
from poolserve.porting.translation.assembly import drops_signs
from poolserve.porting.translation.caveats import build_that_drops_nan
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.port import Port
from poolserve.schemas.messages.translation import Obstacle
from poolserve.schemas.operator.rules import listed
from poolserve.schemas.targets import Target

_NOUNS = {
    Reduction.MAX: "maximum",
    Reduction.AVG: "average",
    Reduction.LP: "p-norm",
    Reduction.UNPOOL: "unpooling",
}
_NOUNS_WITH_ARTICLE = {
    Reduction.MAX: "a maximum",
    Reduction.AVG: "an average",
    Reduction.LP: "a p-norm",
    Reduction.UNPOOL: "unpooling",
}


def differences(port: Port) -> Iterator[str]:
    """Yield a sentence for each way in which the port differs from its source on ordinary input, and by how much."""
    layer = port.layer
    if layer.plan.index_dtype and not port.spec.indexing:
        yield "The values differ by 0, but all indices are missing: the target cannot return them for this layer."
    if layer.plan.norm and drops_signs(layer, port.calls):
        yield (
            "Only the target takes absolute values. Where a window holds a negative value, the results differ by up to"
            " twice the target's, or the source's is NaN. Other windows differ by 0."
        )
    if layer.has_empty_window and layer.plan.reduction is Reduction.MAX:
        build = build_that_drops_nan(port)
        if build and layer.empty_maximum == -math.inf:
            lowest = float(float_limits(port.dtype).min)
            yield f"A window that holds no cell gives -inf, but {build} may give {lowest:.5g}. Others differ by 0."
        if port.spec.indexing:
            yield "A window that holds no cell has the index -1, but the target may give any. Others differ by 0."


def agreement(layer: SourceLayer) -> str:
    """Return why a port with no differences is exact."""
    if layer.plan.reduction in (Reduction.AVG, Reduction.LP):
        return "Each output cell comes from the same input cells with the same divisor, so only rounding can differ."
    return "Each output cell comes from the same input cells."


def remarks(port: Port) -> Iterator[str]:
    """Yield what a user should know even if the result is the same."""
    source_dtype = port.layer.dtype
    if not port.any_size:
        sizes = " x ".join("any" if axis.varies else str(axis.size) for axis in port.spec.pooled.values())
        yield f"It holds only where the pooled axes are {sizes}."
    if len(port.calls) > 1:
        yield f"No single call fits, so the work is a chain of {len(port.calls)}."
    if source_dtype != port.dtype and holds_all(source_dtype, port.dtype):
        yield f"The cast from {source_dtype} to {port.dtype} loses nothing."
    if port.layer.plan.through_float16:
        yield "The first cast is the source's own rounding to float16."


def obstacle_at_every_size(layer: SourceLayer, target: Target) -> Obstacle:
    """Return why a layer has no port, if fixing its sizes would not help."""
    if not _can_compute(target, layer.plan.reduction):
        return Obstacle.OTHER_REDUCTION
    if layer.plan.output_size == 0:
        return Obstacle.EMPTY_OUTPUT
    return Obstacle.NO_CALLS_FIT


def _can_compute(target: Target, reduction: Reduction) -> bool:
    if reduction is Reduction.LP:  # a norm can also be made from a sum or a maximum
        return target.reductions != (Reduction.UNPOOL,)
    return reduction in target.reductions


def describe_obstacle(obstacle: Obstacle, layer: SourceLayer, target: Target) -> str:
    """Return the reason of a translation that is impossible."""
    reduction = layer.plan.reduction
    match obstacle:
        case Obstacle.NEEDS_FIXED_SIZE:
            return f"No steps in {target.name} hold for every size: they depend on it. Give the sizes of the input."
        case Obstacle.OTHER_REDUCTION:
            offered = listed(_NOUNS_WITH_ARTICLE[other] for other in target.reductions)
            return f"The source computes {_NOUNS_WITH_ARTICLE[reduction]}, but {target.name} computes {offered}."
        case Obstacle.EMPTY_OUTPUT:
            shape = list(layer.plan.output_shape)
            return f"The output {shape} is empty, which the usual build of {target.name} refuses."
        case Obstacle.NO_CALLS_FIT:
            reason = f"No calls of {target.name} compute this {_NOUNS[reduction]}."
            if not target.is_framework:
                reason += " Name its framework as the target, to allow any of its operators."
            return reason
