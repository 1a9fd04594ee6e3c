"""Four vectors at a time, so that a loop whose length is only known at run time shares its overhead among them."""

from typing import Any

from poolserve.kernels.cpu.jit.linking import inlined
from poolserve.kernels.cpu.loops import vectors as v

Quad = tuple[Any, Any, Any, Any]  # of vectors, or of their offsets


@inlined
def identity() -> Quad:
    return v.identity(), v.identity(), v.identity(), v.identity()


@inlined
def combine(a: Quad, b: Quad) -> Quad:
    return v.combine(a[0], b[0]), v.combine(a[1], b[1]), v.combine(a[2], b[2]), v.combine(a[3], b[3])


@inlined
def _load(memory: Any, at: tuple[int, int], careful: bool) -> Any:
    return v.load_part(memory, at) if careful else v.load(memory, at)


@inlined
def load(memory: Any, at: int, offsets: Quad, careful: bool) -> Quad:
    """Load four vectors. The input may end within one of them only if `careful` is set."""
    a, b, c, d = (at, offsets[0]), (at, offsets[1]), (at, offsets[2]), (at, offsets[3])
    return _load(memory, a, careful), _load(memory, b, careful), _load(memory, c, careful), _load(memory, d, careful)


@inlined
def store(scratch: Any, at: int, offsets: Quad, vectors: Quad) -> None:
    for index in range(4):
        v.store(scratch, (at, offsets[index]), vectors[index])


@inlined
def prefetch(memory: Any, at: int, offsets: Quad) -> None:
    for index in range(0, 4, 1 if v.width() >= v.cache_line() else 2):
        v.prefetch(memory, (at, offsets[index]))
