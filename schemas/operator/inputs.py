"""An operator's input as its rules see it: a shape and a dtype, and the geometry that follows from them."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import DTypeLike

from poolserve.kernels.dtypes import name_of
from poolserve.kernels.plan import Axis, Shape
from poolserve.schemas.operator.geometry import Windows
from poolserve.schemas.operator.rules import Unusable


class Windowed(Protocol):
    """What an input needs of its operator."""

    def dims(self, ndim: int) -> range: ...

    def windows(self, x: "Input") -> Sequence[Windows]: ...

    def keeps_pooled_axes(self) -> bool: ...


class Input:
    """Reading what is absent or broken raises `Unusable`. The geometry is worked out on first use."""

    shape: Shape
    ndim: int  # it can still be read when the shape is broken
    dtype: str
    dims: range
    sizes: Shape
    windows: Sequence[Windows]
    axes: tuple[Axis, ...]
    output_shape: Shape

    def __init__(self, model: Windowed, shape: Iterable[int] | None, dtype: DTypeLike | None) -> None:
        self._operator = model
        if shape is not None:
            self.shape = tuple(map(operator.index, shape))
            self.ndim, self.dtype = len(self.shape), name_of(dtype)

    def axis_name(self, index: int) -> str:
        """The usual letter of a pooled axis."""
        if self.dims == range(3, 4):
            return "C"
        return "DHW"[index - len(self.dims)] if len(self.dims) <= 3 else f"D{index + 1}"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            match name:
                case "dims" | "sizes":
                    ndim = len(self.shape)
                    self.dims = self._operator.dims(ndim)
                    self.sizes = self.shape[self.dims.start : self.dims.stop]
                case "windows" | "axes" | "output_shape":
                    sizes, self.windows = self.sizes, self._operator.windows(self)
                    self.axes = tuple([window.lower(size) for window, size in zip(self.windows, sizes, strict=True)])
                    outs = [axis.out for axis in self.axes] * self._operator.keeps_pooled_axes()
                    self.output_shape = (*self.shape[: self.dims.start], *outs, *self.shape[self.dims.stop :])
                case _:
                    raise Unusable("input")
            return self.__dict__[name]
