"""Mistakes in the size and the spacing of windows."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import ClassVar

from poolserve.core.sizes import dims_text
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Axis
from poolserve.porting.comparison.causes.cause import Aspect, Cause, Change, Clues, register, sizes_text
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.messages.comparison import CauseKind
from poolserve.schemas.operator.geometry import Adaptive, Rounding, Sliding, ceil_div

_LARGEST_SOUGHT = 64  # a larger kernel, stride or dilation is tried only if it follows from the layer's own

Resize = Callable[[Sliding, int], Sliding]


class _WrongSize(Cause):
    """One number of a sliding window has another value."""

    aspect = Aspect.GEOMETRY
    is_parameter = True
    usual_sizes: ClassVar[range]

    @staticmethod
    def size_of(window: Sliding | Axis) -> int:
        raise NotImplementedError

    @staticmethod
    def resize(window: Sliding, size: int) -> Sliding:
        raise NotImplementedError

    def mix_ups(self, windows: list[Sliding]) -> Iterator[tuple[Sequence[int], str]]:
        """Yield the window's other numbers that may have been taken for this one, each with words for that."""
        yield from ()

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if not variant.sliding_windows:
            return
        for sizes, remark in self._guesses(variant, clues):
            if min(sizes) > 0:
                message = f"the {self.kind} is {sizes_text(sizes)}{remark}"
                yield Change(self, message, _resized(variant, self.resize, sizes))

    def advice(self, meant: Variant, dtype: DType) -> str:
        sizes = [self.size_of(axis) for axis in meant.axes]
        return f"use the {self.kind} {dims_text(sizes)}"

    def _guesses(self, variant: Variant, clues: Clues) -> Iterator[tuple[Sequence[int], str]]:
        """Yield a size for each axis, and a remark for the message."""
        windows = variant.sliding_windows
        own_sizes = [self.size_of(window) for window in windows]
        yield own_sizes[::-1], ", with its axes swapped"
        yield from self.mix_ups(windows)
        for size in (*self.usual_sizes, *own_sizes):
            yield [size] * len(windows), ""
        for step in (-1, 1):
            yield [size + step for size in own_sizes], ""
        for sizes in _sizes_for_observed_shape(variant, clues, self.resize):
            yield sizes, ""


@register
class WrongKernel(_WrongSize):
    """A kernel of 3x2 became 2x3, or one of 3 became 2."""

    kind = CauseKind.KERNEL
    usual_sizes = range(1, 8)

    @staticmethod
    def size_of(window: Sliding | Axis) -> int:
        return window.kernel

    @staticmethod
    def resize(window: Sliding, size: int) -> Sliding:
        return window._replace(kernel=size)

    def mix_ups(self, windows: list[Sliding]) -> Iterator[tuple[Sequence[int], str]]:
        yield [window.stride for window in windows], ", the stride's"

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        yield from super().changes(variant, clues)
        # A stride that was left out follows the kernel, so one wrong number changes both.
        windows = variant.sliding_windows
        if windows and all(window.stride == window.kernel for window in windows):
            for sizes in _sizes_for_observed_shape(variant, clues, _with_kernel_and_stride):
                message = f"the kernel and the stride are {sizes_text(sizes)}"
                yield Change(self, message, _resized(variant, _with_kernel_and_stride, sizes))


@register
class WrongStride(_WrongSize):
    """A stride that was left out is 2 for torch's kernel of 2, but 1 in ONNX."""

    kind = CauseKind.STRIDE
    usual_sizes = range(1, 5)

    @staticmethod
    def size_of(window: Sliding | Axis) -> int:
        return window.stride

    @staticmethod
    def resize(window: Sliding, size: int) -> Sliding:
        return window._replace(stride=size)

    def mix_ups(self, windows: list[Sliding]) -> Iterator[tuple[Sequence[int], str]]:
        yield [window.kernel for window in windows], ", the kernel's size"


@register
class WrongDilation(_WrongSize):
    """A dilation of 2 was lost, so a window reads the cells 0 and 1 in place of 0 and 2."""

    kind = CauseKind.DILATION
    usual_sizes = range(1, 4)

    @staticmethod
    def size_of(window: Sliding | Axis) -> int:
        return window.dilation

    @staticmethod
    def resize(window: Sliding, size: int) -> Sliding:
        return window._replace(dilation=size)


@register
class WrongAdaptivity(Cause):
    """Fixed windows stand in for adaptive ones, or the reverse.

    Adaptive pooling of 5 cells to 3 reads 0-1, 1-3 and 3-4. A kernel of 3 with stride 1 reads 0-2, 1-3 and 2-4.
    """

    kind = CauseKind.ADAPTIVE
    aspect = Aspect.GEOMETRY
    replaces_windows = True

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        if variant.sliding_windows:
            spread = tuple(Adaptive(axis.out) for axis in variant.axes)
            yield Change(
                self, "the windows are spread evenly, as in adaptive pooling", variant._replace(windows=spread)
            )
            whole = (Adaptive(1),) * len(variant.axes)
            yield Change(self, "each whole plane is pooled", variant._replace(windows=whole))
            return
        # A porter uses the same recipe on every axis.
        for windows in zip(*map(_fixed_stand_ins, variant.axes), strict=True):
            kernel = sizes_text([window.kernel for window in windows])
            stride = sizes_text([window.stride for window in windows])
            message = f"fixed windows of {kernel} with stride {stride} stand in for uneven ones"
            yield Change(self, message, variant._replace(windows=windows))

    def advice(self, meant: Variant, dtype: DType) -> str:
        return "pool with the layer's own windows; `translate` gives code for that"


def _fixed_stand_ins(axis: Axis) -> list[Sliding]:
    """Return what each of the usual recipes puts in place of an adaptive axis."""
    out = max(axis.out, 1)
    ratio_down = max(axis.size // out, 1)
    ratio_up = ceil_div(axis.size, out)
    kernel_to_the_end = max(axis.size - (out - 1) * ratio_down, 1)
    return [
        Sliding(kernel=kernel_to_the_end, stride=ratio_down),
        Sliding(kernel=ratio_down, stride=ratio_down),
        Sliding(kernel=ratio_up, stride=ratio_down),
        Sliding(kernel=ratio_up, stride=ratio_up, rounding=Rounding.CEIL),
        Sliding(kernel=ratio_up, stride=ratio_up),
    ]


def _with_kernel_and_stride(window: Sliding, size: int) -> Sliding:
    return window._replace(kernel=size, stride=size)


def _resized(variant: Variant, resize: Resize, sizes: Sequence[int]) -> Variant:
    return variant._replace(windows=tuple(map(resize, variant.sliding_windows, sizes)))


def _sizes_for_observed_shape(variant: Variant, clues: Clues, resize: Resize) -> Iterator[Sequence[int]]:
    """Yield each combination of sizes, one for each axis, with which the output has the observed shape."""
    outs = clues.sizes_to_reach(variant)
    if not outs:
        return
    limit = clues.most_per_axis(variant)
    choices = []
    for window, axis, out in zip(variant.sliding_windows, variant.axes, outs, strict=True):
        choices.append(_sizes_giving(out, window, resize, axis.size)[:limit])
    yield from itertools.product(*choices)


@lru_cache(1024)
def _sizes_giving(out: int, window: Sliding, resize: Resize, input_size: int) -> list[int]:
    """Return the sizes that give `out` windows. On 10 cells with stride 2, the kernels 3 and 4 both give 4."""
    return [size for size in range(1, _LARGEST_SOUGHT + 1) if resize(window, size).lower(input_size).out == out]
