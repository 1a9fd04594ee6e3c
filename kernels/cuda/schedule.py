"""A plan as kernel launches over regions of one device buffer. Making a schedule needs no GPU."""

import math
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cuda import scatter
from poolserve.kernels.cuda.folds import SMALL, SUMS, Fold, Specialisation, Terms
from poolserve.kernels.cuda.geometry import AxisTuple, Divider, Numbering, Sweep, Walk
from poolserve.kernels.cuda.passes import FULL_GPU, Pass, choose_passes
from poolserve.kernels.cuda.pooling import pooling_kernel
from poolserve.kernels.cuda.primitives import LANES
from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction

_ALIGNMENT = 256
_MOST_ROUNDS = 8  # of planes for one thread
_POWER_COST = 30  # of a general power, in taps
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class Region(NamedTuple):
    offset: int
    size: int
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        """With room for the last unrolled row to overrun."""
        return (self.size + SMALL - 1) * self.dtype.itemsize


class Launch(NamedTuple):
    kernel: Callable[..., None]
    threads: int
    regions: tuple[Region, ...]
    constants: tuple[Any, ...]


class Schedule:
    """For `planes` of the plan's planes. On the device, indices are always int64."""

    def __init__(self, plan: Plan, planes: int) -> None:
        self.nbytes = 0
        self.launches: list[Launch] = []
        self.x = self._reserve(plan.input_size // plan.outer * planes, plan.dtype)
        self.output = self._reserve(plan.output_size // plan.outer * planes, plan.dtype)
        if plan.reduction is Reduction.UNPOOL:
            self.indices = self._reserve(self.x.size, _INT64)
            self.cost = self._add_unpooling(plan)
        else:
            self.indices = self._reserve(self.output.size if plan.indexing else 0, _INT64)
            self.cost = self._add_pooling(plan, choose_passes(plan, planes))
        self.copied_bytes = self.x.nbytes + self.output.nbytes + self.indices.nbytes

    def _reserve(self, size: int, dtype: np.dtype[Any]) -> Region:
        region = Region(self.nbytes, size, dtype)
        self.nbytes += -(-region.nbytes // _ALIGNMENT) * _ALIGNMENT
        return region

    def _add_unpooling(self, plan: Plan) -> int:
        limit = scatter.position_limit(plan)
        layout = scatter.Scatter(self.x.size, Divider.by(self.x.size * limit // self.output.size), limit)
        outputs, owners = self.output.size, self._reserve(self.output.size, _INT64)
        x, y = (region._replace(dtype=np.dtype(f"u{plan.dtype.itemsize}")) for region in (self.x, self.output))
        self.launches += [
            Launch(scatter.clear, -(-outputs // LANES), (owners,), (outputs,)),
            Launch(scatter.claim, x.size, (self.indices, owners), (layout,)),
            Launch(scatter.gather, -(-outputs // LANES), (x, owners, y), (outputs,)),
        ]
        return scatter.CELL_COST * (x.size + outputs)

    def _add_pooling(self, plan: Plan, passes: list[Pass]) -> int:
        source, carried, numbering, cost = self.x, self.indices, _numbering(plan), 0
        for at, step in enumerate(passes):
            last = at == len(passes) - 1
            fold, terms = _reduction(plan, step, at == 0, last)
            target, indices = self.output, self.indices
            if not last:
                target = self._reserve(step.outputs, _FLOAT64 if fold in SUMS else plan.dtype)
                indices = self._reserve(step.outputs if plan.indexing else 0, _INT64)
            wide = step.channels % LANES == 0 and fold is not Fold.ARGMAX
            adjacent = step.channels == step.axes[-1].dilation == 1
            plain = plan.norm is None and not plan.through_float16
            unrolled = len(passes) == 1 and step.small and plain and (wide or adjacent)
            variant = Specialisation(fold, source.dtype, target.dtype, wide, unrolled)
            sweep = _sweep(step, variant, fold in SUMS and plan.division[0] is Divisor.PADDED)
            regions = source, carried, target, indices
            self.launches.append(Launch(pooling_kernel(variant), sweep.threads, regions, (sweep, terms, numbering)))
            cost += step.cost * (1 if terms.power in (-1, 1, 2) else _POWER_COST)
            source, carried = target, indices
        return cost


def _numbering(plan: Plan) -> Numbering:
    indexing, sizes = plan.indexing or Indexing(), [axis.size for axis in plan.axes]
    depth, height, width = [1] * (3 - len(sizes)) + sizes
    plane, layer, row = map(Divider.by, (depth * height * width, height * width, width))
    return Numbering(plane, layer, row, depth, height, indexing.whole_tensor, indexing.column_major)


def _reduction(plan: Plan, step: Pass, first: bool, last: bool) -> tuple[Fold, Terms]:
    """The first pass transforms terms, each divides by its own axes' weights, and the last takes the root."""
    if plan.reduction is Reduction.MAX:
        empty = -np.inf if plan.empty_maximum is None else float(plan.empty_maximum)
        return Fold.ARGMAX if plan.indexing else Fold.MAX, Terms(empty, carried=not first)
    if (norm := plan.norm) and math.isinf(norm.power):
        return Fold.MAGNITUDE, Terms(power=math.copysign(1, norm.power))
    counted_taps, divisor = plan.division
    power, absolute = (float(norm.power), norm.absolute) if norm else (1.0, False)
    terms = Terms(weighted=counted_taps is not None and not step.joins)
    terms = terms._replace(through_float16=plan.through_float16, absolute=absolute, power=power) if first else terms
    terms = terms._replace(divisor=divisor, root=1 / power) if last else terms
    plain = terms.power == terms.root == 1 and not terms.absolute and not terms.through_float16
    return Fold.SUM if plain else Fold.NORM, terms


def _sweep(step: Pass, variant: Specialisation, counts_padding: bool) -> Sweep:
    axes = (Axis(1, 1),) * (3 - len(step.axes)) + step.axes
    sizes, in_order = [axis.size for axis in axes], variant.fold is Fold.ARGMAX
    plane_size, *pitches = (math.prod(sizes[at:]) * step.channels for at in range(4))
    walks = tuple(map(_walk, axes, pitches, (1, 1, 1 if in_order else step.shares)))
    channel_step = LANES if variant.wide else 1
    rounds = min(max(step.outputs // FULL_GPU, 1), _MOST_ROUNDS)
    grid_planes = -(-step.planes // (rounds * LANES // channel_step))
    return Sweep(
        threads=step.outputs // step.planes // channel_step * grid_planes,
        outputs=step.outputs,
        walks=walks,
        shares=Divider.by(step.shares),
        in_order=in_order,
        channels=Divider.by(step.channels // channel_step),
        channel_step=channel_step,
        plane_size=plane_size,
        grid_size=grid_planes * plane_size,
        last_plane=(step.planes - 1) * plane_size,
        counts_padding=counts_padding,
    )


def _walk(axis: Axis, pitch: int, dealt: int) -> Walk:
    # Clipped, so that it fits in 64 bits: a window that takes no step does not mind its length.
    step = min(axis.dilation * dealt, axis.size) * pitch
    return Walk(AxisTuple(*astuple(axis)), Divider.by(axis.out), pitch, step)
