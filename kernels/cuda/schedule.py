"""A plan as kernel launches over regions of one device buffer. Making a schedule needs no GPU."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cuda import bfloat16, scatter
from poolserve.kernels.cuda.folds import SMALL, SUMS, Fold, Specialisation, Terms
from poolserve.kernels.cuda.geometry import AxisTuple, Divider, Numbering, Sweep, Walk
from poolserve.kernels.cuda.gradient import Backwards, Slope, spread, weigh
from poolserve.kernels.cuda.passes import FULL_GPU, Pass, choose_passes, one_per_axis
from poolserve.kernels.cuda.pooling import pooling_kernel
from poolserve.kernels.cuda.primitives import LANES
from poolserve.kernels.dtypes import BFLOAT16
from poolserve.kernels.plan import Axis, Divisor, Indexing, Plan, Reduction

_ALIGNMENT = 256
_MOST_ROUNDS = 8  # of planes for one thread
_POWER_COST = 30  # of a general power, in taps
_INT64 = np.dtype(np.int64)
_FLOAT64 = np.dtype(np.float64)


class Region(NamedTuple):
    offset: int
    size: int
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        """The region's size, with room for the last unrolled row to overrun."""
        return (self.size + SMALL - 1) * self.dtype.itemsize

    @property
    def bits(self) -> "Region":
        return self._replace(dtype=np.dtype(f"u{self.dtype.itemsize}"))


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Callable[..., None]
    threads: int
    regions: tuple[Region, ...]
    constants: tuple[Any, ...]


class Schedule:
    """The launches for `planes` of a plan's planes. `x` and `other` are as in `cpu.fill`, with int64 indices."""

    def __init__(self, plan: Plan, planes: int) -> None:
        self.nbytes = self.cost = 0
        self.launches: list[Launch] = []
        x, *others = plan.read.values()
        self.x, self.output, self.other = (
            self._reserve(math.prod(shape) // plan.outer * planes, dtype)
            for shape, dtype in (x, plan.outputs["output"], others[0] if others else ((0,), _INT64))
        )
        if plan.index_dtype:
            self.other = self._reserve(self.output.size, _INT64)
        self.copied_bytes = self.x.nbytes + self.output.nbytes + self.other.nbytes
        if plan.reduction is Reduction.UNPOOL:
            self._add_unpooling(plan)
            return
        source = self._widened(self.x)
        other = self._widened(self.other)
        result = self.output
        if plan.dtype == BFLOAT16:
            result = self._reserve(result.size, source.dtype)
        if plan.backward:
            self._add_gradient(plan, planes, source, other, result)
        else:
            self._add_pooling(plan, choose_passes(plan, planes), source, result, other)
        if plan.dtype == BFLOAT16:
            self._add_for_each_cell(bfloat16.narrow, (result.bits, self.output.bits), result.size)

    def _reserve(self, size: int, dtype: np.dtype[Any]) -> Region:
        region = Region(self.nbytes, size, dtype)
        self.nbytes += -(-region.nbytes // _ALIGNMENT) * _ALIGNMENT
        return region

    def _add_for_each_cell(self, kernel: Callable[..., None], regions: tuple[Region, ...], constant: Any) -> None:
        """Add a launch with one thread for each cell of the last region."""
        self.launches.append(Launch(kernel, regions[-1].size, regions, (constant,)))
        self.cost += scatter.CELL_COST * regions[-1].size

    def _widened(self, region: Region) -> Region:
        if region.dtype != BFLOAT16:
            return region
        singles = self._reserve(region.size, np.dtype(np.float32))
        self._add_for_each_cell(bfloat16.widen, (region.bits, singles.bits), region.size)
        return singles

    def _add_unpooling(self, plan: Plan) -> None:
        cells = self.other.size
        outputs = (self.x if plan.backward else self.output).size
        limit = scatter.position_limit(plan)
        layout = scatter.Scatter(cells, Divider.by(cells * limit // outputs), limit)
        if plan.backward:
            self._add_for_each_cell(scatter.pick_up, (self.x.bits, self.other, self.output.bits), layout)
            return
        owners = self._reserve(outputs, _INT64)
        self.launches += [
            Launch(scatter.clear, -(-outputs // LANES), (owners,), (outputs,)),
            Launch(scatter.claim, cells, (self.other, owners), (layout,)),
            Launch(scatter.gather, -(-outputs // LANES), (self.x.bits, owners, self.output.bits), (outputs,)),
        ]
        self.cost += scatter.CELL_COST * (cells + outputs)

    def _add_pooling(self, plan: Plan, passes: list[Pass], source: Region, result: Region, found: Region) -> None:
        """Add the launches that pool `source` into `result`. `found` gets the indices, unless it is empty."""
        carried = found
        numbering = _numbering(plan)
        indexed = found.size > 0
        for at, step in enumerate(passes):
            last = at == len(passes) - 1
            fold, terms = _reduction(plan, step, at == 0, last)
            target = result
            indices = found
            if not last:
                target = self._reserve(step.outputs, _FLOAT64 if fold in SUMS else source.dtype)
                indices = self._reserve(step.outputs * indexed, _INT64)
            wide = step.channels % LANES == 0 and not indexed
            adjacent = step.channels == step.axes[-1].dilation == 1
            plain = plan.norm is None and not plan.through_float16
            unrolled = len(passes) == 1 and step.small and plain and (wide or adjacent)
            variant = Specialisation(fold, source.dtype, target.dtype, indexed, wide, unrolled)
            sweep = _sweep(step, variant, fold in SUMS and plan.division[0] is Divisor.PADDED)
            regions = source, carried, target, indices
            self.launches.append(Launch(pooling_kernel(variant), sweep.threads, regions, (sweep, terms, numbering)))
            self.cost += step.cost * (1 if terms.power in (-1, 1, 2) else _POWER_COST)
            source = target
            carried = indices

    def _add_gradient(self, plan: Plan, planes: int, gradient: Region, x: Region, result: Region) -> None:
        """Add the launches of a gradient, which goes back one axis at a time, as a maximum's winners are found."""
        steps = one_per_axis(Pass(planes, plan.axes, plan.inner))
        norm = plan.norm
        no_indices = self._reserve(0, _INT64)
        selects = plan.reduction is Reduction.MAX or bool(norm and math.isinf(norm.power))
        winners = [self._reserve(step.outputs * selects, _INT64) for step in steps]
        source = x
        for step, found in zip(steps, winners, strict=True) if selects else ():
            maxima = self._reserve(step.outputs, x.dtype)
            self._add_pooling(replace(plan, indexing=Indexing(whole_tensor=True)), [step], source, maxima, found)
            source = maxima
        if norm and not selects:
            y = self._reserve(gradient.size, _FLOAT64)
            self._add_pooling(plan, choose_passes(plan, planes), x, y, no_indices)
            self._add_for_each_cell(weigh, (gradient, y, y), Slope(y.size, 1.0 - norm.power, False, True))
            gradient = y
        counted_taps, divisor = (None, 1.0) if selects else plan.division
        for step, found in reversed(list(zip(steps, winners, strict=True))):
            (axis,) = step.axes
            is_last = step is steps[0]
            cells = step.planes * axis.size * step.channels
            target = result if is_last and not norm else self._reserve(cells, _FLOAT64)
            sizes = _walk(axis, step.channels, 1), axis.lattice, Divider.by(axis.size), Divider.by(step.channels)
            terms = selects, counted_taps is not None, counted_taps is Divisor.PADDED, divisor if is_last else 1.0
            self._add_for_each_cell(spread, (gradient, found, target), Backwards(cells, *sizes, *terms))
            self.cost += cells * axis.most_windows
            gradient = target
        if norm:
            slope = Slope(x.size, 0.0 if selects else norm.power - 1.0, norm.absolute, False)
            self._add_for_each_cell(weigh, (gradient, x, result), slope)


def _numbering(plan: Plan) -> Numbering:
    indexing = plan.indexing or Indexing()
    sizes = [axis.size for axis in plan.axes]
    depth, height, width = [1] * (3 - len(sizes)) + sizes
    plane, layer, row = map(Divider.by, (depth * height * width, height * width, width))
    return Numbering(plane, layer, row, depth, height, indexing.whole_tensor, indexing.column_major)


def _reduction(plan: Plan, step: Pass, first: bool, last: bool) -> tuple[Fold, Terms]:
    """Return what one pass does. The first transforms terms, each divides by its weights, the last takes the root."""
    if plan.reduction is Reduction.MAX:
        empty = -np.inf if plan.empty_maximum is None else float(plan.empty_maximum)
        return Fold.MAX, Terms(empty, carried=not first)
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
    sizes = [axis.size for axis in axes]
    in_order = variant.indexed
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
