"""Moving cells between lanes. LLVM has no portable permute by run-time indices, so each CPU has its own."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from poolserve.kernels.cpu.simd import target
from poolserve.kernels.cpu.simd.value import I32, Value
from poolserve.kernels.plan import Array


def unit_bytes(cell_bytes: int) -> int:
    """Return the size of what the CPU's permute moves. One cell may be several such units."""
    if target.NEON:
        return 1
    if target.AVX2:
        return 4 if cell_bytes >= 4 else 1
    return min(cell_bytes, 8)


def order_table(cells: Array, cell_bytes: int) -> Array:
    """Return the bytes of the `order` vectors that pick `cells`. Negative cells stay negative."""
    unit = unit_bytes(cell_bytes)
    units = cells[..., None] * (cell_bytes // unit) + np.arange(cell_bytes // unit)
    return units.astype(f"i{unit}").reshape(*cells.shape[:-1], -1).view(np.uint8)


def permute(sources: list[Value], order: Value, cell_bytes: int) -> Value:
    """Pick cells from one vector or two."""
    unit = ir.IntType(8 * unit_bytes(cell_bytes))
    if target.AVX512:
        return _avx512(sources, order.view(unit))
    pick = (_avx2 if unit == I32 else _avx2_bytes) if target.AVX2 else _neon if target.NEON else _portable
    return pick([source.view(unit) for source in sources], order.view(unit)).view(sources[0].element)


def transposed(
    vectors: list[Value], cells: int, combine: Callable[[Value, Value], Value] | None = None, skipped: int = 0
) -> list[Value]:
    """The columns of a square of cells or, given `combine`, one vector whose lanes are the rows' totals.

    Each round parts the even cells of two vectors from the odd: first within 16-byte blocks and then
    between blocks, as CPUs do those shuffles without a table. Fewer vectors than `cells` take fewer rounds.
    """
    elements = vectors[0].count
    cell = elements // cells
    block = 16 * elements // target.VECTOR_BYTES
    for done in range(skipped, skipped + len(vectors).bit_length() - 1):
        unit, span = (cell, block) if cell << done < block else (block, elements)
        starts = [start + side for start in range(0, elements, span) for side in (0, elements)]
        even = [start + at + part for start in starts for at in range(0, span, 2 * unit) for part in range(unit)]
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        evens, odds = ([a.shuffle([lane + shift for lane in even], b) for a, b in pairs] for shift in (0, unit))
        vectors = list(map(combine, evens, odds)) if combine else evens + odds
    return vectors


def _avx512(sources: list[Value], order: Value) -> Value:
    names = {"i8": "qi qi", "i16": "hi hi", "i32": "si d", "i64": "di q", "f32": "sf ps", "f64": "df pd"}
    single, double = names[sources[0].element.intrinsic_name].split()
    if len(sources) == 1:
        return sources[0].call(f"llvm.x86.avx512.permvar.{single}.512", sources[0], order)
    return sources[0].call(f"llvm.x86.avx512.vpermi2var.{double}.512", sources[0], order, sources[1])


def _avx2(sources: list[Value], order: Value) -> Value:
    picked = [order.call("llvm.x86.avx2.permd", source, order) for source in sources]
    return picked[0].where(order << 28 < 0, picked[-1])


def _avx2_bytes(sources: list[Value], order: Value) -> Value:
    """A byte shuffle reaches only 16 bytes, and gives 0 for an order past 127. So each such block is tried in turn."""
    blocks = [source.shuffle([*range(start, start + 16)] * 2) for source in sources for start in (0, 16)]
    orders = [(order - 16 * number).apply("uadd.sat", 112) for number in range(len(blocks))]
    return functools.reduce(operator.or_, map(functools.partial(order.call, "llvm.x86.avx2.pshuf.b"), blocks, orders))


def _neon(sources: list[Value], order: Value) -> Value:
    def registers(vector: Value) -> list[Value]:
        return [vector.shuffle(range(start, start + 16)) for start in (0, 16)]

    table = [register for source in sources for register in registers(source)]
    low, high = (half.call(f"llvm.aarch64.neon.tbl{len(table)}.v16i8", *table, half) for half in registers(order))
    return low.shuffle(range(32), high)


def _portable(sources: list[Value], order: Value) -> Value:
    builder = order.builder
    count = order.count * len(sources)
    joined = sources[0].shuffle(range(count), sources[-1]).llvm
    slot = builder.bitcast(cgutils.alloca_once_value(builder, joined), order.element.as_pointer())
    picked = order.llvm
    lanes = (order & count - 1).to(I32, signed=False).llvm
    for lane in map(I32, range(order.count)):
        cell = builder.load(builder.gep(slot, [builder.extract_element(lanes, lane)]))
        picked = builder.insert_element(picked, cell, lane)
    return order.wrap(picked)
