"""Lanes that take a maximum and say where it was."""

from dataclasses import dataclass
from typing import ClassVar

from llvmlite import ir

from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd.value import F64, I64, Value
from poolserve.kernels.dtypes import DTypeKind


@dataclass(frozen=True)
class IndexedMaximum(Lanes):
    """One integer whose high half sorts as the value does, and whose low half is made from the cell's offset.

    So the plain maximum of such integers also breaks ties, and holds the winner's index.
    """

    half_bytes: int

    is_cheap: ClassVar[bool] = False
    is_common: ClassVar[bool] = False

    @property
    def cell_bytes(self) -> int:
        return 2 * self.half_bytes

    @property
    def identity(self) -> list[float]:
        return [0, -(2**63)] * self.count if self.half_bytes == 8 else super().identity

    @property
    def _half(self) -> ir.IntType:
        return ir.IntType(8 * self.half_bytes)

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        at = at.to(self._half)
        offsets = (at.lane_numbers(self.count) << 1) + (at << 1)
        tie = offsets ^ -2  # the first of equal cells wins
        if self.kind is DTypeKind.FLOAT:
            size, negative = raw & ~self._sign, raw < 0
            is_nan = size > self._infinity
            value = size.where(negative, 0 - size).where(is_nan, ~self._sign)
            # The last NaN wins. Zeros must tie, so their sign is kept in the lowest bit.
            tie = tie.where(is_nan, offsets) | negative.to(self._half, signed=False)
        else:
            value = raw ^ self._sign if self.kind is DTypeKind.UNSIGNED else raw
        pairs = [lane + half for lane in range(self.count) for half in (0, self.count)]
        return tie.shuffle(pairs, value.to(self._half)).view(I64)

    def combine(self, a: Value, b: Value) -> Value:
        if self.half_bytes == 4:
            return a.apply("smax", b)
        ties, values = [lane & ~1 for lane in range(a.count)], [lane | 1 for lane in range(a.count)]
        later = (b ^ -(2**63)) > (a ^ -(2**63))
        return a.where((b > a).shuffle(values) | (b.equals(a).shuffle(values) & later.shuffle(ties)), b)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, Value]:
        tie, wide = (cells.view(self._half).shuffle(range(half, 2 * self.count, 2)) for half in (0, 1))
        value, offsets = wide.to(self.raw), tie ^ -2
        empty = tie.equals(0) & wide.equals(-(1 << self._half.width - 1))
        if self.kind is DTypeKind.FLOAT:
            offsets = offsets.where(value.equals(~self._sign), tie)
            size = value.where(value < 0, 0 - value)
            value = (size | tie.to(self.raw) << self.raw.width - 1).where(empty, self._infinity | self._sign)
        else:
            value = value.where(empty, self._sign) ^ (self._sign if self.kind is DTypeKind.UNSIGNED else 0)
        return value, _to_indices(offsets >> 1, options).to(I64).where(empty, -1)


def _divmod(number: Value, divisor: Value) -> tuple[Value, Value]:
    """Through float64, since CPUs cannot divide vectors of integers. Exact below 2**50."""
    quotient = ((number.to(F64) + 0.5) * (number.wrap(F64(1.0)) / divisor.to(F64))).to(number.element)
    return quotient, number - quotient * divisor.to(number.element)


def _to_indices(offsets: Value, options: Options) -> Value:
    """From offsets in the whole input to the operator's way of counting."""

    def column_major() -> Value:
        depth, height = (size.to(offsets.element) for size in (options.depth, options.height))
        rows, x = _divmod(offsets, options.width)
        slices, y = _divmod(rows, options.height)
        planes, z = _divmod(slices, options.depth)
        return ((planes * options.width.to(offsets.element) + x) * height + y) * depth + z

    counted: Value = options.column_major.branch(column_major, lambda: offsets, likely=False)
    return (options.index_period > 0).branch(lambda: _divmod(counted, options.index_period)[1], lambda: counted)
