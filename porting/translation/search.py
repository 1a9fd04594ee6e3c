"""Choose a port: make attempts in the order in which a porter would want their results, and take the first that works.

From the weightiest preference to the lightest, a port:

1. returns the indices, if the source does;
2. needs no cast that loses something;
3. comes early in `_attempts`, which goes from one plain call to the longest construction;
4. keeps the source's dtype.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from poolserve.kernels.dtypes import FLOATS, holds_all, is_float
from poolserve.kernels.plan import Reduction
from poolserve.porting.steps import reads_sizes
from poolserve.porting.translation.assembly import Attempt, assemble_port
from poolserve.porting.translation.exporting import export_obstacles
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.lowering.calls import single_call
from poolserve.porting.translation.lowering.strategies import (
    chain_of_calls,
    gather_and_call,
    locate_maxima,
    pad_and_call,
    reduce_whole_axes,
    split_into_passes,
)
from poolserve.porting.translation.lowering.toolkit import Operators
from poolserve.porting.translation.lowering.unpooling import unpooling_call
from poolserve.porting.translation.port import Port
from poolserve.porting.translation.spec import PoolingSpec
from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.targets import Quirk, Target

_SUBSTITUTE_DTYPES = ("float32", "float64", "float16")  # the most usual first
_SHORT_STRATEGIES = (single_call, reduce_whole_axes, pad_and_call)


def best_port(layer: SourceLayer, target: Target) -> Port | None:
    """Return the port that a porter would want most. Among equal ones, that is one which the framework can export."""
    port = _first_port(layer, target)
    if port and target.is_framework and export_obstacles(port):
        return _exportable_equal(port) or port
    return port


def _first_port(layer: SourceLayer, target: Target) -> Port | None:
    specs = _specs(layer)
    port = _first_port_for(specs, layer, target)
    if port or not layer.plan.index_dtype:
        return port
    without_indices = [replace(spec, indexing=None) for spec in specs]
    return _first_port_for(without_indices, layer, target)


def _first_port_for(specs: list[PoolingSpec], layer: SourceLayer, target: Target) -> Port | None:
    for dtypes in _dtype_tiers(layer.dtype, target):
        for attempt in _attempts(specs, target):
            for dtype in dtypes:
                port = assemble_port(layer, target, attempt, dtype)
                if port and not _needlessly_reads_sizes(port):
                    return port
    return None


def _exportable_equal(port: Port) -> Port | None:
    """Return a port that exports, holds at as many sizes, loses no more in a cast, and gathers no windows."""
    layer = port.layer
    specs = _specs(layer)
    if port.any_size:
        specs = specs[:1]
    dtypes = dict.fromkeys([port.dtype, *_lossless_dtypes(layer.dtype, port.target)])
    for attempt in _attempts(specs, port.target):
        if attempt.strategy not in _SHORT_STRATEGIES:
            continue
        for dtype in dtypes:
            other = assemble_port(layer, port.target, attempt._replace(must_export=True), dtype)
            if other and not export_obstacles(other):
                return other
    return None


def _needlessly_reads_sizes(port: Port) -> bool:
    """Return whether a port works out at run time a size that is known now, for a target that wants constants."""
    if Quirk.PREFERS_FIXED_SIZES not in port.target.quirks:
        return False
    input_shape = port.layer.input.shape
    frees_a_size = any(axis.varies and not varies(input_shape[dim]) for dim, axis in port.spec.pooled.items())
    return frees_a_size and any(map(reads_sizes, port.steps))


def _specs(layer: SourceLayer) -> list[PoolingSpec]:
    """Return the layer's pooling at any size, if it can be done so, and then at the given size."""
    if layer.can_vary and layer.at_any_size != layer.as_given:
        return [layer.at_any_size, layer.as_given]
    return [layer.as_given]


def _dtype_tiers(source_dtype: str, target: Target) -> Iterator[list[str]]:
    """Yield the dtypes that lose nothing, and then each of the others by itself, the widest first.

    From int32, for a target that takes only floats: [float64], then [float32], then [float16].
    """
    yield _lossless_dtypes(source_dtype, target)
    for dtype in reversed(FLOATS):
        if dtype in _SUBSTITUTE_DTYPES and not holds_all(source_dtype, dtype) and target.takes_dtype(dtype):
            yield [dtype]


def _lossless_dtypes(source_dtype: str, target: Target) -> list[str]:
    """Return the source's dtype if the target takes it, and then the floats worth trying that hold all its values."""
    dtypes = []
    if target.takes_dtype(source_dtype):
        dtypes.append(source_dtype)
    if source_dtype == "float32":
        return dtypes  # only float64 is wider, and every operator that takes that takes float32 too
    wider = []
    for dtype in _SUBSTITUTE_DTYPES:
        if dtype != source_dtype and holds_all(source_dtype, dtype) and target.takes_dtype(dtype):
            wider.append(dtype)
    if is_float(source_dtype):
        return dtypes + wider[:1]  # float32 mends all that 16 bits get wrong
    # An integer gets a second choice, for an operator that lacks the first: Ascend's GlobalMaxPool has only float16.
    return dtypes + wider[:2]


def _attempts(specs: list[PoolingSpec], target: Target) -> Iterator[Attempt]:
    """Yield what to try, the best first. `specs` is the pooling at any size, and then at the given one."""
    natural = _natural_operators(specs[0], target)
    same_rank, other_ranks = _split_by_rank(natural, len(specs[0].pooled))
    reduction = specs[0].reduction

    if reduction is Reduction.UNPOOL:
        for operators in (same_rank, other_ranks):
            for spec in specs:
                yield Attempt(unpooling_call, operators, spec)
        return

    if reduction is Reduction.LP and target.is_framework:
        # The framework's own norm is best if one plain call does it. All longer ports are built from sums or maxima.
        for spec in specs:
            yield Attempt(single_call, same_rank, spec, allows_scaling=False)
        specs = [_under_the_root(spec) for spec in specs]
    elif reduction is Reduction.LP and not any(Reduction.LP in operator.reductions for operator in same_rank):
        # These very operators were asked for, so sums or maxima stand in only if none of them takes a norm.
        specs = [_under_the_root(spec) for spec in specs]

    for spec in specs:
        yield Attempt(single_call, same_rank, spec, allows_scaling=False)
        if target.is_framework:
            yield Attempt(reduce_whole_axes, (), spec)

    if any(axis.lowered.out == 0 for axis in specs[0].pooled.values()):
        return  # there are no windows to rearrange
    yield from _constructions(specs, same_rank, other_ranks)

    if natural != target.operators and any(operator.largest_window for operator in natural):
        # A window that no chain of small ones gives can still be a plane of its own, for a global pool.
        for strategy in (single_call, gather_and_call, split_into_passes):
            yield Attempt(strategy, target.operators, specs[-1])


def _constructions(specs: list[PoolingSpec], same_rank: Operators, other_ranks: Operators) -> Iterator[Attempt]:
    """Yield the attempts that need more than one plain call, the shortest first."""
    for spec in specs:
        for operators in (same_rank, other_ranks):
            if operators:
                yield Attempt(single_call, operators, spec)
                yield Attempt(pad_and_call, operators, spec)
    strategies = [chain_of_calls, gather_and_call, split_into_passes]
    if specs[0].indexing:
        strategies.append(locate_maxima)
    for strategy in strategies:
        for spec in specs:
            yield Attempt(strategy, same_rank + other_ranks, spec)


def _natural_operators(spec: PoolingSpec, target: Target) -> Operators:
    """Return the operators that a porter would think of.

    An adaptive pool can match sliding windows at one size, but nobody would write it for them unless asked to.
    """
    if not target.is_framework or spec.is_adaptive:
        return target.operators
    return tuple(operator for operator in target.operators if not operator.is_only_adaptive())


def _split_by_rank(operators: Operators, rank: int) -> tuple[Operators, Operators]:
    """Return the operators that pool this many axes, and the others. If none does, all count as the first kind."""
    same_rank = tuple(operator for operator in operators if operator.rank in (rank, 0))
    if not same_rank:
        return operators, ()
    return same_rank, tuple(operator for operator in operators if operator not in same_rank)


def _under_the_root(norm: PoolingSpec) -> PoolingSpec:
    """Return the pooling within a norm: a sum of powers, or for an infinite power a maximum."""
    if math.isinf(norm.power):
        return replace(norm, reduction=Reduction.MAX)
    return replace(norm, reduction=Reduction.AVG)
