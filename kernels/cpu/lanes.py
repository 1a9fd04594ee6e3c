"""What a vector's lanes hold for each reduction and dtype.

Every reduction becomes one associative and commutative `combine` between an `encode` and a `decode`.
That is all the kernels know, so they are written once and may combine cells in any order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from llvmlite import ir

from poolserve.kernels.cpu import floats, target
from poolserve.kernels.cpu.value import F64, FLOATS, I32, I64, Value


class Options(NamedTuple):
    """Run-time settings of `encode` and `decode`: numbers in Python, `Value`s in generated code."""

    power: Any = 1.0
    absolute: Any = False
    through_float16: Any = False
    index_period: Any = 0  # indices restart after this many cells; 0 for never
    narrow_indices: Any = False
    column_major: Any = False
    depth: Any = 1  # the plane that column-major indices count in
    height: Any = 1
    width: Any = 1


@dataclass(frozen=True)
class Lanes(ABC):
    dtype: np.dtype[Any]

    is_sum: ClassVar[bool] = False
    may_drop_nan: ClassVar[bool] = False
    is_cheap: ClassVar[bool] = True  # whether `encode` is so short that loop overhead matters

    @property
    @abstractmethod
    def cell_bytes(self) -> int: ...

    @abstractmethod
    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        """From the bits of the input cells that start at offset `at`."""

    @abstractmethod
    def combine(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, Value | None]:
        """To the bits of output cells, and their indices."""

    @property
    def load_cycles(self) -> float:
        """For choosing a kernel."""
        return 1.1 if self.is_cheap else 4 if self.cell_bytes <= 8 else 14

    @property
    def name(self) -> str:
        return f"{type(self).__name__}-{self.dtype.name}-{self.cell_bytes}"

    @property
    def count(self) -> int:
        return target.VECTOR_BYTES // self.cell_bytes

    @property
    def raw(self) -> ir.IntType:
        return ir.IntType(8 * self.dtype.itemsize)

    @property
    def element(self) -> ir.Type:
        return ir.IntType(8 * min(self.cell_bytes, 8))

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(self.element, target.VECTOR_BYTES // min(self.cell_bytes, 8))

    @property
    def identity(self) -> list[float]:
        """The elements of a vector that changes nothing in `combine`."""
        return [-(1 << self.element.width - 1)] * self.count

    @property
    def _sign(self) -> int:
        return -(1 << self.raw.width - 1)

    @property
    def _infinity(self) -> int:
        return int(np.array(np.inf, self.dtype).view(f"i{self.dtype.itemsize}"))


@dataclass(frozen=True)
class Maximum(Lanes):
    """Integers that sort as the dtype does, with NaN on top: one integer maximum serves every dtype."""

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, target.MIN_LANE_BYTES)

    @property
    def identity(self) -> list[float]:
        return [0 if self.dtype.kind == "u" else self._sign] * self.count

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return self._reorder(raw).to(self.element, signed=self.dtype.kind != "u")

    def combine(self, a: Value, b: Value) -> Value:
        return a.apply("umax" if self.dtype.kind == "u" else "smax", b)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return self._reorder(cells.to(self.raw)), None

    def _reorder(self, bits: Value) -> Value:
        """Its own inverse. Negative floats are mirrored so that -inf is lowest; negative NaNs wrap to positive ones."""
        return bits.where(bits < 0, self._infinity - bits) if self.dtype.kind == "f" else bits


@dataclass(frozen=True)
class FloatMaximum(Lanes):
    """The CPU's own maximum, which needs no encoding. Where that meets a NaN on x86, `Maximum` redoes the job."""

    may_drop_nan: ClassVar[bool] = not target.NEON

    @property
    def cell_bytes(self) -> int:
        return self.dtype.itemsize

    @property
    def element(self) -> ir.Type:
        return FLOATS[self.raw.width]

    @property
    def identity(self) -> list[float]:
        return [-np.inf] * self.count

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return raw.view(self.element)

    def combine(self, a: Value, b: Value) -> Value:
        if target.NEON:
            return a.apply("maximum", b)
        # The instruction by name, as LLVM may turn a comparison into one that leaves the flag alone.
        kind = "ps" if self.raw == I32 else "pd"
        if target.AVX512:
            larger = a.call(f"llvm.x86.avx512.max.{kind}.512", a, b, a.wrap(I32(4)))
        else:
            larger = a.call(f"llvm.x86.avx.max.{kind}.256", a, b)
        return larger.where(a.is_constant(), b).where(b.is_constant(), a)  # the only constant is the identity

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return cells.view(self.raw), None


@dataclass(frozen=True)
class Magnitude(Maximum):
    """The largest `abs(x)` or, where the power is negative, the smallest: the p-norm's limits."""

    is_cheap: ClassVar[bool] = False

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return super().encode((raw & ~self._sign).where(options.power < 0.0, raw | self._sign), at, options)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return super().decode(cells, divisors, options)[0] & ~self._sign, None


@dataclass(frozen=True)
class IndexedMaximum(Lanes):
    """A sortable value above a tie-breaker made from the cell's offset, so that the maximum carries its index."""

    half_bytes: int

    is_cheap: ClassVar[bool] = False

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
        if self.dtype.kind == "f":
            size, negative = raw & ~self._sign, raw < 0
            is_nan = size > self._infinity
            value = size.where(negative, 0 - size).where(is_nan, ~self._sign)
            # The last NaN wins. Zeros must tie, so their sign rides in the lowest bit.
            tie = tie.where(is_nan, offsets) | negative.to(self._half, signed=False)
        else:
            value = raw ^ self._sign if self.dtype.kind == "u" else raw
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
        if self.dtype.kind == "f":
            offsets = offsets.where(value.equals(~self._sign), tie)
            size = value.where(value < 0, 0 - value)
            value = (size | tie.to(self.raw) << self.raw.width - 1).where(empty, self._infinity | self._sign)
        else:
            value = value.where(empty, self._sign) ^ (self._sign if self.dtype.kind == "u" else 0)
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


@dataclass(frozen=True)
class Sum(Lanes):
    """Sums in at least float32, divided and rounded once at the end."""

    is_sum: ClassVar[bool] = True

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, 4)

    @property
    def element(self) -> ir.Type:
        return FLOATS[8 * self.cell_bytes]

    @property
    def identity(self) -> list[float]:
        return [-0.0] * self.count  # adding it folds away, as adding 0.0 does not

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return self._number(raw).to(self.element)

    def combine(self, a: Value, b: Value) -> Value:
        return a + b

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return self._bits(cells / divisors), None

    def _number(self, raw: Value) -> Value:
        return floats.from_float16(raw) if self.raw.width == 16 else raw.view(FLOATS[self.raw.width])

    def _bits(self, number: Value) -> Value:
        return floats.to_float16(number) if self.raw.width == 16 else number.to(FLOATS[self.raw.width]).view(self.raw)


@dataclass(frozen=True)
class LongSum(Sum):
    """Sums in float64, for windows so long that float32's rounding would show."""

    @property
    def cell_bytes(self) -> int:
        return 8


@dataclass(frozen=True)
class PowerSum(LongSum):
    """Sums of powers: p-norms and, with a power of 1, averages that go through float16."""

    is_cheap: ClassVar[bool] = False

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        number = self._number(raw)
        if self.raw == I32:
            rounded = options.through_float16.branch(
                lambda: floats.from_float16(floats.to_float16(number)), lambda: number, likely=False
            )
        else:
            rounded = number
        keep = at.like(-1).where(options.absolute, 2**63 - 1)
        return floats.power((rounded.to(F64).view(I64) & keep).view(F64), options.power)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return self._bits(floats.power(cells / divisors, options.power.like(1.0) / options.power)), None
