"""Unpooling in three kernels. Cells claim their targets with an atomic maximum, so the last of equal indices wins."""

from typing import NamedTuple

from numba import cuda

from poolserve.kernels.cuda.geometry import Divider, divide
from poolserve.kernels.cuda.primitives import atomic_max
from poolserve.kernels.plan import Array, Plan

CELL_COST = 16  # of an input or an output cell, in taps of pooling


class Scatter(NamedTuple):
    inputs: int
    group_size: Divider  # the input cells whose indices count from one origin: a plane's, or all
    limit: int  # the output cells of a group


def position_limit(plan: Plan) -> int:
    return plan.output_size if plan.indexing and plan.indexing.whole_tensor else plan.output_size // plan.outer


def clear(owners: Array, outputs: int) -> None:
    at = cuda.grid(1)
    while at < outputs:
        owners[at] = -1
        at += cuda.gridsize(1)


def claim(positions: Array, owners: Array, scatter: Scatter) -> None:
    cell = cuda.grid(1)
    while cell < scatter.inputs:
        if 0 <= positions[cell] < scatter.limit:
            group, _ = divide(cell, scatter.group_size)
            atomic_max(owners, group * scatter.limit + positions[cell], cell)
        cell += cuda.gridsize(1)


def gather(x: Array, owners: Array, y: Array, outputs: int) -> None:
    at = cuda.grid(1)
    while at < outputs:
        if owners[at] < 0:
            y[at] = 0
        else:
            y[at] = x[owners[at]]
        at += cuda.gridsize(1)


def pick_up(gradient: Array, positions: Array, result: Array, scatter: Scatter) -> None:
    """Compute unpooling's gradient: each cell takes the gradient that its index names."""
    cell = cuda.grid(1)
    while cell < scatter.inputs:
        result[cell] = gradient[divide(cell, scatter.group_size)[0] * scatter.limit + positions[cell]]
        cell += cuda.gridsize(1)
