"""Pooling to be done, free of how any operator's parameters spell it, at one size or at every size."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolserve.core.layers.canonical import (
    IDENTITY,
    CountedPadding,
    Weight,
    canonical_windows,
    declared_after,
    weight_of,
)
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Axis, Divisor, Indexing, Reduction, Shape
from poolserve.schemas.operator.geometry import Adaptive, Sliding, Windows, ceil_div, cells, counted, empty_window

WHOLE = Adaptive(1)  # one window holds every cell


@dataclass(frozen=True)
class PooledAxis:
    """An axis with windows. Two of them compute the same if their `canonical` and `weight` are equal.

    An axis whose size is fixed has one entry in `sizes`. If it varies, the given size comes first and the probe sizes
    follow: a few that stand for all others, and at each of which a target's call must be legal.
    """

    window: Windows
    sizes: tuple[int, ...]
    divisor: Divisor | None = None  # None for a plain sum, or a maximum

    @classmethod
    def varying(cls, window: Windows, size: int, probe_sizes: Iterable[int], divisor: Divisor | None) -> "PooledAxis":
        """Return an axis whose size varies. The given size is its last probe size, so it has one even if none came."""
        return cls(window, (size, *probe_sizes, size), divisor)

    @property
    def size(self) -> int:
        return self.sizes[0]

    @property
    def varies(self) -> bool:
        """Whether the size varies, which is when there are probe sizes."""
        return len(self.sizes) > 1

    @cached_property
    def lowered(self) -> Axis:
        """The windows at the given size, as sliding ones if they can be."""
        axis = self.window.lower(self.size)
        if axis.adaptive and axis.out > 0:
            return _as_sliding(axis)
        if axis.kernel == 1 and axis.dilation > 1:
            return replace(axis, dilation=1)
        return axis

    @cached_property
    def canonical(self) -> Windows:
        """The one spelling of these windows: sliding ones that round down, wherever those will do.

        A fixed size makes more spellings equal. On 8 cells, a kernel of 3 with stride 2 has a pad of (0, 1) both under
        ceil and under SAME.
        """
        if self.varies:
            return canonical_windows(self.window)
        axis = self.lowered
        if axis.adaptive:
            return Adaptive(axis.out)
        if self.is_whole:
            return IDENTITY if self.size == 1 else WHOLE
        return Sliding(axis.kernel, axis.stride, axis.dilation, axis.pad_before, max(axis.past_end, 0))

    @cached_property
    def weight(self) -> Weight:
        """This axis's factor of a window's divisor: a number if all windows have the same, else which cells count."""
        if self.divisor is None:
            return 1
        axis = self.lowered
        if not self.varies:
            if axis.out == 1:
                return max(counted(axis, self.divisor, 0), 1)
            if axis.adaptive and axis.out > 0 and not self.has_short_windows:
                return self.longest_window
        return weight_of(self.canonical, declared_after(self.window, axis), self.divisor)

    @property
    def has_constant_weight(self) -> bool:
        return not isinstance(self.weight, CountedPadding)

    @property
    def longest_window(self) -> int:
        """The cells of the longest adaptive window. The 3 windows over 8 cells have 3, 4 and 3."""
        out = self.lowered.out
        return ceil_div(self.size + out - math.gcd(self.size, out), out)

    @property
    def has_short_windows(self) -> bool:
        """Whether some adaptive windows have fewer cells than others."""
        return self.longest_window > ceil_div(self.size, self.lowered.out)

    @property
    def is_idle(self) -> bool:
        """Whether pooling leaves every cell as it is."""
        return self.canonical == IDENTITY and self.weight == 1

    @property
    def is_whole(self) -> bool:
        """Whether the size is fixed, and one window holds every cell."""
        return not self.varies and self.lowered.out == 1 and len(cells(self.lowered, 0)) == self.size

    @property
    def is_tiling(self) -> bool:
        """Whether the windows lie side by side from the first cell on."""
        window = self.canonical
        if isinstance(window, Sliding):
            return window == Sliding(window.kernel, stride=window.kernel)
        return window == WHOLE

    @property
    def can_have_empty_window(self) -> bool:
        """Whether a window holds no cell, at the given size or at any other that the axis can have."""
        window = self.canonical
        if self.varies and isinstance(window, Sliding) and max(window.before, window.after) >= window.extent:
            return True  # the padding at one end is long enough for a whole window
        return empty_window(self.lowered) is not None

    def after_pooling(self) -> "PooledAxis":
        """Return the output's axis, with nothing left to do."""
        return PooledAxis(IDENTITY, tuple(self.window.lower(size).out for size in self.sizes))

    def without_divisor(self) -> "PooledAxis":
        return PooledAxis(self.window, self.sizes)


def _as_sliding(axis: Axis) -> Axis:
    """Return sliding windows with the same cells as these adaptive ones, or the axis itself if there are none.

    The 3 windows over 7 cells are a kernel of 3 with stride 2. Over 8 cells they are a kernel of 4 with stride 3 and a
    pad of (1, 1).
    """
    size = axis.size
    out = axis.out
    if size == 1:
        return Axis(size, out, kernel=out, pad_before=out - 1, pad_after=out - 1)
    share, rest = divmod(size, out)
    if rest == 1:
        return Axis(size, out, kernel=share + 1, stride=share)
    if rest == out - 1:
        return Axis(size, out, kernel=share + 2, stride=share + 1, pad_before=1, pad_after=1)
    return axis


class UnpooledAxis(NamedTuple):
    """An axis without windows, such as the batch or the channels."""

    size: int
    varies: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.size,)


TensorAxes = tuple[PooledAxis | UnpooledAxis, ...]


@dataclass(frozen=True)
class PoolingSpec:
    """Pooling to be done: each window's maximum, or its sum or norm over the product of the axes' weights."""

    axes: TensorAxes  # all of the tensor's
    reduction: Reduction
    power: float = 1  # of a norm
    indexing: Indexing | None = None
    fill: int | float = 0  # what a window with no cell gives, and so what padding must hold
    repeats_cells: bool = False  # whether a maximum's windows are filled up with their own cells, and not with `fill`

    @cached_property
    def pooled(self) -> dict[int, PooledAxis]:
        """The pooled axes, by their places in the tensor."""
        return {dim: axis for dim, axis in enumerate(self.axes) if isinstance(axis, PooledAxis)}

    @property
    def active(self) -> dict[int, PooledAxis]:
        """The pooled axes that are not idle."""
        return {dim: axis for dim, axis in self.pooled.items() if not axis.is_idle}

    @property
    def has_constant_weight(self) -> bool:
        return all(axis.has_constant_weight for axis in self.pooled.values())

    @property
    def is_adaptive(self) -> bool:
        """Whether the windows were given by their number, as those of an adaptive or a global pool are."""
        return any(isinstance(axis.window, Adaptive) for axis in self.pooled.values())

    @property
    def can_have_empty_window(self) -> bool:
        return any(axis.can_have_empty_window for axis in self.pooled.values())

    def with_axes(self, changed: Mapping[int, PooledAxis]) -> "PoolingSpec":
        """Return a copy with other axes at some places."""
        return replace(self, axes=tuple(changed.get(dim, axis) for dim, axis in enumerate(self.axes)))


def constant_weight(axes: Iterable[PooledAxis]) -> int:
    """Return the product of those weights that are the same for all windows."""
    return math.prod(axis.weight for axis in axes if isinstance(axis.weight, int))


def probe_shapes(axes: TensorAxes) -> list[Shape]:
    """Return the given shape, and then the others at which a call must be legal.

    Axes with the sizes (2,) and (8, 3, 9) give (2, 8), (2, 3) and (2, 9).
    """
    sizes_by_axis = [axis.sizes for axis in axes]
    shapes = []
    for probe in range(max(map(len, sizes_by_axis))):
        shapes.append(tuple(sizes[probe % len(sizes)] for sizes in sizes_by_axis))
    return shapes
