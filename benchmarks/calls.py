"""Time `poolserve.pool` beside the bare kernel that it runs: python -m benchmarks.calls

It fails if a repeated tiny call takes 10 microseconds, or if a large one costs a tenth more than its kernel.
"""

import sys
import timeit
from functools import partial

import torch

import poolserve
from poolserve.core.answers.validation import plan_for
from poolserve.kernels import cpu
from tests.support.messages import tensor

OPERATOR = "torch.nn.MaxPool2d"
PARAMS = {"kernel_size": 3, "stride": 2, "padding": 1}
TINY = (1, 1, 8, 8)
LARGE = (8, 64, 112, 112)


def measure(shape: tuple[int, ...]) -> list[float]:
    """The best microseconds of each column. The columns take turns."""
    x = tensor(*shape)
    pool = partial(poolserve.pool, OPERATOR, **PARAMS)
    kernel = partial(cpu.run, plan_for(OPERATOR, PARAMS, shape, x.dtype), x)
    columns = kernel, partial(pool, x, threads=1), partial(pool, torch.from_numpy(x), threads=1), partial(pool, x)
    repeats = 1000 if shape == TINY else 5
    rounds = [[timeit.timeit(column, number=repeats) / repeats * 1e6 for column in columns] for _ in range(30)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> int:
    print("| shape | kernel, µs | `threads=1` | a torch tensor, `threads=1` | every core |\n" + "|---" * 5 + "|")
    rows = {shape: measure(shape) for shape in (TINY, (1, 64, 112, 112), LARGE)}
    for shape, times in rows.items():
        print(f"| {'x'.join(map(str, shape))} | {' | '.join(f'{each:.1f}' for each in times)} |")
    return max(rows[TINY]) >= 10 or rows[LARGE][1] > 1.1 * rows[LARGE][0]


if __name__ == "__main__":
    sys.exit(main())
