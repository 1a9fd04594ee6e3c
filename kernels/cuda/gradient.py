"""The kernels of gradients. Each thread gathers one cell's sum in a fixed order, so the bits never vary."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda.extending import register_jitable

from poolserve.kernels.cuda.folds import raised
from poolserve.kernels.cuda.geometry import Divider, Walk, divide, locate
from poolserve.kernels.plan import Array, Lattice, covering

register_jitable(covering)


class Backwards(NamedTuple):
    """One axis of a (rows, axis, channels) tensor, from its windows back to its cells."""

    cells: int  # of the result
    walk: Walk
    lattice: Lattice
    size: Divider
    channels: Divider
    selects: bool  # only the cell that won a window gets its gradient
    weighted: bool
    counts_padding: bool
    divisor: float


def spread(gradient: Array, winners: Array, result: Array, step: Backwards) -> None:
    at, axis = cuda.grid(1), step.walk.axis
    while at < step.cells:
        rest, channel = divide(at, step.channels)
        row, cell = divide(rest, step.size)
        (window, count), total = covering(axis, step.lattice, cell), 0.0
        while count > 0:
            read = (row * axis.out + window) * step.channels.value + channel
            if not step.selects or winners[read] == at:
                weight = locate(step.walk, window, step.counts_padding)[2] if step.weighted else 1.0
                total += np.float64(gradient[read]) / weight
            window, count = window + step.lattice.period, count - 1
        result[at] = total / step.divisor
        at += cuda.gridsize(1)


class Slope(NamedTuple):
    """A factor of the chain rule through a p-norm: a power of its input or its output."""

    cells: int
    power: float
    signed: bool  # the power of the absolute value, with the sign
    stops_at_zero: bool


def weigh(gradient: Array, bases: Array, result: Array, slope: Slope) -> None:
    at = cuda.grid(1)
    while at < slope.cells:
        base: Any = np.float64(bases[at])
        sign = (1.0 if base > 0 else -1.0 if base < 0 else 0.0) if slope.signed else 1.0
        product = np.float64(gradient[at]) * sign * raised(abs(base) if slope.signed else base, slope.power)
        result[at] = 0.0 if slope.stops_at_zero and base == 0 else product
        at += cuda.gridsize(1)
