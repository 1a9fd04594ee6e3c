"""The narrow kernel's inner loop for maxima with indices. It gives up on NaN, and has twice the lanes for that.

Values and their offsets are kept in two vectors. Each column's winning row is found first, and then each window's
winning column.
"""

from typing import Any

from llvmlite import ir

from poolserve.kernels.cpu.geometry import Workload
from poolserve.kernels.cpu.jit.binding import VECTOR, Variant, operation
from poolserve.kernels.cpu.jit.linking import inlined, outlined
from poolserve.kernels.cpu.loops import vectors as v
from poolserve.kernels.cpu.loops.kernel import unrolling
from poolserve.kernels.cpu.loops.narrow.inner import Group, Size, prefetch_input
from poolserve.kernels.cpu.simd.value import Value

# Slices, rows and taps. The compiler unrolls a copy of the loop for each.
_WINDOWS = [(1, 2, 2), (1, 3, 3), (2, 2, 2), (3, 3, 3)]
UNROLLED = [
    *(Size(slices, rows, 0, taps, vectors) for slices, rows, taps in _WINDOWS for vectors in (1, 2)),
    *(Size(slices, rows, 0, taps, 1) for slices, rows, taps in [(1, 5, 5), (2, 2, 1), (3, 3, 1)]),
]


def _integers(variant: Variant, vector: Value) -> Value:
    """View a vector as integers. Offsets are kept in vectors of the lanes' float type."""
    return vector.view(ir.IntType(8 * variant.lanes.cell_bytes))


@operation(VECTOR)
def offsets_from(variant: Variant, first: Value, apart: Value) -> Value:
    own = first.to(ir.IntType(8 * variant.lanes.cell_bytes))
    return own.lane_numbers(variant.lanes.count) * apart.to(own.element) + own


@operation(VECTOR)
def added(variant: Variant, a: Value, b: Value) -> Value:
    return _integers(variant, a) + _integers(variant, b)


@operation(VECTOR)
def if_larger(variant: Variant, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return otherwise.where(a > b, then)


@operation(VECTOR)
def if_same(variant: Variant, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return otherwise.where(_integers(variant, a).equals(_integers(variant, b)), then)


@operation(VECTOR)
def first_of_equal(variant: Variant, a: Value, b: Value, a_offsets: Value, earlier: Value) -> Value:
    earlier = _integers(variant, earlier)
    return earlier.where(a >= b, earlier.apply("umin", _integers(variant, a_offsets)))


@inlined
def _down(
    source: Any, job: Workload, size: Size, real: Size, read: int, skipped: int, careful: bool
) -> tuple[Any, Any]:
    """Return each column's maximum, and its offset from `read`. Of equal values, `combine` gives its second."""
    best = winner = v.identity()
    for z in range(size.slices):
        for y in range(size.rows):
            at = skipped + min(z, real.slices - 1) * job.depth.dilation * job.depth.step
            at += min(y, real.rows - 1) * job.height.dilation * job.height.step
            value = v.load_part(source, (read, at)) if careful else v.load(source, (read, at))
            winner = if_larger(value, best, offsets_from(at, 1), winner) if z or y else offsets_from(at, 1)
            best = v.combine(value, best) if z or y else value
    return best, winner


@inlined
def _across(patterns: Any, group: Group, size: Size, low: tuple[Any, Any], high: tuple[Any, Any]) -> tuple[Any, Any]:
    best, winner, result = v.identity(), offsets_from(-1, 0), v.identity()
    for tap in range(size.taps):
        value = v.pick(low[0], high[0], size.vectors, v.constant(patterns, group.pattern + (tap + 1) * v.width()))
        best = v.combine(value, best) if tap else value
    for tap in range(size.taps):
        order = v.constant(patterns, group.pattern + (tap + 1) * v.width())
        value, own = v.pick(low[0], high[0], size.vectors, order), v.pick(low[1], high[1], size.vectors, order)
        winner = first_of_equal(value, best, own, winner)
        result = if_same(winner, own, value, result) if tap else value  # unlike `best`, it has the winning zero's sign
    return result, winner


@inlined
def _pool(
    size: Size, source: Any, output: Any, patterns: Any, job: Workload, group: Group, real: Size, careful: bool
) -> None:
    """Pool a group of strips. A window at an edge repeats its last `real` row or slice, so one loop serves all."""
    read_ahead, write_ahead, pace, _ = group.prefetch
    for outer in range(group.outer.times):
        for middle in range(group.middle.times):
            read = group.read + outer * group.outer.read + middle * group.middle.read
            write = group.write + outer * group.outer.write + middle * group.middle.write
            first = read  # its offset, less any whole planes that the indices do not count
            for _ in range(group.inner.times):
                if first >= job.options.index_period > 0:
                    first %= job.options.index_period
                read_ahead, write_ahead = read_ahead + pace, write_ahead + group.writable
                v.prefetch(output, write_ahead)
                prefetch_input(source, read_ahead, min(size.slices, 2) * min(size.rows, 2) * size.vectors, 0, False)
                low = high = _down(source, job, size, real, read, 0, careful)
                if size.vectors == 2:
                    high = _down(source, job, size, real, read, v.width(), careful)
                values, offsets = _across(patterns, group, size, low, high)
                v.emit(output, write, values, added(offsets, offsets_from(first, 0)), group.writable)
                read, first, write = read + group.inner.read, first + group.inner.read, write + group.inner.write


_pool_any = unrolling(_pool, UNROLLED)


@outlined
def pool_group(source: Any, output: Any, patterns: Any, job: Workload, group: Group, size: Size, careful: bool) -> None:
    if careful:
        _pool(size, source, output, patterns, job, group, size, True)
    else:
        slices, rows = max(min(job.depth.kernel, 3), size.slices), max(min(job.height.kernel, 5), size.rows)
        whole = Size(slices, rows, 0, size.taps, size.vectors, 0)
        _pool_any(whole, (source, output, patterns, job, group, size, False))
