"""Lists the routines that plans can need, and compiles them ahead of time."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from poolserve.kernels import dtypes
from poolserve.kernels.cpu.gradient.maximum import scatter_routine, sums_for
from poolserve.kernels.cpu.gradient.spreading import spread_routine
from poolserve.kernels.cpu.jit import cache
from poolserve.kernels.cpu.jit.helpers import Helpers
from poolserve.kernels.cpu.jit.routines import Builder, Routine, loop_file
from poolserve.kernels.cpu.lanes import long_sum_for, maximum_for
from poolserve.kernels.cpu.lanes.base import Lanes
from poolserve.kernels.cpu.lanes.indices import IndexedMaximum, Winner, contest_for
from poolserve.kernels.cpu.lanes.maxima import Magnitude
from poolserve.kernels.cpu.lanes.sums import PowerSum, SmallPowerSum, Sum
from poolserve.kernels.cpu.loops.cellwise import CELLWISE
from poolserve.kernels.cpu.program import UnpoolProgram, kernels_for, one_cell, routine_for
from poolserve.kernels.plan import Plan

READY_DTYPES = "float32", "float16"
LOWEST_PRIORITY = 19
MOST_HELPERS = 8  # each takes about 300 MB


def _lanes(plan: Plan) -> list[Lanes]:
    dtype = plan.dtype
    found = [maximum_for(plan.dtype), IndexedMaximum.of(plan)]
    if dtypes.is_float(dtype):
        found += [Sum(dtype), long_sum_for(dtype), SmallPowerSum(dtype), PowerSum(dtype), Magnitude(dtype)]
    return found


def _routines(lanes: Lanes) -> Iterator[Routine]:
    """Yield the routines of these lanes, of their quicker stand-ins, and of those that redo a job with NaN."""
    for each in filter(None, [contest_for(lanes), lanes, lanes.exact]):
        yield from (routine_for(kernel, each) for kernel in kernels_for(each))


def _usual(dtype: str) -> Iterator[Routine]:
    """Yield the routines that pool this dtype, unless the geometry is extreme."""
    plan = one_cell(dtypes.DTYPES[dtype])
    for lanes in _lanes(plan):
        yield from _routines(lanes)
    yield from UnpoolProgram(plan).routines


def _others(dtype: str) -> Iterator[Routine]:
    """Yield the routines for this dtype's gradients and extreme geometries."""
    plan = one_cell(dtypes.DTYPES[dtype])
    if dtypes.is_float(dtype):
        winner = Winner.of(plan)
        yield from (*_routines(winner), routine_for(CELLWISE, winner), spread_routine(plan.dtype))
        yield from (scatter_routine(sums_for(plan.dtype, is_long), winner.offset) for is_long in (False, True))
        yield from UnpoolProgram(replace(plan, backward=True)).routines
    yield from (routine_for(CELLWISE, each) for lanes in _lanes(plan) for each in (lanes, lanes.exact))


def _distinct(routines: Iterable[Routine]) -> list[Routine]:
    return list({routine.name: routine for routine in routines}.values())


def ready_routines() -> list[Routine]:
    return _distinct(routine for dtype in READY_DTYPES for routine in _usual(dtype))


def all_routines() -> list[Routine]:
    """Return every routine, the likeliest first, except those for tensors of 2**31 cells or more."""
    floats = [*READY_DTYPES, *dtypes.FLOATS]
    kinds = [(kind, name) for names in (floats, dtypes.NUMBERS) for kind in (_usual, _others) for name in names]
    return _distinct(routine for kind, name in kinds for routine in kind(name))


def _one_of_each_loop(routines: list[Routine]) -> list[Routine]:
    first: dict[str, Routine] = {}
    for routine in routines:
        first.setdefault(routine.loop, routine)
    return list(first.values())


def _loops_first(routines: list[Routine]) -> list[Routine]:
    """Put one routine of each loop first, so that no helper waits for a loop which another has just begun."""
    return _distinct(_one_of_each_loop(routines) + routines)


def warm_up(processes: int = 1) -> None:
    """Load the usual float16 and float32 routines. Any that another thread needs meanwhile is compiled next."""
    with Helpers(min(processes, MOST_HELPERS)) as helpers, Builder(helpers.call).as_current():
        helpers.share(lambda routine: routine.run, _loops_first(ready_routines()))


def missing_routines() -> list[Routine]:
    return [routine for routine in all_routines() if not cache.holds(routine.name)]


def fill_cache(
    routines: list[Routine], processes: int, niceness: int = 0, progress: Callable[[float], object] = lambda _: None
) -> None:
    """Compile routines into the cache. No other thread waits for that, as only the cache is shared with them."""
    with Helpers(min(processes, MOST_HELPERS), niceness) as helpers:
        builder = Builder(helpers.call)
        done = itertools.count(1)
        helpers.share(
            lambda each: (builder.machine_code(each), progress(next(done) / len(routines))), _loops_first(routines)
        )


def fill_cache_in_background() -> None:
    """Compile what the cache lacks at the lowest priority, unless the cache could not keep the work."""
    if cache.is_writable():
        fill_cache(missing_routines(), 1, LOWEST_PRIORITY)


class ForesightedBuilder(Builder):
    """A builder for short-lived processes. When it must compile one loop it compiles all, for later runs' sake."""

    def __init__(self, processes: int, announce: Callable[[], object]) -> None:
        super().__init__()
        self._processes = processes
        self._announce = announce

    def loop_code(self, routine: Routine) -> bytes:
        self._announce()
        with self._lock_for("every loop"):
            if not cache.holds(loop_file(routine)) and cache.is_writable():
                with Helpers(min(self._processes, MOST_HELPERS)) as helpers:
                    helpers.share(Builder(helpers.call).loop_code, _one_of_each_loop(all_routines()))
        return super().loop_code(routine)
