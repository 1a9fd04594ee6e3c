"""What a vector's lanes hold for each reduction and dtype.

Every reduction becomes one associative and commutative `combine` between an `encode` and a `decode`.
So each loop is written once, and may combine cells in any order. A loop asks its lanes only how many fit in a vector,
whether they are a sum, which needs divisors, and whether unrolling is worth it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from llvmlite import ir

from poolserve.kernels.cpu.simd import target
from poolserve.kernels.cpu.simd.value import Value
from poolserve.kernels.dtypes import DType, DTypeKind, kind_of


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
    dtype: DType

    is_sum: ClassVar[bool] = False
    may_drop_nan: ClassVar[bool] = False
    writes_indices: ClassVar[bool] = False
    decode_cycles: ClassVar[int] = 0  # where that is a large part of a job
    is_cheap: ClassVar[bool] = True  # whether `encode` is so short that loop overhead matters
    is_common: ClassVar[bool] = True  # whether it is also worth the time to compile unrolled loops

    @property
    @abstractmethod
    def cell_bytes(self) -> int: ...

    @abstractmethod
    def encode(self, raw: Value, at: Value, options: Options) -> Value:
        """Turn the bits of input cells into what `combine` takes. `at` is the offset of the first of them."""

    @abstractmethod
    def combine(self, a: Value, b: Value) -> Value: ...

    @abstractmethod
    def decode(self, cells: Value, divisors: Value, options: Options) -> tuple[Value, Value | None]:
        """Turn combined lanes into the bits of output cells, and their indices if these lanes have any."""

    @property
    def load_cycles(self) -> float:
        """The estimated cycles to load and encode one vector, for choosing a kernel."""
        if self.is_common:
            return 1.1
        if self.is_cheap:
            return 1.6
        return 4 if self.cell_bytes <= 8 else 14

    @property
    def exact(self) -> "Lanes":
        """The lanes that redo a job in which these lanes may have dropped a NaN."""
        return self

    @property
    def output_bytes(self) -> int:
        return self.dtype.itemsize

    @property
    def is_widened(self) -> bool:
        return self.cell_bytes > self.dtype.itemsize

    @property
    def kind(self) -> DTypeKind:
        return kind_of(self.dtype)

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
    def raw_vector(self) -> ir.VectorType:
        return ir.VectorType(self.raw, self.count)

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
