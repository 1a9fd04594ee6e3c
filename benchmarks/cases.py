"""The table of kernel benchmarks, shared by the CPU and GPU commands. It imports only NumPy."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from poolserve.kernels.plan import Array, Axis, Divisor, Indexing, Norm, Plan, Reduction, Shape

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]


@dataclass(frozen=True)
class Case:
    """A call in torch's terms. `shape` is channels-first even when the data is not."""

    name: str
    reduction: str
    shape: Shape
    kernel: int | Shape = 0  # 0 for the whole plane
    stride: int | Shape = 1
    padding: int | Shape = 0
    dtype: str = "float32"
    dilation: int = 1
    ceil_mode: bool = False
    count_include_pad: bool = True
    indices: bool = False
    channels_last: bool = False
    adaptive: int = 0  # the output size, in place of a window
    power: float = 2.0
    nan: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def window(self) -> list[Shape]:
        """Kernel, stride and padding, each per axis."""
        values = self.kernel or self.shape[2:], self.stride, self.padding
        return [value if isinstance(value, tuple) else (value,) * self.rank for value in values]

    def _axis(self, size: int, kernel: int, stride: int, padding: int) -> Axis:
        if self.adaptive:
            return Axis.spread(size, self.adaptive)
        if self.reduction == "unpool":
            return Axis(size, (size - 1) * stride + kernel, kernel, stride)
        out = (size + 2 * padding - self.dilation * (kernel - 1) - 1 + (stride - 1) * self.ceil_mode) // stride + 1
        out -= (out - 1) * stride >= size + padding
        return Axis(size, out, kernel, stride, self.dilation, padding, padding)

    @cached_property
    def plan(self) -> Plan:
        axes = tuple(map(self._axis, self.shape[2:], *self.window))
        before, after = (self.shape[:1], self.shape[1:2]) if self.channels_last else (self.shape[:2], ())
        return Plan(
            Reduction(self.reduction),
            np.dtype(self.dtype),
            (*before, *(axis.size for axis in axes), *after),
            (*before, *(axis.out for axis in axes), *after),
            axes,
            self.channels_last,
            Divisor.PADDED if self.count_include_pad else Divisor.REAL,
            Indexing() if self.indices or self.reduction == "unpool" else None,
            Norm(self.power, absolute=False, rescale=True) if self.reduction == "lp" else None,
        )

    def make_input(self) -> Array:
        rng = np.random.default_rng(0)
        x = (rng.random(self.plan.input_shape, np.float32) * 100).astype(self.dtype)
        if self.nan:
            x.flat[rng.integers(0, x.size, x.size // 100)] = np.nan
        return x

    def make_positions(self) -> Array | None:
        """For unpooling: one cell of each window, as max pooling would have given."""
        if self.reduction != "unpool":
            return None
        rng = np.random.default_rng(1)
        axes = self.plan.axes
        grids = zip(np.indices(self.shape[2:]), axes, strict=True)
        cells = [grid * axis.stride + rng.integers(0, axis.kernel, self.shape) for grid, axis in grids]
        return np.ravel_multi_index(cells, [axis.out for axis in axes])


def with_torch(case: Case) -> Callable[..., Any]:
    """The case as a function of a torch tensor laid out like `make_input`, and of unpooling's positions."""
    from torch.nn import functional

    def named(name: str) -> Any:
        return getattr(functional, f"{name}{case.rank}d")

    kernel, stride, padding = case.window
    window = {"kernel_size": kernel, "stride": stride}
    extra = {"return_indices": True} if case.indices else {}
    if case.adaptive or not case.kernel:
        pool = partial(named(f"adaptive_{case.reduction}_pool"), output_size=case.adaptive or 1, **extra)
    elif case.reduction == "unpool":
        return partial(named("max_unpool"), **window)
    elif case.reduction == "lp":
        pool = partial(named("lp_pool"), norm_type=case.power, ceil_mode=case.ceil_mode, **window)
    else:
        extra |= (
            {"dilation": case.dilation} if case.reduction == "max" else {"count_include_pad": case.count_include_pad}
        )
        pool = partial(named(f"{case.reduction}_pool"), padding=padding, ceil_mode=case.ceil_mode, **window, **extra)
    if case.channels_last:
        return lambda x: pool(x.movedim(-1, 1)).movedim(1, -1)
    return (lambda x: pool(x)[0]) if case.indices else pool


STEM = Case("resnet stem", "max", (4, 64, 112, 112), 3, 2, 1)
INCEPTION = Case("inception avg", "avg", (4, 192, 35, 35), 3, 1, 1)
TABLE: dict[str, list[Case]] = {
    "float32 CNN layers": [
        STEM,
        INCEPTION,
        Case("vgg", "max", (1, 128, 112, 112), 2, 2),
        Case("inception max", "max", (4, 256, 28, 28), 3, 1, 1),
        Case("densenet avg", "avg", (4, 128, 56, 56), 2, 2),
        Case("yolo sppf", "max", (1, 256, 20, 20), 5, 1, 2),
        Case("yolo spp", "max", (1, 512, 19, 19), 13, 1, 6),
        Case("googlenet ceil", "max", (4, 192, 56, 56), 3, 2, ceil_mode=True),
        replace(INCEPTION, name="avg without pad", count_include_pad=False),
    ],
    "large windows": [
        Case("max 7", "max", (1, 8, 256, 256), 7, 1, 3),
        Case("max 31", "max", (1, 3, 512, 512), 31, 1, 15),
        Case("avg 31", "avg", (1, 3, 512, 512), 31, 1, 15),
        Case("avg 15 stride 4", "avg", (1, 16, 256, 256), 15, 4, 7),
    ],
    "strides, dilation, non-square": [
        *(Case(f"max stride {s}", "max", (2, 32, 150, 150), s, s) for s in range(3, 9)),
        Case("avg 5 stride 3", "avg", (8, 768, 17, 17), 5, 3),
        Case("max 2 stride 8", "max", (2, 32, 150, 150), 2, 8),
        Case("dilation 2", "max", (2, 64, 64, 64), 3, 1, 1, dilation=2),
        Case("dilation 12", "max", (2, 32, 97, 97), 5, 2, 2, dilation=12),
        Case("dilation 12 stride 1", "max", (2, 32, 97, 97), 3, 1, 1, dilation=12),
        Case("1x7", "max", (4, 64, 60, 60), (1, 7), 1, (0, 3)),
        Case("7x1", "avg", (4, 64, 60, 60), (7, 1), 1, (3, 0)),
        Case("2x3 stride 2x1", "max", (4, 128, 16, 100), (2, 3), (2, 1), (0, 1)),
    ],
    "global": [
        Case("global avg 7x7", "avg", (8, 2048, 7, 7)),
        Case("global max 14x14", "max", (8, 512, 14, 14)),
        Case("global avg 224x224", "avg", (1, 32, 224, 224)),
    ],
    "small planes": [
        Case("7x7 max 3", "max", (8, 832, 7, 7), 3, 1, 1),
        Case("7x7 avg 3 stride 2", "avg", (8, 1024, 7, 7), 3, 2, 1),
        Case("14x14 max 2", "max", (8, 512, 14, 14), 2, 2),
        Case("14x14 avg 3", "avg", (8, 512, 14, 14), 3, 1, 1),
    ],
    "extreme shapes": [
        Case("4096x4096", "max", (1, 1, 4096, 4096), 3, 2, 1),
        Case("4096x4096 avg 9", "avg", (1, 1, 4096, 4096), 9, 1, 4),
        Case("very tall", "max", (1, 2, 100_000, 4), 3, 1, 1),
        Case("very wide", "max", (1, 2, 4, 100_000), 3, 2, 1),
        Case("one long row", "avg", (1, 1, 1_000_000), 41, 1, 20),
    ],
    "tiny calls": [
        Case("tiny max", "max", (1, 1, 4, 4), 2, 2),
        Case("tiny avg", "avg", (1, 3, 8, 8), 3, 1, 1),
        Case("tiny indices", "max", (1, 1, 8, 8), 2, 2, indices=True),
    ],
    "NHWC": [
        replace(STEM, name="NHWC stem", channels_last=True),
        replace(INCEPTION, name="NHWC avg", channels_last=True),
        Case("NHWC vgg", "max", (1, 128, 112, 112), 2, 2, channels_last=True),
        Case("NHWC rgb", "avg", (2, 3, 224, 224), 3, 2, 1, channels_last=True),
        Case("NHWC global", "avg", (8, 2048, 7, 7), channels_last=True),
        Case("NHWC spp", "max", (1, 512, 19, 19), 13, 1, 6, channels_last=True),
    ],
    "other dtypes": [
        *(replace(STEM, name=f"stem {dtype}", shape=(1, 64, 112, 112), dtype=dtype) for dtype in INTEGERS),
        *(
            replace(case, name=f"{case.name} {dtype}", dtype=dtype)
            for dtype in ("float16", "float64")
            for case in (STEM, INCEPTION)
        ),
    ],
    "indices and NaN": [
        Case("segnet indices", "max", (1, 64, 180, 240), 2, 2, indices=True),
        Case("indices float64", "max", (1, 64, 112, 112), 3, 2, 1, "float64", indices=True),
        Case("indices 13", "max", (1, 64, 38, 38), 13, 1, 6, indices=True),
        replace(STEM, name="stem with NaN", nan=True),
        replace(INCEPTION, name="avg with NaN", nan=True),
    ],
    "1-D and 3-D": [
        Case("1-d max", "max", (16, 128, 1000), 3, 2, 1),
        Case("1-d avg", "avg", (16, 128, 1000), 4, 4),
        Case("c3d", "max", (1, 64, 16, 56, 56), 2, 2),
        Case("3-d resnet", "max", (1, 32, 32, 48, 48), 3, 2, 1),
        Case("3-d avg 7", "avg", (1, 4, 48, 48, 48), 7, 1, 3),
    ],
    "adaptive, p-norm, unpool": [
        Case("adaptive avg 7", "avg", (8, 256, 17, 23), adaptive=7),
        Case("adaptive avg 6", "avg", (1, 256, 97, 97), adaptive=6),
        Case("adaptive max 5", "max", (4, 128, 38, 38), adaptive=5),
        Case("2-norm", "lp", (2, 64, 56, 56), 3, 2),
        Case("2-norm stride 1", "lp", (2, 64, 56, 56), 3, 1),
        Case("3-norm", "lp", (2, 64, 56, 56), 3, 2, power=3.0),
        Case("1.5-norm", "lp", (2, 64, 56, 56), 2, 2, power=1.5),
        Case("unpool", "unpool", (1, 64, 90, 120), 2, 2),
    ],
}
CASES = [case for cases in TABLE.values() for case in cases]

_NAMED = {case.name: case for case in CASES}
# The README's headline figure is the geometric mean over these.
TYPICAL = [
    replace(STEM, shape=(8, 64, 112, 112)),
    replace(STEM, name="resnet stem, batch 1", shape=(1, 64, 112, 112)),
    *map(_NAMED.__getitem__, ["vgg", "inception max", "yolo sppf", "yolo spp", "max stride 3", "max 31"]),
    INCEPTION,
    _NAMED["densenet avg"],
    Case("classifier head", "avg", (8, 2048, 7, 7), 7),
    *map(_NAMED.__getitem__, ["avg 31", "segnet indices"]),
    replace(STEM, name="stem indices", shape=(1, 64, 112, 112), indices=True),
    *map(_NAMED.__getitem__, ["resnet stem float16", "inception avg float16", "c3d", "3-d resnet"]),
    Case("3-d uint8", "max", (1, 16, 32, 96, 96), 3, 2, 1, "uint8"),
]


def resized(case: Case, rng: random.Random) -> Case:
    """With every size but the batch moved by up to a quarter. A window over the whole plane stays one."""
    batch, channels, *sizes = case.shape[0], *(round(size * rng.uniform(0.8, 1.25)) for size in case.shape[1:])
    if case.kernel == case.shape[-1]:
        return replace(case, shape=(batch, channels, *sizes[-1:] * case.rank), kernel=sizes[-1])
    return replace(case, shape=(batch, channels, *sizes))


def random_cases(seed: int, count: int) -> list[Case]:
    """Shapes and windows that nobody has tuned to, of about half a million cells."""
    rng = random.Random(seed)
    cases = []
    for _ in range(count):
        rank = rng.choice([1, 2, 2, 2, 2, 3])
        reduction = rng.choice(["max", "avg"])
        sizes = [round(2 ** rng.uniform(2, (13, 9, 6)[rank - 1])) for _ in range(rank)]
        kernel = tuple(min(round(2 ** rng.uniform(0.4, 3.5)), size) for size in sizes)
        stride = tuple(rng.choice([1, 2, rng.randint(1, taps)]) for taps in kernel)
        padding = tuple(rng.choice([0, taps // 2]) for taps in kernel)
        shape = (1, max(500_000 // math.prod(sizes), 1), *sizes)
        dtype = rng.choice(["float32"] * 3 + ["float16", "float64"])
        last = rank == 2 and rng.random() < 0.2
        name = f"{reduction} {dtype} k{kernel} s{stride} p{padding}{' NHWC' if last else ''}".replace(", ", ",")
        cases.append(Case(name, reduction, shape, kernel, stride, padding, dtype, channels_last=last))
    return cases
