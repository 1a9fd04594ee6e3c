"""A variant: one way in which another implementation may have computed a layer."""

import math
from collections.abc import Iterable
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from poolserve.kernels.dtypes import DTYPES, DType
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Axis, Divisor, Norm, Reduction, Shape
from poolserve.schemas.operator.geometry import Sliding, Windows

NARROW_DTYPES = (DTYPES["float16"], DTYPES["bfloat16"], DTYPES["float32"])


class Fill(StrEnum):
    """What takes part in a window in place of the padding. The values are the modes of `numpy.pad`."""

    ZEROS = "constant"
    EDGE = "edge"
    MIRROR = "reflect"


class Stage(StrEnum):
    """What is rounded to a narrower dtype."""

    INPUT_AND_OUTPUT = auto()
    OUTPUT = auto()
    INPUT = auto()
    PARTIAL_SUMS = auto()  # and the input and the output


class Narrowing(NamedTuple):
    dtype: DType
    stage: Stage


class NanInput(StrEnum):
    """What becomes of a NaN in the input."""

    KEPT = auto()
    DROPPED = auto()  # it never wins a maximum
    ZERO = auto()
    UNCOUNTED = auto()  # an average leaves it out of both the sum and the divisor


class OutputLayout(StrEnum):
    """How the output is written, beside the layout of the variant's input."""

    SAME = auto()
    SQUEEZED = auto()  # with more or fewer axes of size 1
    TRANSPOSED = auto()  # with the channels at the other end
    BLOCKED = auto()  # in Ascend's NC1HWC0
    RELABELLED = auto()  # the cells keep their order, but the shape is the transposed one


class _VariantFields(NamedTuple):
    windows: tuple[Windows, ...]
    input_shape: Shape
    first_pooled: int  # the number of the first pooled axis
    reduction: Reduction
    divisor: Divisor | int | None  # None counts every tap, also past the padding
    norm: Norm | None = None

    # The layer that was meant has the defaults from here on.
    takes_minimum: bool = False  # in place of the maximum
    fill: Fill | None = None
    fills_overhang: bool = False  # the fill goes on where the last window reaches past the padding
    narrowing: Narrowing | None = None
    nan_input: NanInput = NanInput.KEPT
    nan_result: float | None = None  # what is written in place of a result of NaN
    clamps_infinity: bool = False  # a result of -inf becomes the lowest finite value
    output_layout: OutputLayout = OutputLayout.SAME


class Variant(_VariantFields):
    """A layer with all its conventions spelled out. Make a changed copy with `_replace`.

    A search makes and hashes thousands, so it is a named tuple. Only a subclass of one can cache properties.
    """

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(_lowered, self.windows, self.input_shape[self.first_pooled :]))

    @cached_property
    def output_shape(self) -> Shape:
        return self.with_pooled_sizes(self.input_shape, [axis.out for axis in self.axes])

    @property
    def after_pooled(self) -> int:
        """Return the number of the first axis after the pooled ones."""
        return self.first_pooled + len(self.windows)

    @property
    def pooled(self) -> slice:
        """Return the slice of a shape that holds the pooled axes."""
        return slice(self.first_pooled, self.after_pooled)

    @property
    def channels_last(self) -> bool:
        return self.after_pooled < len(self.input_shape)

    @property
    def sliding_windows(self) -> list[Sliding]:
        """Return the windows if they slide, and an empty list for adaptive, global and unpooling ones."""
        return [window for window in self.windows if isinstance(window, Sliding)]

    @property
    def has_uneven_windows(self) -> bool:
        return any(axis.adaptive for axis in self.axes)

    @property
    def sums(self) -> bool:
        """Return whether it adds cells up, so that rounding can move its result."""
        return self.reduction in (Reduction.AVG, Reduction.LP)

    @cached_property
    def most_terms(self) -> int:
        """Return the most terms that the sum of one window can have."""
        counts_padding = self.fill or (self.norm and self.norm.rescale)
        terms = 1
        for axis in self.axes:
            if counts_padding:
                terms *= max(axis.most_taps, min(axis.kernel, longest_filled_window(axis)))
            else:
                terms *= axis.most_taps
        return terms

    @property
    def narrow_result(self) -> DType | None:
        """Return the narrow dtype to which the result is rounded, if there is one."""
        if self.narrowing and self.narrowing.stage is not Stage.INPUT:
            return self.narrowing.dtype
        return None

    @property
    def sums_narrowly(self) -> bool:
        return self.narrowing is not None and self.narrowing.stage is Stage.PARTIAL_SUMS

    def with_pooled_sizes(self, shape: Shape, sizes: Iterable[int]) -> Shape:
        """Return a shape with other sizes on the pooled axes: (2, 3, 8, 8) and [4, 4] give (2, 3, 4, 4)."""
        return (*shape[: self.first_pooled], *sizes, *shape[self.after_pooled :])


def kernel_cells(axes: Iterable[Axis]) -> int:
    """Return the taps of a whole window, on the input or not."""
    return math.prod(axis.kernel for axis in axes)


def longest_filled_window(axis: Axis) -> int:
    """Return the longest window whose padding may be written out. It keeps a huge kernel on a tiny input cheap."""
    return 2 * axis.size + 8


@lru_cache(4096)
def _lowered(window: Windows, size: int) -> Axis:
    return window.lower(size)
