"""Geometries far from any real layer."""

import math
import random

import numpy as np

from poolserve.kernels.plan import MAX_PARAMETER, Axis, Divisor, Indexing, Norm, Plan, Reduction

# Operator, parameters, shape and dtype.
NAMED = [
    ("onnx.AveragePool", {"kernel_shape": [10**8], "pads": [10**8 - 1] * 2}, (1, 1, 1000), "float16"),
    ("onnx.MaxPool", {"kernel_shape": [10**8], "pads": [10**8 - 1] * 2}, (1, 1, 1000), "float16"),
    ("onnx.MaxPool", {"kernel_shape": [1], "pads": [0, 5 * 10**8]}, (1, 1, 1), "int8"),
    ("torch.nn.AvgPool1d", {"kernel_size": 32 * 10**6 + 1, "stride": 1, "padding": 16 * 10**6}, (1, 32 * 10**6), "f4"),
    ("torch.nn.AvgPool2d", {"kernel_size": 4095, "stride": 1, "padding": 2047}, (1, 4096, 4096), "float32"),
    ("torch.nn.MaxPool3d", {"kernel_size": 255, "stride": 1, "padding": 127}, (1, 256, 256, 256), "float32"),
    ("torch.nn.AdaptiveMaxPool2d", {"output_size": [10**6, 1]}, (1, 1, 10**6), "float32"),
]


def _up_to(rng: random.Random, largest: float) -> int:
    """Evenly spread over the orders of magnitude, with both ends favoured."""
    return max(int(largest ** min(max(rng.uniform(-0.2, 1.2), 0), 1)), 1)


def _factors(rng: random.Random, total: int, count: int) -> list[int]:
    factors: list[int] = []
    for left in reversed(range(count)):
        room = total / math.prod(factors)
        factors.append(_up_to(rng, room) if left or rng.random() < 0.3 else max(int(room), 1))
    return rng.sample(factors, count)


def _random_axis(rng: random.Random, size: int, out: int, may_adapt: bool) -> Axis:
    """Padding makes up whatever the windows need."""
    if may_adapt and rng.random() < 0.15:
        return Axis.spread(size, out)
    stride = rng.choice([1, 1, max(size // out, 1), _up_to(rng, MAX_PARAMETER // 2 // out)])
    travel = (out - 1) * stride
    extent = rng.choice([_up_to(rng, size), size, travel + 1, abs(size - travel) + 1, _up_to(rng, MAX_PARAMETER // 2)])
    dilation = rng.choice([1, 1, _up_to(rng, extent)])
    kernel = (extent - 1) // dilation + 1
    padding = max(travel + (kernel - 1) * dilation + 1 - size, 0)
    before = rng.choice([0, padding // 2, padding // 2, padding])
    return Axis(size, out, kernel, stride, dilation, before, padding - before)


def random_plan(rng: random.Random, cells: int, dtypes: tuple[str, ...] = ("f2", "f4", "f8", "u1", "i8")) -> Plan:
    """A plan with up to `cells` cells in its input and as many in its output."""
    dtype, rank = np.dtype(rng.choice(dtypes)), rng.randint(1, 3)
    reduction = Reduction(rng.choice(["max", "max", "avg", "avg", "lp"]) if dtype.kind == "f" else "max")
    indexing = Indexing() if reduction is Reduction.MAX and rng.random() < 0.3 else None
    planes, channels = (_up_to(rng, cells) if rng.random() < 0.2 else 1, not indexing and rng.random() < 0.5)
    sizes, outs = (_factors(rng, cells // planes, rank) for _ in range(2))
    axes = tuple(_random_axis(rng, *pair, reduction is not Reduction.LP) for pair in zip(sizes, outs, strict=True))
    shapes = [(1, *sides, planes) if channels else (planes, *sides) for sides in (sizes, outs)]
    norm = Norm(rng.choice([2.0, 1.5]), True, False) if reduction is Reduction.LP else None
    return Plan(reduction, dtype, shapes[0], shapes[1], axes, channels, rng.choice(list(Divisor)), indexing, norm)
