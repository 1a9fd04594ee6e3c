"""An operator's input as its rules see it: a shape and a dtype, and the geometry that follows from them."""

from collections.abc import Iterable, Sequence
from operator import index as as_integer
from typing import Protocol

from numpy.typing import DTypeLike

from poolserve.kernels.dtypes import name_of
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Axis, Shape
from poolserve.schemas.operator.geometry import Windows
from poolserve.schemas.operator.rules import UnusableInput


class Windowed(Protocol):
    """What an input needs of its operator."""

    def dims(self, ndim: int) -> range: ...

    def windows(self, x: "Input") -> Sequence[Windows]: ...

    def keeps_pooled_axes(self) -> bool: ...


class Input:
    """The input of one call. There may be none, and a review may discard its shape.

    Reading what is absent or discarded raises `UnusableInput`, which skips the rule that read it. The geometry is
    worked out on first use, and raises `Unusable` if it needs a parameter that was discarded.
    """

    def __init__(self, operator: Windowed, shape: Iterable[int] | None, dtype: DTypeLike | None) -> None:
        self.exists = shape is not None
        self._operator = operator
        self._shape: Shape | None = None
        self._dtype: str | None = None
        self._ndim = 0
        if shape is not None:
            self._shape = tuple(map(as_integer, shape))
            self._dtype = name_of(dtype)
            self._ndim = len(self._shape)

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            raise UnusableInput
        return self._shape

    @property
    def dtype(self) -> str:
        if self._dtype is None:
            raise UnusableInput
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes. It can still be read when the shape has been discarded."""
        if not self.exists:
            raise UnusableInput
        return self._ndim

    @property
    def has_shape(self) -> bool:
        return self._shape is not None

    def discard_shape(self) -> None:
        """Remove the shape, so that reading it raises `UnusableInput`."""
        self._shape = None

    @cached_property
    def dims(self) -> range:
        """The pooled axes."""
        return self._operator.dims(len(self.shape))

    @property
    def channels_last(self) -> bool:
        """Whether an axis follows the pooled ones."""
        return self.dims.stop < len(self.shape)

    @cached_property
    def sizes(self) -> Shape:
        """The size of each pooled axis."""
        return self.shape[self.dims.start : self.dims.stop]

    @cached_property
    def windows(self) -> Sequence[Windows]:
        """How the windows lie along each pooled axis."""
        if self._shape is None:  # some operators need no shape for this, but their parameters may not fit it
            raise UnusableInput
        return self._operator.windows(self)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Each pooled axis as a plan has it."""
        return tuple([window.lower(size) for size, window in zip(self.sizes, self.windows, strict=True)])

    @cached_property
    def output_shape(self) -> Shape:
        pooled = [axis.out for axis in self.axes]
        if not self._operator.keeps_pooled_axes():
            pooled = []
        return *self.shape[: self.dims.start], *pooled, *self.shape[self.dims.stop :]

    def axis_name(self, index: int) -> str:
        """Return the usual letter of a pooled axis, such as H for the first of two."""
        if self.dims == range(3, 4):
            return "C"  # TensorFlow's depthwise pooling, over the last axis of NHWC
        if len(self.dims) > 3:
            return f"D{index + 1}"
        return "DHW"[index - len(self.dims)]
