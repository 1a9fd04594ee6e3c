"""What each algorithm declares, so that `program` can compare them and run the cheapest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from poolserve.kernels.cpu.geometry import Box, Geometry, Workload
from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.plan import Array


class Setup(NamedTuple):
    """How a kernel will go about one workload."""

    details: Any  # the loop's last argument, such as its tile sizes
    counts: tuple[int, ...]  # how many of what a `Box` counts there are, on each axis
    scratch_cells: int = 0
    constants: Array | None = None  # a table that the loop gets in place of scratch space


class Kernel(NamedTuple):
    name: str  # of its files in the cache
    # Numba code that computes one box of outputs. It takes the input, the output and the scratch space first.
    loop: Callable[[Any, Any, Any, Workload, Box, Any], None]
    # An estimate in constant time. It is infinite for a geometry that the loop cannot run.
    cycles: Callable[[Geometry, Lanes], float]
    # The most additions that go into one running total, which decides whether float32 is precise enough.
    longest_chain: Callable[[Geometry, Lanes], int]
    set_up: Callable[[Geometry, Lanes, Workload], Setup]


def unrolling(loop: Callable[..., None], sizes: list[Any]) -> Callable[[Any, tuple[Any, ...]], None]:
    """Return kernel code that calls `loop(size, *arguments)`, with an unrolled copy of it for each of `sizes`."""

    def trying(otherwise: Callable[..., None], known: Any) -> Callable[..., None]:
        return inlined(lambda size, arguments: loop(known, *arguments) if size == known else otherwise(size, arguments))

    return functools.reduce(trying, sizes, inlined(lambda size, arguments: loop(size, *arguments)))
