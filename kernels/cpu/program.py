"""Chooses the lanes and the kernel for a plan, and calls it."""

import itertools
import math
import operator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu import empty
from poolserve.kernels.cpu.geometry import Box, Geometry, Workload, may_be_empty
from poolserve.kernels.cpu.jit.routines import Routine
from poolserve.kernels.cpu.lanes import lanes_for, long_sum_for
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.indices import Contest, Winner, WinnerContest, contest_for
from poolserve.kernels.cpu.lanes.maxima import Magnitude
from poolserve.kernels.cpu.lanes.sums import LongSum
from poolserve.kernels.cpu.loops import cellwise, entry, footprint, unpool
from poolserve.kernels.cpu.loops.kernel import Kernel, Setup
from poolserve.kernels.cpu.loops.narrow import CONTEST, NARROW
from poolserve.kernels.cpu.loops.separable import SEPARABLE
from poolserve.kernels.cpu.loops.stacked import STACKED
from poolserve.kernels.cpu.loops.wide import WIDE
from poolserve.kernels.cpu.simd import target
from poolserve.kernels.dtypes import DType, name_of
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Array, Axis, Plan, PositionError, Reduction

CYCLES_PER_SECOND = 3e9
BYTES_PER_SECOND = 4e10
CALL_SECONDS = 3e-6
FRACTIONAL_POWER_COST = 3
# How many float32 additions in a row it takes for their rounding to show in a result of each dtype.
LONGEST_CHAIN = {"float16": 4096, "bfloat16": 4096, "float32": 256}


def kernels_for(lanes: Lanes) -> list[Kernel]:
    """Return the kernels that may run on these lanes. Rare lanes get few, as each pair adds to the first start."""
    rarer = {Magnitude: [SEPARABLE], LongSum: [WIDE, SEPARABLE], Contest: [CONTEST], WinnerContest: [CONTEST]}
    if type(lanes) in rarer:
        return rarer[type(lanes)]
    if lanes.is_common or isinstance(lanes, Winner):
        return [NARROW, WIDE, SEPARABLE, STACKED]
    return [NARROW, WIDE, SEPARABLE]


def one_cell(dtype: DType) -> Plan:
    """Return the smallest plan, from which a routine's example arguments are made."""
    return Plan(Reduction.MAX, dtype, (1, 1, 1), (1, 1, 1), (Axis(1, 1),), channels_last=True)


@cache
def routine_for(kernel: Kernel, lanes: Lanes) -> Routine:
    def example() -> tuple[Workload, tuple[Box, Any]]:
        plan = one_cell(lanes.dtype)
        shape = Geometry.choices(plan)[0]
        job = shape.workload(plan)
        return job, (Box(*[0] * 8), kernel.set_up(shape, lanes, job).details)

    return entry.routine(kernel.name, kernel.loop, lanes, example)


class Candidate(NamedTuple):
    cycles: float
    lanes: Lanes
    kernel: Kernel
    shape: Geometry


def candidates(plan: Plan, lanes: Lanes, kernels: list[Kernel] | None = None) -> list[Candidate]:
    """Return every way to run the plan on these lanes, by default on their usual kernels. Some cost infinity."""
    ways = itertools.product(kernels or kernels_for(lanes), Geometry.choices(plan))
    return [Candidate(kernel.cycles(shape, lanes), lanes, kernel, shape) for kernel, shape in ways]


_cycles = operator.attrgetter("cycles")


def _redoing(chosen: Candidate) -> Candidate:
    """Return the candidate that redoes a job whose input has NaN. It keeps the axes, and so takes the same boxes."""
    exact = chosen.lanes.exact
    if exact.count == chosen.lanes.count:
        return chosen._replace(lanes=exact)
    ways = (Candidate(kernel.cycles(chosen.shape, exact), exact, kernel, chosen.shape) for kernel in kernels_for(exact))
    best = min(ways, key=_cycles)
    return best if best.cycles < math.inf else best._replace(kernel=cellwise.CELLWISE)


def _cheapest(plan: Plan, lanes: Lanes) -> Candidate:
    quicker = contest_for(lanes)
    best = min(candidates(plan, lanes) + (candidates(plan, quicker) if quicker else []), key=_cycles)
    if best.cycles > cellwise.least_cycles(best.shape, lanes):
        best = min(best, *candidates(plan, lanes, [cellwise.CELLWISE]), key=_cycles)
    in_float32 = lanes.is_sum and lanes.cell_bytes == 4
    if in_float32 and best.kernel.longest_chain(best.shape, lanes) > LONGEST_CHAIN[name_of(plan.dtype)]:
        return _cheapest(plan, long_sum_for(plan.dtype))
    return best


def split(counts: tuple[int, ...], most_shares: list[int], part: int, parts: int) -> Box:
    """Return share `part` of `parts`: a slice of the outermost axis that has room for them and divides evenly."""
    room = list(map(min, counts, most_shares))
    even = [at for at, count in enumerate(counts) if room[at] >= parts and (count % parts == 0 or count >= 8 * parts)]
    axis = even[0] if even else room.index(max(room))
    bounds = [bound for count in counts for bound in (0, count)]
    bounds[2 * axis : 2 * axis + 2] = counts[axis] * part // parts, counts[axis] * (part + 1) // parts
    return Box(*bounds)


class Program:
    """A plan made ready to run. Choosing is O(1); tables are built when they are first needed."""

    def __init__(self, plan: Plan, candidate: Candidate | None = None, lanes: Lanes | None = None) -> None:
        cycles, self.lanes, self.kernel, self.shape = chosen = candidate or _cheapest(plan, lanes or lanes_for(plan))
        self.workload = self.shape.workload(plan)
        # What a window without cells gives, where the identity is not it: a sum's is -0.0.
        value = 0.0 if self.lanes.is_sum else plan.empty_maximum
        self.empty = value if any(map(may_be_empty, plan.axes)) and not (plan.norm and plan.norm.power < 0) else None
        if self.empty is not None:
            cycles += empty.cycles(self.shape)
        if plan.norm and plan.norm.power % 1 > 0:
            cycles *= FRACTIONAL_POWER_COST
        cycles += self.shape.output_cells / self.lanes.count * self.lanes.decode_cycles
        moved = plan.input_size * plan.dtype.itemsize + plan.output_bytes
        self.seconds: float = CALL_SECONDS + cycles / CYCLES_PER_SECOND + moved / BYTES_PER_SECOND
        self._most_shares = footprint.most_shares(self.shape)
        self.most_parts = max(self._most_shares)
        # Unused lanes hold what the scratch space held, and a stale NaN there would have the job redone.
        self._allocate = np.zeros if self.lanes.may_drop_nan else np.empty
        self._exact = Program(plan, _redoing(chosen)) if self.lanes.may_drop_nan else None
        self.routines: list[Routine] = [
            routine_for(self.kernel, self.lanes),
            *(self._exact.routines if self._exact else ()),
        ]

    @cached_property
    def setup(self) -> Setup:
        return self.kernel.set_up(self.shape, self.lanes, self.workload)

    @cached_property
    def scratch_bytes(self) -> int:
        return self._exact.scratch_bytes if self._exact and self.kernel is CONTEST else self._own_bytes

    @cached_property
    def _own_bytes(self) -> int:
        return self.setup.scratch_cells * self.lanes.cell_bytes + target.VECTOR_BYTES

    def share(self, part: int, parts: int) -> Box:
        return split(self.setup.counts, self._most_shares, part, parts)

    @cached_property
    def _whole(self) -> Box:
        return self.share(0, 1)

    def fill(self, x: Array, output: Array, indices: Array | None, part: int, parts: int) -> None:
        """Write share `part` of `parts` of the result. All arrays are flat."""
        box = self._whole if parts == 1 else self.share(part, parts)
        if parts > 1 and not math.prod(end - start for start, end in zip(box[::2], box[1::2], strict=True)):
            return
        if self._run(x, output, indices, box) and self._exact:
            has_whole_rows = box.x_end - box.x_start == self.setup.counts[3]
            self._exact._run(
                x, output, indices, box._replace(x_end=self._exact.setup.counts[3]) if has_whole_rows else box
            )
        if self.empty is not None:
            empty.mark(output.reshape(*self.setup.counts, -1), self.shape, box, self.empty)

    def _run(self, x: Array, output: Array, indices: Array | None, box: Box) -> bool:
        """Compute one box, and return whether a NaN may have been dropped."""
        details, _, _, constants = self.setup
        scratch = self._allocate(self._own_bytes, np.uint8) if constants is None else constants
        return self.routines[0].run(
            x, output, output if indices is None else indices, scratch, self.workload, (box, details)
        )


class UnpoolProgram:
    """A plan that unpools, forwards or backwards, made ready to run."""

    def __init__(self, plan: Plan) -> None:
        self.groups = 1 if plan.indexing and plan.indexing.whole_tensor else plan.outer
        self.most_parts = self.groups
        self.scratch_bytes = 0
        self._cells = plan.input_size
        self._limit = plan.output_size // self.groups
        self.seconds = unpool.seconds(plan)
        bits = np.empty(0, f"u{plan.dtype.itemsize}")
        name = "gather" if plan.backward else "scatter"
        example = bits, bits, np.empty(0, np.int64), 1, 0, 1
        self.routines = [
            Routine(f"unpool-{name}-{bits.dtype}", None, partial(unpool.loop, plan.backward), lambda: example)
        ]

    def fill(self, x: Array, output: Array, indices: Array | None, part: int, parts: int) -> None:
        """Write share `part` of `parts` of the result. All arrays are flat."""
        if indices is None or indices.dtype != np.int64 or indices.size != self._cells:
            raise ValueError("unpooling needs one int64 index for each input cell")
        start = self.groups * part // parts
        end = self.groups * (part + 1) // parts
        if (outside := self.routines[0].run(x, output, indices, self.groups, start, end)) != unpool.ALL_INSIDE:
            raise PositionError(int(indices[outside]), self._limit)
