"""Runs plans on the CPU. Kernels are serial and release the GIL, so callers bring their own threads."""

import numpy as np

from poolserve.kernels.cpu.gradient import GradientProgram
from poolserve.kernels.cpu.program import Program, UnpoolProgram
from poolserve.kernels.cpu.warmup import fill_cache_in_background, warm_up
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Plan, Reduction

__all__ = [
    "compile_for",
    "estimate_seconds",
    "fill",
    "fill_cache_in_background",
    "is_compiled",
    "most_parts",
    "run",
    "scratch_bytes",
    "warm_up",
]


def run(plan: Plan, x: Array, positions: Array | None = None) -> tuple[Array, Array | None]:
    """Pool `x`, of any memory order and byte order, on the calling thread. `positions` is for unpooling."""
    if x.dtype != plan.dtype:
        x = x.astype(plan.dtype, order="C", casting="equiv")
    if x.shape != plan.input_shape or plan.backward:
        raise ValueError(
            "a gradient needs `fill`" if plan.backward else f"the plan is for shape {plan.input_shape}, not {x.shape}"
        )
    output = np.empty(plan.output_shape, plan.dtype)
    if positions is not None:
        if plan.reduction is not Reduction.UNPOOL:
            raise ValueError("positions are only for unpooling")
        indices = None
        given = positions.astype(np.int64, casting="same_kind", copy=False).ravel()
    elif plan.index_dtype is None:
        indices = given = None
    else:
        indices = np.empty(plan.output_shape, plan.index_dtype)
        given = indices.ravel()
    if plan.output_size:
        _program(plan).fill(x.ravel(), output.ravel(), given, 0, 1)
    return output, indices


def fill(plan: Plan, x: Array, output: Array, other: Array | None = None, part: int = 0, parts: int = 1) -> None:
    """Write share `part` of `parts` of the result into the caller's C-ordered, native-endian arrays.

    `x` is the first tensor of `plan.read`, and `other` its second or the indices that max pooling writes. Shares are
    disjoint and may run on any threads at once. Unpooling raises `PositionError`.
    """
    _check(x, plan.dtype, plan.output_size if plan.backward else plan.input_size)
    _check(output, plan.dtype, plan.result_size)
    if plan.index_dtype is not None:
        _check(other, plan.index_dtype, plan.output_size)
    elif plan.backward and "input" in plan.read:
        _check(other, plan.dtype, plan.input_size)
    if plan.output_size:
        _program(plan).fill(x.ravel(), output.ravel(), None if other is None else other.ravel(), part, parts)


def _check(array: Array | None, dtype: DType, size: int) -> None:
    if array is None or array.dtype != dtype or array.size != size or not array.flags.c_contiguous:
        raise ValueError(f"the plan needs a C-ordered array of {size} {dtype} cells")


def estimate_seconds(plan: Plan) -> float:
    """Return a rough time for the plan on one core. Finding it takes constant time."""
    return _program(plan).seconds if plan.output_size else 0.0


def most_parts(plan: Plan) -> int:
    """Return the most shares worth making. More would mostly reread the cells under each other's windows."""
    return _program(plan).most_parts if plan.output_size else 1


def scratch_bytes(plan: Plan) -> int:
    """Return the bytes that one call of `fill` allocates. Pooling takes at most 64 MiB or a twelfth of its tensors."""
    return _program(plan).scratch_bytes if plan.output_size else 0


def is_compiled(plan: Plan) -> bool:
    """Return whether the plan can run on any data without waiting for the compiler."""
    return not plan.output_size or all(routine.is_loaded for routine in _program(plan).routines)


def compile_for(plan: Plan) -> None:
    """Load the plan's routines now, which can take seconds. `run` and `fill` do so themselves if need be."""
    for routine in _program(plan).routines if plan.output_size else ():
        routine.run  # noqa: B018


def _program(plan: Plan) -> Program | UnpoolProgram | GradientProgram:
    program: Program | UnpoolProgram | GradientProgram | None = plan.memo.get("cpu")
    if program is None:
        if plan.reduction is Reduction.UNPOOL:
            program = UnpoolProgram(plan)
        elif plan.backward:
            program = GradientProgram(plan)
        else:
            program = Program(plan)
        plan.memo["cpu"] = program
    return program
