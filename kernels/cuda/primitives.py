"""Four GPU instructions that Numba's plain API lacks. The simulator runs their Python bodies instead.

Kernels take buffers as bare pointers, which cost less to pass and index than arrays. The simulator gets arrays.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import libdevice, types
from numba.cuda.extending import intrinsic, overload

from poolserve.kernels.plan import Array

LANES = 4  # the outputs that a thread computes side by side


def high_product(a: np.uint64, b: np.uint64) -> int:
    return int(a) * int(b) >> 64


def atomic_max(cells: Array, at: int, value: int) -> None:
    cells[at] = max(cells[at], value)


def load_lanes(cells: Array, at: int) -> tuple[Any, ...]:
    """Load `LANES` adjacent cells in one instruction, which needs them aligned as a whole."""
    assert at % LANES == 0
    return tuple(cells[at + lane] for lane in range(LANES))


def store_lanes(cells: Array, at: int, values: Array) -> None:
    assert at % LANES == 0
    for lane in range(LANES):
        cells[at + lane] = values[lane]


def _vector_at(builder: Any, cells: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(cells, [at]), ir.VectorType(cells.type.pointee, LANES).as_pointer())


@intrinsic
def _atomic_max(_: Any, cells: Any, at: Any, value: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.atomic_rmw("max", builder.gep(args[0], [args[1]]), args[2], "monotonic")

    return types.void(cells, at, cells.dtype), build


@intrinsic
def _load_lanes(_: Any, cells: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_vector_at(builder, *args))
        lanes = [builder.extract_element(vector, lane) for lane in map(ir.IntType(32), range(LANES))]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(cells.dtype, LANES)(cells, at), build


@intrinsic
def _store_lanes(_: Any, cells: Any, at: Any, values: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = _vector_at(builder, *args[:2])
        source = context.make_array(values)(context, builder, args[2]).data
        vector = target.type.pointee(None)
        for lane in map(ir.IntType(32), range(LANES)):
            value = context.cast(builder, builder.load(builder.gep(source, [lane])), values.dtype, cells.dtype)
            vector = builder.insert_element(vector, value, lane)
        builder.store(vector, target)

    return types.void(cells, at, values), build


overload(high_product, strict=False)(lambda a, b: lambda a, b: np.int64(libdevice.umul64hi(a, b)))
overload(atomic_max, strict=False)(lambda cells, at, value: lambda cells, at, value: _atomic_max(cells, at, value))
overload(load_lanes, strict=False)(lambda cells, at: lambda cells, at: _load_lanes(cells, at))
overload(store_lanes, strict=False)(lambda cells, at, values: lambda cells, at, values: _store_lanes(cells, at, values))
