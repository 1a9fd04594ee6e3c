"""The strategies for pooling that no single call does, from a pad before a call to one that nearly always works."""

import math
from dataclasses import replace

from poolserve.core.layers.canonical import IDENTITY
from poolserve.kernels.dtypes import float_limits, is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.steps import is_idle, simplify_steps
from poolserve.porting.translation.lowering import rewrites
from poolserve.porting.translation.lowering.calls import single_call
from poolserve.porting.translation.lowering.rewrites import Rewrite
from poolserve.porting.translation.lowering.toolkit import Lowering, Strategy, Toolkit
from poolserve.porting.translation.spec import WHOLE, PooledAxis, PoolingSpec
from poolserve.schemas.messages.steps import LocateStep, ReduceStep, SliceStep

_REDUCIBLE_DTYPES = ("float16", "float32", "float64")  # ONNX Runtime cannot reduce bfloat16


def reduce_whole_axes(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Reduce whole axes of any size, which needs no pooling operator.

    An adaptive average of [N, C, H, W] to (None, 1) is the mean over axis 3.
    """
    active = spec.active
    if not active or not all(axis.varies and axis.canonical == WHOLE for axis in active.values()):
        return None
    if spec.indexing or spec.reduction is Reduction.LP or toolkit.dtype not in _REDUCIBLE_DTYPES:
        return None
    if spec.reduction is Reduction.MAX:
        step = ReduceStep(reduce="max", axes=list(active))
    elif spec.has_constant_weight:
        step = ReduceStep(reduce="sum", axes=list(active))
    else:
        step = ReduceStep(reduce="mean", axes=list(active))
    return Lowering((step,))


def pad_and_call(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Pad, and then pool with one call. If the weights vary, only the padding that they count is added.

    Torch has no pad of (0, 1), so a kernel of 2 with that pad becomes the pad, and then a kernel of 2 with none.
    """
    if not spec.has_constant_weight:
        counted = rewrites.pad_counted_cells(spec)
        if is_idle(counted.pad):
            return None
        return _after(counted, single_call(toolkit, counted.rest))
    padded = rewrites.pad_all_cells(spec)
    if not padded:
        return None
    if all(axis.canonical == padded.rest.pooled[dim].canonical for dim, axis in spec.pooled.items()):
        return None  # there was no padding, so this is `single_call`
    return _after(padded, single_call(toolkit, padded.rest, padded.factor))


def chain_of_calls(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Pool several times over, for a target whose kernels and strides are limited.

    A maximum of 13 under a limit of 7 becomes 7, then 7.
    """
    limits = [operator.largest_window for operator in toolkit.operators if operator.largest_window]
    if not limits or spec.indexing:
        return None
    padded = rewrites.pad_all_cells(spec)
    if not padded:
        return None
    stages = rewrites.split_into_stages(padded.rest, limits[0])
    if not stages:
        return None
    chain = Lowering()
    for stage in stages.specs:
        if not stage.active:
            continue
        call = single_call(toolkit, stage)
        if not call:
            return None
        chain = chain.then(call)
    keep_outputs = Lowering((SliceStep(slice=stages.skips),))
    return _after(padded, chain.then(keep_outputs))


def gather_and_call(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Put each window's cells side by side, and pool them with a stride that equals the kernel.

    For a kernel of 2 with dilation 2, the cells `a b c d` become `a c b d`, for a kernel of 2 with stride 2.
    """
    gathered = rewrites.gather_windows(spec)
    if not gathered or not gathered.takes:  # with nothing to gather, this is `pad_and_call`
        return None
    lowering = single_call(toolkit, gathered.rest, gathered.factor) or chain_of_calls(toolkit, gathered.rest)
    return _after(gathered, lowering)


def split_into_passes(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Pool two axes at a time, or else one, starting with the last.

    With 2-D operators, a kernel of 2x3x4 becomes 1x3x4, then 2x1x1.
    """
    if spec.indexing:
        return None
    dims = sorted(spec.active, reverse=True)
    for axes_per_pass in (2, 1):
        if axes_per_pass >= len(dims):
            continue
        passes = [dims[start : start + axes_per_pass] for start in range(0, len(dims), axes_per_pass)]
        if lowering := _lower_passes(toolkit, spec, passes):
            return lowering
    return None


def _lower_passes(toolkit: Toolkit, spec: PoolingSpec, passes: list[list[int]]) -> Lowering | None:
    lowering = Lowering()
    idle_axes = {dim: PooledAxis(IDENTITY, axis.sizes) for dim, axis in spec.pooled.items()}
    for dims in passes:
        this_pass = spec.with_axes(idle_axes | {dim: spec.pooled[dim] for dim in dims})
        part = _first_that_works(toolkit, this_pass, single_call, pad_and_call, chain_of_calls, gather_and_call)
        if not part:
            return None
        lowering = lowering.then(part)
        for dim in dims:
            idle_axes[dim] = spec.pooled[dim].after_pooling()
    return lowering


def locate_maxima(toolkit: Toolkit, spec: PoolingSpec) -> Lowering | None:
    """Get indices from a target that returns none, by pooling a second time.

    Each cell that is its window's maximum gets a score, the higher the earlier it comes. The window `5 9 2 9` has the
    scores `0 3 0 1`, whose maximum of 3 names its second cell.
    """
    gathered = rewrites.gather_windows(spec)
    if not gathered or not is_float(toolkit.dtype):
        return None
    tiles = replace(gathered.rest, indexing=None)
    lengths = {dim: axis.size // axis.lowered.out for dim, axis in tiles.pooled.items()}
    if math.prod(lengths.values()) > 2 ** float_limits(toolkit.dtype).nmant:
        return None  # the dtype could not tell all scores apart
    maxima = _first_that_works(toolkit, tiles, single_call, chain_of_calls, split_into_passes)
    if not maxima:
        return None
    steps = simplify_steps(maxima.steps)
    steps.append(LocateStep(locate=len(steps), lengths=lengths))
    return _after(gathered, maxima._replace(steps=tuple(steps)))


def _first_that_works(toolkit: Toolkit, spec: PoolingSpec, *strategies: Strategy) -> Lowering | None:
    for strategy in strategies:
        if lowering := strategy(toolkit, spec):
            return lowering
    return None


def _after(rewrite: Rewrite, rest: Lowering | None) -> Lowering | None:
    """Return a rewrite's steps and then those for the pooling that it left, or None if there are none for that."""
    if not rest:
        return None
    steps = simplify_steps([rewrite.pad, *rewrite.takes])
    return Lowering(tuple(steps), rewrite.factor).then(rest)
