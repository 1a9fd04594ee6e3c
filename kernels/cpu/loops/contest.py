"""Vector operations that decide which cell wins a window, for lanes of floats. Integers travel as the bits of those."""

from llvmlite import ir

from poolserve.kernels.cpu.jit.binding import VECTOR, Variant, operation
from poolserve.kernels.cpu.simd import floats
from poolserve.kernels.cpu.simd.value import Value


def _integer(variant: Variant) -> ir.IntType:
    return ir.IntType(8 * variant.lanes.cell_bytes)


@operation(VECTOR)
def number(variant: Variant, integer: Value) -> Value:
    return integer.to(_integer(variant)).splat(variant.lanes.count)


@operation(VECTOR)
def if_larger(variant: Variant, a: Value, b: Value, then: Value, otherwise: Value) -> Value:
    return otherwise.where(a > b, then)


@operation(VECTOR)
def plus_lane(variant: Variant, numbers: Value, first_lane: Value) -> Value:
    first = first_lane.to(_integer(variant))
    return numbers.view(first.element) + (first.lane_numbers(numbers.count) + first)


@operation(VECTOR)
def larger(variant: Variant, a: Value, b: Value) -> Value:
    return floats.larger(a, b)


@operation(VECTOR)
def winning_cell(variant: Variant, a: Value, a_cells: Value, b: Value, b_cells: Value) -> Value:
    """Of equal values, the first cell."""
    a_cells, b_cells = a_cells.view(_integer(variant)), b_cells.view(_integer(variant))
    return a_cells.where(b >= a, a_cells.apply("smin", b_cells)).where(b > a, b_cells)
