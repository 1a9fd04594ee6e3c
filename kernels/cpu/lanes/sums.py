"""Lanes that add: averages and p-norms."""

from dataclasses import dataclass
from typing import ClassVar

from llvmlite import ir

from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd import floats
from poolserve.kernels.cpu.simd.value import F32, F64, I64, Value


@dataclass(frozen=True)
class Sum(Lanes):
    """Sums in at least float32, divided and rounded once at the end."""

    is_sum: ClassVar[bool] = True

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, 4)

    @property
    def element(self) -> ir.Type:
        return F32 if self.cell_bytes == 4 else F64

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
        return floats.CONVERSIONS[self.dtype.name][0](raw)

    def _bits(self, number: Value) -> Value:
        return floats.CONVERSIONS[self.dtype.name][1](number)


@dataclass(frozen=True)
class Total(Sum):
    """Sums that are not divided, as in gradients. They may be wider than usual."""

    least_bytes: int = 4

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, self.least_bytes)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return self._bits(cells), None


@dataclass(frozen=True)
class LongSum(Sum):
    """Sums in float64, for windows so long that float32's rounding would show."""

    @property
    def cell_bytes(self) -> int:
        return 8


@dataclass(frozen=True)
class SmallPowerSum(LongSum):
    """Sums of first to fourth powers, which take no more than two products."""

    is_common: ClassVar[bool] = False
    powers: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        x = _base(self._number(raw), at, options)
        power = options.power
        square = x.where(power > 1.0, x * x)
        return square.where(power > 2.0, square * x.where(power > 3.0, square))

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        root = options.power.like(1.0) / options.power
        return self._bits(
            floats.power(cells * (divisors.like(1.0) / divisors), root, self.dtype.name == "float64")
        ), None


@dataclass(frozen=True)
class PowerSum(LongSum):
    """Sums of any power: the other p-norms and, with a power of 1, averages that go through float16."""

    decode_cycles: ClassVar[int] = 50
    is_cheap: ClassVar[bool] = False
    is_common: ClassVar[bool] = False

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        number = self._number(raw)
        if self.dtype.name == "float32":
            rounded = options.through_float16.branch(
                lambda: floats.from_float16(floats.to_float16(number)), lambda: number, likely=False
            )
        else:
            rounded = number
        return floats.power(_base(rounded, at, options), options.power, self.dtype.name == "float64")

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        root = options.power.like(1.0) / options.power
        return self._bits(floats.power(cells / divisors, root, self.dtype.name == "float64")), None


def _base(number: Value, at: Value, options: Options) -> Value:
    keep = at.like(-1).where(options.absolute, 2**63 - 1)
    return (number.to(F64).view(I64) & keep).view(F64)
