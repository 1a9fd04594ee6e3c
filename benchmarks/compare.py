"""How long a comparison takes over HTTP, beside pooling the same input: python -m benchmarks.compare [SHAPE...]"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import poolserve
from benchmarks.timing import best_times
from poolserve.client import Client
from poolserve.kernels.plan import Array
from tests.support.messages import tensor
from tests.support.server import running

SHAPES = ("1x8x16x16", "1x64x112x112", "8x64x112x112", "1x2x1800x1800")
MOST_TIMES_POOLING = 20  # for 25 MB or more
LAYER: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
MAX = "torch.nn.MaxPool2d"
AVG = "torch.nn.AvgPool2d"


def mistakes(x: Array) -> Iterator[tuple[str, str, Array, int]]:
    """Each with its operator, its output and how many kinds its cause has."""

    def pool(operator: str, x: Array = x, **changed: Any) -> Any:
        return poolserve.pool(operator, x, **LAYER | changed)

    spoilt = pool(AVG)
    spoilt.flat[spoilt.size // 3] = 9
    yield "a match", AVG, pool(AVG, x.astype(np.float64)).astype(np.float32), 0
    yield "divisor", AVG, pool(AVG, count_include_pad=False), 1
    yield "layout", MAX, np.ascontiguousarray(pool(MAX).transpose(0, 2, 3, 1)), 1
    yield "float16", AVG, pool(AVG, x.astype(np.float16)), 1
    yield "ceil in float16", AVG, pool(AVG, x.astype(np.float16), ceil_mode=True), 2
    yield "one spoilt cell", AVG, spoilt, 0
    yield "noise", MAX, pool(MAX) + tensor(*spoilt.shape), 0


def main(shapes: list[str]) -> bool:
    is_fast = True
    print("| input | mistake | pool, ms | compare, ms | ratio |\n|---|---|---|---|---|")
    with running() as server, Client(server.url) as client:
        for shape in shapes:
            x = tensor(*map(int, shape.split("x")))
            for name, operator, observed, kinds in mistakes(x):
                compare = partial(client.compare, operator, x, observed, **LAYER)
                assert [len(cause.kinds) for cause in compare().causes[:1]] == ([kinds] if kinds else []), name
                times = best_times({"pool": partial(client.pool, operator, x, **LAYER), "compare": compare}, 3)
                ratio = times["compare"] / times["pool"]
                is_fast &= x.nbytes < 25e6 or ratio <= MOST_TIMES_POOLING
                print(f"| {shape} | {name} | {times['pool'] * 1e3:.1f} | {times['compare'] * 1e3:.1f} | {ratio:.1f} |")
    return is_fast


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or list(SHAPES)))
