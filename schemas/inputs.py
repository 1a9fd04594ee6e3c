"""An operator's input as its rules see it: a shape and a dtype, and the geometry that follows from them."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from poolserve.kernels.plan import Axis, Shape
from poolserve.schemas.geometry import Geometry
from poolserve.schemas.rules import Unavailable

if TYPE_CHECKING:
    from poolserve.schemas.base import Operator

FLOATS = ("float16", "float32", "float64")
NUMBERS = (*FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_NAMES: dict[Any, str] = {np.dtype(name): name for name in NUMBERS}  # `dtype.name` takes microseconds


class Input:
    """Reading what is absent or broken raises `Unavailable`. The geometry is worked out on first use."""

    shape: Shape
    dtype: str
    dims: range
    sizes: Shape
    windows: Sequence[Geometry]
    axes: tuple[Axis, ...]
    output_shape: Shape

    def __init__(self, model: "Operator", shape: Iterable[int] | None, dtype: DTypeLike | None) -> None:
        self._operator = model
        if shape is not None:
            self.shape = tuple(map(operator.index, shape))
            self.dtype = dtype if isinstance(dtype, str) else _NAMES.get(dtype) or np.dtype(dtype).name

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
                    outs = [axis.out for axis in self.axes]
                    self.output_shape = (*self.shape[: self.dims.start], *outs, *self.shape[self.dims.stop :])
                case _:
                    raise Unavailable("input")
            return self.__dict__[name]
