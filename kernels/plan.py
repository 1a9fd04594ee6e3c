"""A pooling job as plain data. Every operator lowers to a plan, and kernels see nothing else."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poolserve.kernels import dtypes
from poolserve.kernels.dtypes import DType
from poolserve.kernels.forking import cached_property

Array = NDArray[Any]
Shape = tuple[int, ...]

# Kernels, strides, dilations and pads stay below this, so that any product of two fits in int64.
MAX_PARAMETER = 2**31 - 1


class Reduction(StrEnum):
    MAX = "max"
    AVG = "avg"
    LP = "lp"
    UNPOOL = "unpool"


class Divisor(StrEnum):
    """Which taps of a window an average counts."""

    REAL = "real"  # those on the input
    PADDED = "padded"  # those on the input or its declared padding, but not on what ceil adds beyond


class PositionError(ValueError):
    """Unpooling was given an index that lies outside its output."""

    def __init__(self, position: int, limit: int) -> None:
        super().__init__(f"indices holds {position}, but only 0 to {limit - 1} lie inside the output")


class Lattice(NamedTuple):
    """Under dilation, only some of the windows that span a cell have a tap on it."""

    period: int  # they are this many apart
    common: int  # the greatest divisor of the stride and the dilation
    inverse: int  # of `stride / common`, modulo the period


@dataclass(frozen=True)
class Axis:
    """One pooled axis. Window `o` has `kernel` taps, `dilation` apart, from `o * stride - pad_before`.

    `out` alone says how many windows there are, so under ceil the last may hang over `pad_after`.
    An adaptive axis ignores the window fields: window `o` is `floor(o * size / out)` up to
    `ceil((o + 1) * size / out)`.
    """

    size: int
    out: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    adaptive: bool = False

    @classmethod
    def whole(cls, size: int) -> "Axis":
        return cls(size, 1, kernel=size)

    @classmethod
    def spread(cls, size: int, out: int) -> "Axis":
        """Return the axis of adaptive pooling to `out` cells, as fixed windows where those are the same."""
        if out == 1:
            return cls.whole(size)
        if out > 0 and size % out == 0:
            return cls(size, out, kernel=size // out, stride=size // out)
        return cls(size, out, adaptive=True)

    @property
    def extent(self) -> int:
        """The cells from a fixed window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """The cells from the first fixed window's first tap to the last window's last."""
        return (self.out - 1) * self.stride + self.extent

    @property
    def past_end(self) -> int:
        """How far the last fixed window reaches past the input. It is negative if it leaves the last cells unread."""
        return self.span - self.pad_before - self.size

    @property
    def overhang(self) -> int:
        """How far the last fixed window reaches past the padding, as it may under ceil."""
        return max(self.past_end - self.pad_after, 0)

    @property
    def most_taps(self) -> int:
        """An upper bound on the real cells of one window."""
        if self.adaptive:
            return min(self.size, -(-self.size // max(self.out, 1)) + 1)
        return min(self.kernel, -(-self.size // self.dilation))

    @property
    def most_windows(self) -> int:
        """An upper bound on the windows that hold one cell."""
        if self.adaptive:
            return min(self.out, -(-self.out // self.size) + 1)
        period = self.lattice.period
        return min(-(-self.extent // (self.stride * period)), -(-self.out // period))

    @property
    def lattice(self) -> Lattice:
        common = math.gcd(self.stride, self.dilation)
        return Lattice(self.dilation // common, common, pow(self.stride // common, -1, self.dilation // common))

    @property
    def reaching(self) -> range:
        """The fixed windows that neither end before the input nor start after it."""
        first = -(-max(self.pad_before - self.extent + 1, 0) // self.stride)
        return range(first, min(-(-(self.size + self.pad_before) // self.stride), self.out))

    @property
    def interior(self) -> range:
        """The fixed windows whose taps all lie on the input."""
        first = -(-self.pad_before // self.stride)
        end = min((self.size + self.pad_before - self.extent) // self.stride + 1, self.out)
        return range(first, end) if first < end and not self.adaptive else range(0)

    def windows(self, outputs: Array | None = None) -> tuple[Array, Array]:
        """Return the first input cell and the number of input cells of each window, or of those in `outputs`."""
        return real_taps(self, np.arange(self.out) if outputs is None else outputs)

    def counted(self, divisor: Divisor, outputs: Array | None = None) -> Array:
        """Return this axis's factor of each window's divisor."""
        outputs = np.arange(self.out) if outputs is None else outputs
        if self.adaptive or divisor is Divisor.REAL:
            return self.windows(outputs)[1]
        taps: Array = taps_before(self, outputs, self.size + self.pad_after)
        return taps


# NumPy runs the next three on arrays of windows or cells, and the kernels compile them for single ones.


def taps_before(axis: Any, window: Any, end: int) -> Any:
    """Return how many taps of a fixed window lie before cell `end`, those on the padding included."""
    cells = end + axis.pad_before - window * axis.stride
    taps = cells if axis.dilation < 2 else -(-cells // axis.dilation)  # with `== 1`, LLVM would always divide
    return np.minimum(np.maximum(taps, 0), axis.kernel)


def real_taps(axis: Any, window: Any) -> tuple[Any, Any]:
    """Return a window's first cell on the input, or 0 if it has none, and how many cells it has there."""
    if axis.adaptive:
        first = window * axis.size // axis.out
        return first, -(-(window + 1) * axis.size // axis.out) - first
    skipped = taps_before(axis, window, 0)
    count = taps_before(axis, window, axis.size) - skipped
    return (window * axis.stride - axis.pad_before + skipped * axis.dilation) * (count > 0), count


def covering(axis: Any, lattice: Lattice, cell: Any) -> tuple[Any, Any]:
    """Return the first window that holds a cell, and how many windows do."""
    if axis.adaptive:
        first = cell * axis.out // axis.size
        return first, -(-(cell + 1) * axis.out // axis.size) - first
    place = cell + axis.pad_before
    first = np.maximum(-(-(place - (axis.kernel - 1) * axis.dilation) // axis.stride), 0)
    first = first + (place // lattice.common % lattice.period * lattice.inverse - first) % lattice.period
    count = (np.minimum(place // axis.stride, axis.out - 1) - first) // lattice.period + 1
    return first, np.maximum(count, 0) * (place % lattice.common == 0)


@dataclass(frozen=True)
class Indexing:
    """How the indices that max pooling writes, or unpooling reads, count cells."""

    dtype: DType = field(default_factory=lambda: np.dtype(np.int64))
    whole_tensor: bool = False  # over all planes, as ONNX does, rather than within one
    column_major: bool = False  # within a plane, the first pooled axis counts fastest


@dataclass(frozen=True)
class Norm:
    """The p-norm: `sum(x ** power) ** (1 / power)`, with a `power` that is not 0.

    An infinite power gives the largest `abs(x)`, or the smallest if it is negative; no window is then empty.
    """

    power: float
    absolute: bool  # of `abs(x)` rather than `x`
    rescale: bool  # a clipped window's sum is scaled by kernel taps over real taps


class Slot(NamedTuple):
    """One tensor of a plan, as its kernel reads or writes it."""

    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Plan:
    """The input, seen as a C-ordered `(outer, *axes, inner)`, is reduced over one to three `axes`.

    `inner` is the channel count of a channels-last layout and 1 otherwise; indices need it to be 1.
    Unpooling scatters instead: each axis grows from `size` to `out`, and the last of equal indices wins.
    A `backward` plan has the same fields, but goes from the output's gradient to the input's.
    """

    reduction: Reduction
    dtype: DType
    input_shape: Shape
    output_shape: Shape
    axes: tuple[Axis, ...]
    channels_last: bool = False
    divisor: Divisor | int = Divisor.PADDED  # averages; a window that counts no tap gives 0
    indexing: Indexing | None = None
    norm: Norm | None = None
    empty_maximum: float | None = None  # for a window with no real cell, in place of the dtype's lowest value
    through_float16: bool = False  # a float32 average rounds its input to float16 first
    backward: bool = False

    def __post_init__(self) -> None:
        """A kernel must never run on what it does not know, as it would give wrong numbers and no error."""
        if not isinstance(self.reduction, Reduction):
            raise ValueError(f"{self.reduction!r} is not a Reduction")
        known = dtypes.FLOATS if self.backward or self.reduction in (Reduction.AVG, Reduction.LP) else dtypes.NUMBERS
        if dtypes.name_of(self.dtype) not in known:
            raise ValueError(f"no kernel computes {self.reduction} of {self.dtype}")

    @cached_property
    def inputs(self) -> dict[str, Slot]:
        """The tensors that the plan takes, by name."""
        operands = {"indices": Slot(self.input_shape, np.dtype(np.int64))} if self.reduction is Reduction.UNPOOL else {}
        gradient = {"grad_output": Slot(self.output_shape, self.dtype)} if self.backward else {}
        return {"input": Slot(self.input_shape, self.dtype), **operands, **gradient}

    @cached_property
    def read(self) -> dict[str, Slot]:
        """The one or two inputs whose values matter, in the order in which kernels take them."""
        if not self.backward:
            return self.inputs
        return {name: self.inputs[name] for name in ("grad_output", "indices" if "indices" in self.inputs else "input")}

    @cached_property
    def outputs(self) -> dict[str, Slot]:
        indices = {} if self.index_dtype is None else {"indices": Slot(self.output_shape, self.index_dtype)}
        return {"output": Slot(self.result_shape, self.dtype), **indices}

    @property
    def result_shape(self) -> Shape:
        return self.input_shape if self.backward else self.output_shape

    @cached_property
    def result_size(self) -> int:
        return math.prod(self.result_shape)

    def with_axes(self, outer: int, axes: tuple[Axis, ...]) -> "Plan":
        """Return the same forward reduction over other planes and windows."""
        sizes, outs = ((outer, *(getattr(axis, side) for axis in axes), self.inner) for side in ("size", "out"))
        return replace(self, input_shape=sizes, output_shape=outs, axes=axes, channels_last=True, backward=False)

    @property
    def division(self) -> tuple[Divisor | None, float]:
        """What a window's sum is divided by: the taps that it counts, if any, times a constant."""
        if self.norm:
            taps = math.prod(axis.kernel for axis in self.axes)
            return (Divisor.REAL, 1 / taps) if self.norm.rescale else (None, 1.0)
        return (self.divisor, 1.0) if isinstance(self.divisor, Divisor) else (None, float(self.divisor))

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Where a back end keeps what it derives from this plan, for as long as the plan lives."""
        return {}

    @cached_property
    def inner(self) -> int:
        return self.input_shape[-1] if self.channels_last else 1

    @cached_property
    def outer(self) -> int:
        return self.input_size // max(self.inner * math.prod(axis.size for axis in self.axes), 1)

    @cached_property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @cached_property
    def output_size(self) -> int:
        return math.prod(self.output_shape)

    @cached_property
    def index_dtype(self) -> DType | None:
        """The dtype of the indices that running this plan returns, if it returns any."""
        return self.indexing.dtype if self.indexing and self.reduction is Reduction.MAX and not self.backward else None

    @cached_property
    def output_bytes(self) -> int:
        """The size of the output and its indices together."""
        return sum(slot.nbytes for slot in self.outputs.values())
