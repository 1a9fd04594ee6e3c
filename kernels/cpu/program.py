"""Chooses the lanes and the kernel for a plan, and calls it."""

import itertools
import math
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from poolserve.kernels.cpu import cellwise, compiler, empty, footprint, narrow, separable, stacked, target, wide
from poolserve.kernels.cpu import vectors as v
from poolserve.kernels.cpu.binding import SCRATCH, SOURCE, TARGET, define_operations, opener
from poolserve.kernels.cpu.indices import IndexedMaximum
from poolserve.kernels.cpu.job import Box, Geometry, Job, Layout, may_be_empty
from poolserve.kernels.cpu.lanes import Lanes
from poolserve.kernels.cpu.maxima import FloatMaximum, Magnitude, Maximum
from poolserve.kernels.cpu.sums import LongSum, PowerSum, SmallPowerSum, Sum
from poolserve.kernels.plan import Array, Plan, Reduction

CYCLES_PER_SECOND, BYTES_PER_SECOND, CALL_SECONDS = 3e9, 4e10, 3e-6
FRACTIONAL_POWER_COST = 3
LONGEST_CHAIN = {2: 4096, 4: 256}  # float32 additions in a row, by dtype size; beyond it their rounding would show
NOTHING = np.empty(0, np.uint8)
open_source, open_target, open_scratch = map(opener, (SOURCE, TARGET, SCRATCH))


def kernels_for(lanes: Lanes) -> list[ModuleType]:
    """Rarer lanes do without some, as each variant adds to the first start."""
    rarer = {Magnitude: [separable], LongSum: [wide, separable]}
    return rarer.get(type(lanes), [narrow, wide, separable, *[stacked] * lanes.is_common])


def maximum_for(dtype: np.dtype[Any]) -> Lanes:
    is_native = dtype in (np.float32, np.float64) and (target.AVX512 or target.AVX2 or target.NEON)
    return FloatMaximum(dtype) if is_native else Maximum(dtype)


def long_sum_for(dtype: np.dtype[Any]) -> Lanes:
    """float16 needs one so seldom that it makes do with the slower `PowerSum`."""
    return LongSum(dtype) if dtype == np.float32 else PowerSum(dtype)


def _lanes_for(plan: Plan) -> Lanes:
    if plan.norm and math.isinf(plan.norm.power):
        return Magnitude(plan.dtype)
    if plan.norm and plan.norm.power in SmallPowerSum.powers:
        return SmallPowerSum(plan.dtype)
    if plan.reduction is not Reduction.MAX:
        return PowerSum(plan.dtype) if plan.norm or plan.through_float16 else Sum(plan.dtype)
    if plan.indexing is None:
        return maximum_for(plan.dtype)
    return IndexedMaximum(plan.dtype, 4 if plan.dtype.itemsize <= 4 and plan.input_size < 2**31 else 8)


class Choice(NamedTuple):
    cycles: float
    lanes: Lanes
    kernel: ModuleType
    shape: Geometry


def choices(plan: Plan, lanes: Lanes, kernels: list[ModuleType] | None = None) -> list[Choice]:
    """Every way to run the plan on these lanes, by default on their usual kernels. Some are infinitely slow."""
    ways = itertools.product(kernels or kernels_for(lanes), Geometry.choices(plan))
    return [Choice(kernel.cycles(shape, lanes), lanes, kernel, shape) for kernel, shape in ways]


def _cheapest(plan: Plan, lanes: Lanes) -> Choice:
    best = min(choices(plan, lanes), key=lambda choice: choice.cycles)
    if best.cycles > cellwise.least_cycles(best.shape, lanes):
        best = min(best, *choices(plan, lanes, [cellwise]), key=lambda choice: choice.cycles)
    in_float32 = lanes.is_sum and lanes.cell_bytes == 4
    if in_float32 and best.kernel.longest_chain(best.shape, lanes) > LONGEST_CHAIN[plan.dtype.itemsize]:
        return _cheapest(plan, long_sum_for(plan.dtype))
    return best


def _entry(kernel: compiler.Entry) -> compiler.Entry:
    def pool(
        lanes: Lanes, x: Array, out: Array, indices: Array, buffer: Array, job: Job, box: Box, details: Any
    ) -> bool:
        v.watch_for_nan()
        aligned = buffer[-np.intp(buffer.ctypes.data) & target.VECTOR_BYTES - 1 :]
        source, output = open_source(x, x, job.options), open_target(out, indices, job.options)
        kernel(source, output, open_scratch(aligned, aligned, job.options), job, box, details)
        must_redo = v.may_have_dropped_nan()
        define_operations(lanes)  # last, when every operation in use is known
        return must_redo

    return pool


def split(counts: tuple[int, ...], most_shares: list[int], part: int, parts: int) -> Box:
    """One share: a slice of the outermost axis that has room for so many, and divides about evenly."""
    room = list(map(min, counts, most_shares))
    even = [at for at, count in enumerate(counts) if room[at] >= parts and (count % parts == 0 or count >= 8 * parts)]
    axis = even[0] if even else room.index(max(room))
    bounds = [bound for count in counts for bound in (0, count)]
    bounds[2 * axis : 2 * axis + 2] = counts[axis] * part // parts, counts[axis] * (part + 1) // parts
    return Box(*bounds)


class Program:
    """A plan made ready to run. Choosing is O(1); tables are built when they are first needed."""

    def __init__(self, plan: Plan, choice: Choice | None = None) -> None:
        cycles, self.lanes, self.kernel, self.shape = choice or _cheapest(plan, _lanes_for(plan))
        self.job = self.shape.job(plan)
        # What a window without cells gives, where the identity is not it: a sum's is -0.0.
        value = 0.0 if self.lanes.is_sum else plan.empty_maximum
        self.empty = value if any(map(may_be_empty, plan.axes)) and not (plan.norm and plan.norm.power < 0) else None
        cycles += 0 if self.empty is None else empty.cycles(self.shape)
        cycles *= FRACTIONAL_POWER_COST if plan.norm and plan.norm.power % 1 > 0 else 1
        cycles += self.shape.output_cells / self.lanes.count * self.lanes.decode_cycles
        moved = plan.input_size * plan.dtype.itemsize + plan.output_bytes
        self.seconds: float = CALL_SECONDS + cycles / CYCLES_PER_SECOND + moved / BYTES_PER_SECOND
        self._most_shares = footprint.most_shares(self.shape)
        self.most_parts = max(self._most_shares)
        self._prepared: tuple[list[compiler.Entry], Box] | None = None
        # Unused lanes hold what the scratch space held, and a stale NaN there would have the job redone.
        self._allocate = np.zeros if self.lanes.may_drop_nan else np.empty
        # With the same lanes per vector and the same kernel, the exact maximum can share this layout.
        self.variants = {
            f"{self.kernel.__name__.rpartition('.')[2]}-{lanes.name}": lanes
            for lanes in [self.lanes, *[Maximum(plan.dtype)] * self.lanes.may_drop_nan]
        }

    @cached_property
    def layout(self) -> Layout:
        return self.kernel.lay_out(self.shape, self.lanes, self.job)

    @cached_property
    def scratch_bytes(self) -> int:
        return self.layout.scratch_cells * self.lanes.cell_bytes + target.VECTOR_BYTES

    def share(self, part: int, parts: int) -> Box:
        return split(self.layout.counts, self._most_shares, part, parts)

    def prepare(self) -> tuple[list[compiler.Entry], Box]:
        """The machine code of each variant, and the box of all outputs."""
        if not self._prepared:
            whole, bits = self.share(0, 1), np.empty(0, f"u{self.lanes.dtype.itemsize}")
            example = bits, bits, NOTHING, NOTHING, self.job, whole, self.layout.details
            pool = _entry(self.kernel.kernel)
            entries = [compiler.entry_point(name, pool, (lanes, *example)) for name, lanes in self.variants.items()]
            self._prepared = entries, whole
        return self._prepared

    def fill(self, x: Array, output: Array, indices: Array | None, part: int, parts: int) -> None:
        """The arrays are flat."""
        (entries, whole), (details, counts, _, constants) = self.prepare(), self.layout
        box = whole if parts == 1 else self.share(part, parts)
        if parts > 1 and not math.prod(end - start for start, end in zip(box[::2], box[1::2], strict=True)):
            return
        scratch = self._allocate(self.scratch_bytes, np.uint8) if constants is None else constants
        index_bytes = NOTHING if indices is None else indices.view(np.uint8)
        for entry in entries:
            if not entry(None, x, output, index_bytes, scratch, self.job, box, details):
                break
        if self.empty is not None:
            empty.mark(output.reshape(*counts, -1), self.shape, box, self.empty)
