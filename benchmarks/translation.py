"""How long a translation takes: python -m benchmarks.translation [--seed N] [--count N]

Usual layers are those of common networks. Hard ones have random windows, from 1 cell to a million, in every dtype.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import poolserve
from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.schemas.targets import FRAMEWORKS

Layer = tuple[str, list[int], str, dict[str, Any]]
TARGETS = (*FRAMEWORKS, "ascend.Pooling")
USUAL_SECONDS = 0.02
HARD_SECONDS = 1


def usual_layers(rng: random.Random) -> Iterator[Layer]:
    size = rng.randint(7, 224)
    channels = rng.choice([3, 64, 512])
    stride = rng.choice([1, 2, 2])
    first = [1, channels, size, size]
    last = [1, size, size, channels]
    kernel = rng.choice([2, 3, 3, 5])
    window = {"kernel_size": kernel, "stride": stride, "padding": rng.choice([0, kernel // 2])}
    for name in ("MaxPool2d", "AvgPool2d"):
        yield f"torch.nn.{name}", first, "float32", window | {"ceil_mode": rng.random() < 0.5}
    yield "torch.nn.MaxPool2d", first, "float32", window | {"return_indices": True}
    yield "torch.nn.AvgPool3d", [*first, 16], "float32", window
    yield "torch.nn.AdaptiveAvgPool2d", first, "float32", {"output_size": rng.choice([1, 2, 3, 6, 7])}
    for name in ("MaxPooling2D", "AveragePooling2D"):
        yield f"keras.layers.{name}", last, "float32", {"pool_size": kernel, "strides": stride, "padding": "same"}


def hard_layers(rng: random.Random) -> Iterator[Layer]:
    def sizes(count: int) -> list[int]:
        return [rng.randint(1, rng.choice([3, 100, 1000, 10**6])) for _ in range(count)]

    rank = rng.randint(1, 3)
    shape = [2, 3, *sizes(rank)]
    ceil = {"ceil_mode": rng.randint(0, 1)}
    node = {
        "kernel_shape": sizes(rank),
        "strides": sizes(rank),
        "pads": sizes(2 * rank),
        "dilations": [1] * rank,
    } | ceil
    node["dilations"][0] = rng.choice([1, 2, 1000])
    yield "onnx.MaxPool", shape, rng.choice([*FLOATS, "int8"]), node | {"return_indices": rng.random() < 0.5}
    yield "onnx.AveragePool", shape, rng.choice(FLOATS), node | {"count_include_pad": rng.randint(0, 1)}
    yield "onnx.LpPool", shape, rng.choice(FLOATS), node
    yield f"torch.nn.AdaptiveAvgPool{rank}d", shape, rng.choice(FLOATS), {"output_size": sizes(rank)}
    yield f"torch.nn.MaxPool{rank}d", shape, rng.choice(NUMBERS), {"kernel_size": sizes(rank), "ceil_mode": True}


def seconds(layers: list[Layer]) -> list[float]:
    found = []
    for source, shape, dtype, params in layers:
        for target in TARGETS if poolserve.validate(source, shape, dtype, **params).valid else ():
            start = time.perf_counter()
            poolserve.translate(source, target, shape, dtype, **params)
            found.append(time.perf_counter() - start)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=50, help="rounds of each kind")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    is_slow = False
    seconds(list(usual_layers(rng)))  # the first call of each model builds its validator
    for kind, make, limit in (("usual", usual_layers, USUAL_SECONDS), ("hard", hard_layers, HARD_SECONDS)):
        times = seconds([layer for _ in range(args.count) for layer in make(rng)])
        figures = {
            "median": statistics.median(times),
            "99%": statistics.quantiles(times, n=100)[-1],
            "worst": max(times),
        }
        print(f"{len(times)} {kind}: " + ", ".join(f"{name} {each * 1e3:.1f} ms" for name, each in figures.items()))
        is_slow |= figures["99%"] > limit or max(times) > HARD_SECONDS  # a garbage collection can take 10 ms
    return int(is_slow)


if __name__ == "__main__":
    sys.exit(main())
