"""Lanes that take a maximum and say where it was."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from llvmlite import ir

from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd import floats, target
from poolserve.kernels.cpu.simd.value import F64, FLOAT_TYPES, FLOATS, I64, Value
from poolserve.kernels.dtypes import DType, DTypeKind
from poolserve.kernels.plan import Plan


@dataclass(frozen=True)
class IndexedMaximum(Lanes):
    """One integer whose high half sorts as the value does, and whose low half is made from the cell's offset.

    So the plain maximum of such integers also breaks ties, and holds the winner's index.
    """

    half_bytes: int

    writes_indices: ClassVar[bool] = True
    is_cheap: ClassVar[bool] = False
    is_common: ClassVar[bool] = False

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan.dtype, 4 if plan.dtype.itemsize <= 4 and plan.input_size < 2**31 else 8)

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
        tie = (at.lane_numbers(raw.count) << 1 ^ -2) - (at << 1)  # the first of equal cells wins
        if self.kind is DTypeKind.FLOAT:
            value, is_nan = self._ranked(raw)
            # The last NaN wins. Zeros must tie, so their sign is kept in the lowest bit.
            tie = tie.where(is_nan, tie ^ -2)
            tie = tie.where(raw < 0, tie | 1)
        else:
            value = raw ^ self._sign if self.kind is DTypeKind.UNSIGNED else raw
        return self._joined(tie, value)

    def _ranked(self, raw: Value) -> tuple[Value, Value]:
        """Return integers that sort as these floats do, with every NaN as the highest, and a mask of the NaNs."""
        if self.dtype.name in FLOAT_TYPES:
            is_nan = raw.view(FLOAT_TYPES[self.dtype.name]).is_nan()
        else:
            is_nan = raw & ~self._sign > self._infinity
        return raw.where(raw < 0, self._sign - raw).where(is_nan, ~self._sign), is_nan

    def _joined(self, tie: Value, value: Value) -> Value:
        pairs = [lane + half for lane in range(tie.count) for half in (0, tie.count)]
        return tie.shuffle(pairs, value.to(self._half)).view(I64)

    def combine(self, a: Value, b: Value) -> Value:
        if self.half_bytes == 4:
            return a.apply("smax", b)
        ties = [lane & ~1 for lane in range(a.count)]
        values = [lane | 1 for lane in range(a.count)]
        later = (b ^ -(2**63)) > (a ^ -(2**63))
        return a.where((b > a).shuffle(values) | (b.equals(a).shuffle(values) & later.shuffle(ties)), b)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, Value | None]:
        tie, wide = (cells.view(self._half).shuffle(range(half, 2 * self.count, 2)) for half in (0, 1))
        value = wide.to(self.raw)
        offsets = tie ^ -2
        empty = wide.equals(-(1 << self._half.width - 1))
        if self.kind is not DTypeKind.FLOAT:  # no float sorts as low as that
            empty &= tie.equals(0)
        if self.kind is DTypeKind.FLOAT:
            offsets = offsets.where(value.equals(~self._sign), tie)
            size = value.where(value < 0, 0 - value)
            value = (size | tie.to(self.raw) << self.raw.width - 1).where(empty, self._infinity | self._sign)
        else:
            value = value.where(empty, self._sign) ^ (self._sign if self.kind is DTypeKind.UNSIGNED else 0)
        return value, _to_indices(offsets >> 1, options).where(empty, -1)


@dataclass(frozen=True)
class Winner(IndexedMaximum):
    """Lanes that give only where a maximum of floats lies, as an offset in the whole input, or -1 if nowhere."""

    writes_indices: ClassVar[bool] = False

    @property
    def offset(self) -> DType:
        return np.dtype(f"u{self.half_bytes}")

    @property
    def output_bytes(self) -> int:
        return self.half_bytes

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        at = at.to(self._half)
        value, is_nan = self._ranked(raw)
        tie = (at.lane_numbers(raw.count) + 1 ^ -1) - at  # counted from 1, as the identity has 0
        return self._joined(tie.where(is_nan, tie ^ -1), value)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        tie = cells.view(self._half).shuffle(range(0, 2 * self.count, 2))
        return tie.apply("smax", tie ^ -1) - 1, None


@dataclass(frozen=True)
class Contest(Lanes):
    """Plain floats, for the loop that keeps each winner's offset in a second vector.

    `decode` gets those offsets in place of the divisors.
    """

    may_drop_nan: ClassVar[bool] = True
    writes_indices: ClassVar[bool] = True
    is_cheap: ClassVar[bool] = False
    is_common: ClassVar[bool] = False

    @property
    def exact(self) -> Lanes:
        return IndexedMaximum(self.dtype, self.cell_bytes)

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, 4)

    @property
    def element(self) -> ir.Type:
        return FLOATS[8 * self.cell_bytes]

    @property
    def identity(self) -> list[float]:
        return [-math.inf] * self.count

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return floats.CONVERSIONS[self.dtype.name][0](raw)

    def combine(self, a: Value, b: Value) -> Value:
        return floats.larger(a, b)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, Value | None]:
        offsets = divisors.view(ir.IntType(8 * self.cell_bytes))
        return floats.CONVERSIONS[self.dtype.name][1](cells), _to_indices(offsets, options)


@dataclass(frozen=True)
class WinnerContest(Contest):
    """`Contest` lanes that give only the winner's offset, as `Winner` does."""

    writes_indices: ClassVar[bool] = False

    @property
    def exact(self) -> Lanes:
        return Winner(self.dtype, self.cell_bytes)

    @property
    def output_bytes(self) -> int:
        return self.cell_bytes

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return divisors, None


def contest_for(lanes: Lanes) -> Contest | None:
    """Return quicker lanes for the same result, or None. They need x86's flag for NaN."""
    if lanes.kind is not DTypeKind.FLOAT or not (target.AVX512 or target.AVX2):
        return None
    return next((quick for kind in (Contest, WinnerContest) if (quick := kind(lanes.dtype)).exact == lanes), None)


def _divmod(number: Value, divisor: Value) -> tuple[Value, Value]:
    """Return the quotient and the remainder, exact below 2**50. CPUs can divide vectors only as floats."""
    quotient = ((number.to(F64) + 0.5) * (number.wrap(F64(1.0)) / divisor.to(F64))).to(number.element)
    return quotient, number - quotient * divisor.to(number.element)


def _to_indices(offsets: Value, options: Options) -> Value:
    """Convert offsets in the whole input to indices as the operator counts them."""

    def column_major() -> Value:
        depth, height = (size.to(offsets.element) for size in (options.depth, options.height))
        rows, x = _divmod(offsets, options.width)
        slices, y = _divmod(rows, options.height)
        planes, z = _divmod(slices, options.depth)
        return ((planes * options.width.to(offsets.element) + x) * height + y) * depth + z

    counted: Value = options.column_major.branch(column_major, lambda: offsets, likely=False)
    period = options.index_period
    restarts = (period > 0) & (counted >= period.to(counted.element)).any()
    return restarts.branch(lambda: _divmod(counted, period)[1], lambda: counted)
