"""Lanes that take a maximum."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from llvmlite import ir

from poolserve.kernels.cpu.lanes.base import Lanes, Options
from poolserve.kernels.cpu.simd import floats, target
from poolserve.kernels.cpu.simd.value import FLOAT_TYPES, Value
from poolserve.kernels.dtypes import DTypeKind


@dataclass(frozen=True)
class Maximum(Lanes):
    """Integers that sort as the dtype does, with NaN on top: one integer maximum serves every dtype."""

    @property
    def cell_bytes(self) -> int:
        return max(self.dtype.itemsize, target.MIN_LANE_BYTES)

    @property
    def identity(self) -> list[float]:
        return [0 if self.kind is DTypeKind.UNSIGNED else self._sign] * self.count

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return self._reorder(raw).to(self.element, signed=self.kind is not DTypeKind.UNSIGNED)

    def combine(self, a: Value, b: Value) -> Value:
        return a.apply("umax" if self.kind is DTypeKind.UNSIGNED else "smax", b)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return self._reorder(cells.to(self.raw)), None

    def _reorder(self, bits: Value) -> Value:
        """Convert a float's bits to an integer that sorts alike, or back: the mapping is its own inverse.

        Negative floats are mirrored so that -inf is lowest, and negative NaNs wrap round to lie on top.
        """
        return bits.where(bits < 0, self._infinity - bits) if self.kind is DTypeKind.FLOAT else bits


@dataclass(frozen=True)
class FloatMaximum(Lanes):
    """The CPU's own maximum, which needs no encoding. Where that meets a NaN on x86, `Maximum` redoes the job."""

    may_drop_nan: ClassVar[bool] = not target.NEON

    @property
    def exact(self) -> Lanes:
        return Maximum(self.dtype)

    @property
    def cell_bytes(self) -> int:
        return self.dtype.itemsize

    @property
    def element(self) -> ir.Type:
        return FLOAT_TYPES[self.dtype.name]

    @property
    def identity(self) -> list[float]:
        return [-np.inf] * self.count

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return raw.view(self.element)

    def combine(self, a: Value, b: Value) -> Value:
        if target.NEON:
            return a.apply("maximum", b)
        # The only constant is the identity.
        return floats.larger(a, b).where(a.is_constant(), b).where(b.is_constant(), a)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return cells.view(self.raw), None


@dataclass(frozen=True)
class Magnitude(Maximum):
    """The largest `abs(x)` or, where the power is negative, the smallest: the p-norm's limits."""

    is_cheap: ClassVar[bool] = False
    is_common: ClassVar[bool] = False

    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        return super().encode((raw & ~self._sign).where(options.power < 0.0, raw | self._sign), at, options)

    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, None]:
        return super().decode(cells, divisors, options)[0] & ~self._sign, None
