"""Choose among the routes: the first that works, in the order in which a porter would want them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from poolserve.core.lines import Assignment
from poolserve.kernels.dtypes import FLOATS, float_limits, holds_all, is_float
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.porting import codegen as code
from poolserve.porting.steps import joined, reads_sizes, repeats_cells
from poolserve.porting.translation import exporting, routes, scaling, unpooling
from poolserve.porting.translation.calls import Goal, Route, direct
from poolserve.porting.translation.layer import Layer
from poolserve.schemas.messages.steps import (
    EDGE,
    CastStep,
    IndexNumbering,
    IndexStep,
    OperatorStep,
    PadStep,
    PowerStep,
    ReduceStep,
    ScaleStep,
    SlidingWindows,
    SqueezeStep,
    Step,
    TakeStep,
)
from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.operator.declaration import Ties
from poolserve.schemas.operator.geometry import Adaptive
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import Target

GREAT_GROWTH = 16  # from which a port's memory is worth a caveat


class Port(NamedTuple):
    steps: list[Step]
    calls: tuple[Review, ...]
    work: Assignment  # as it was done: its lines say which sizes may vary, and it has no indices if they are missing
    dtype: str  # in which it was done
    target: Target
    layer: Layer

    @property
    def ends(self) -> code.Ends:
        """The port's input and output. The batch, and each size that the port does not depend on, has a name."""
        layer = self.layer
        lines, inputs, outputs = self.work.lines, list[int | str](), list[int | str | None]()
        names = {axis: layer.x.axis_name(index).lower() for index, axis in enumerate(lines)}
        for axis, (size, given) in enumerate(zip(layer.x.shape, layer.spec.shape, strict=True)):
            if line := lines.get(axis):
                name, is_free = names[axis].upper(), line.varies
            else:
                name, is_free = f"C{axis}" if axis else "N", axis == 0 or varies(given)
            inputs.append(size if not is_free else given if isinstance(given, str) and given not in ("", "?") else name)
            if not line:
                outputs.append(inputs[-1])
            elif layer.review.operator.keeps_pooled_axes():
                outputs.append(line.axis.out if not is_free or isinstance(line.form, Adaptive) else None)
        index_dtype = layer.plan.index_dtype.name if layer.plan.index_dtype and self.work.indexing else None
        return code.Ends(layer.x.dtype, inputs, outputs, "indices" in layer.plan.inputs, index_dtype, names)

    def write(self, opset: int | None = None, ends: code.Ends | None = None) -> code.PortCode:
        """Return the port as code, in `opset` or else the target's newest. `ends` may fix sizes that vary."""
        return code.write_with_caveats(self.steps, ends or self.ends, self.target.operators[0].name, opset)

    @property
    def takes_much_memory(self) -> bool:
        return self.growth >= GREAT_GROWTH

    @property
    def any_size(self) -> bool:
        return all(line.varies for line in self.work.lines.values())

    @property
    def growth(self) -> float:
        """About how many times the size of its input the port's largest tensor is, as windows are put side by side."""
        largest = current = 1.0
        for step in self.steps:
            if isinstance(step, TakeStep) and isinstance(step.of, SlidingWindows):
                current *= max(step.length / step.of.stride, 1)
            elif isinstance(step, OperatorStep):
                current = 1.0
            largest = max(largest, current)
        # Few windows overlap less than their stride suggests.
        axes = [line.axis for line in self.work.lines.values()]
        return min(largest, math.prod(max(axis.out * axis.kernel / axis.size, 1) for axis in axes))

    @property
    def export_obstacles(self) -> list[str]:
        return list(exporting.obstacles(self.target.framework.prefix, self.steps, self.calls, self.work))


class Attempt(NamedTuple):
    way: routes.Way
    operators: tuple[type[Operator], ...]
    work: Assignment
    must_be_native: bool = False
    must_export: bool = False


def best_port(layer: Layer, target: Target) -> Port | None:
    """Return the port that a porter would want most. Among equal ones, that is one which the framework can export."""
    port = _first_port(layer, target)
    if port and target.is_framework and port.export_obstacles:
        return _exportable_equal(layer, port) or port
    return port


def _exportable_equal(layer: Layer, port: Port) -> Port | None:
    """Return a port that exports, holds at as many sizes, loses no more in a cast, and gathers no windows."""
    works = _works(layer)
    if port.any_size:
        works = works[:1]
    dtypes = dict.fromkeys([port.dtype, *next(_dtypes(layer, port.target))])
    for attempt in _attempts(works, port.target):
        if attempt.way not in (direct, routes.reduced, routes.padded):
            continue
        for dtype in dtypes:
            other = _port(layer, port.target, attempt._replace(must_export=True), dtype)
            if other and not other.export_obstacles:
                return other
    return None


def _works(layer: Layer) -> list[Assignment]:
    """Return the work at any size, if it can be done so, and then at the given one."""
    given = layer.work(any_size=False)
    if not layer.can_vary:
        return [given]
    return list(dict.fromkeys([layer.work(any_size=True), given]))


def _first_port(layer: Layer, target: Target) -> Port | None:
    """Missing indices are the last resort, and before that a cast that loses something."""
    works = _works(layer)
    without_indices = [replace(work, indexing=None) for work in works if layer.plan.index_dtype]
    for variants in filter(None, (works, without_indices)):
        for dtypes in _dtypes(layer, target):
            for attempt in _attempts(variants, target):
                for dtype in dtypes:
                    port = _port(layer, target, attempt, dtype)
                    if port and not _reads_fixed_sizes(layer, port):
                        return port
    return None


def _reads_fixed_sizes(layer: Layer, port: Port) -> bool:
    """Return whether a port works out a size at run time that is known now, for a target that wants constants."""
    if not port.target.framework.wants_fixed_sizes:
        return False
    is_freed = any(line.varies and not varies(layer.spec.shape[axis]) for axis, line in port.work.lines.items())
    return is_freed and any(map(reads_sizes, port.steps))


def _dtypes(layer: Layer, target: Target) -> Iterator[list[str]]:
    """Those that lose nothing, the source's first; then each of the others, the widest first."""
    own, taken = layer.plan.dtype.name, {name for operator in target.operators for name in operator.dtypes}
    floats: list[str] = [name for name in ("float32", "float64", "float16") if name in taken and name != own]
    lossless = [name for name in floats if holds_all(own, name)]
    yield [own] * (own in taken) + lossless[: 1 + (not is_float(own))] * (own != "float32")
    yield from ([name] for name in reversed(FLOATS) if name in floats and name not in lossless)


def _attempts(works: list[Assignment], target: Target) -> Iterator[Attempt]:
    """`works` is the work at any size, and then at the given one."""
    reduction, rank = works[0].reduction, len(works[0].lines)
    operators = target.operators
    if target.is_framework and not any(isinstance(line.window, Adaptive) for line in works[0].lines.values()):
        # An adaptive layer can match sliding windows at one size, but nobody would write it.
        operators = tuple(each for each in operators if each.roundings != (None,))
    own = tuple(each for each in operators if each.rank in (rank, 0)) or operators
    others = tuple(each for each in operators if each not in own)
    if reduction is Reduction.UNPOOL:
        yield from (Attempt(unpooling.unpooled, each, work) for each in (own, others) for work in works)
        return
    if reduction is Reduction.LP and target.is_framework:
        yield from (Attempt(direct, own, work, must_be_native=True) for work in works)
    if reduction is Reduction.LP and (target.is_framework or all(Reduction.LP not in each.reductions for each in own)):
        works = [replace(work, reduction=Reduction.MAX if math.isinf(work.power) else Reduction.AVG) for work in works]
    for work in works:
        yield Attempt(direct, own, work, must_be_native=True)
        if target.is_framework:
            yield Attempt(routes.reduced, (), work)
    if not all(line.axis.out for line in works[0].lines.values()):
        return
    for work in works:
        yield from (Attempt(way, each, work) for each in (own, others) for way in (direct, routes.padded) if each)
    for way in (routes.staged, routes.taken, routes.in_passes):
        yield from (Attempt(way, own + others, work) for work in works)
    if works[0].indexing:
        yield from (Attempt(routes.located, own + others, work) for work in works)
    if operators != target.operators and any(each.largest_window for each in operators):
        # A window that no chain gives can still be a plane of its own, for a global pool.
        yield from (Attempt(way, target.operators, works[-1]) for way in (direct, routes.taken, routes.in_passes))


def _port(layer: Layer, target: Target, attempt: Attempt, dtype: str) -> Port | None:
    work = attempt.work
    goal = Goal(attempt.operators, dtype, attempt.must_export)
    if work.reduction is Reduction.LP and attempt.way is not direct and not _is_divisible(layer, attempt):
        return None
    if work.reduction is Reduction.MAX:
        can_repeat = not any(line.may_have_empty_window for line in work.lines.values())
        work = replace(work, fill=_fill(layer, dtype), repeats_cells=can_repeat)
    route = _route(layer, attempt, goal, work)
    if route and _multiplies_gradient(route):
        work = replace(work, repeats_cells=False)
        route = _route(layer, attempt, goal, work)
    if not route or (attempt.must_be_native and route.factor * layer.factor != 1):
        return None
    if attempt.must_be_native and work.reduction is Reduction.LP and drops_signs(layer, route.calls):
        return None
    if work.indexing and not is_float(dtype) and any(starts_with_padding(step) for step in route.steps):
        return None  # an integer pad could tie with a real cell, and win the index
    own = layer.plan.dtype.name
    steps = _with_indices(layer, work, route) if work.indexing else _with_powers(layer, work, route)
    if dtype == "float16" and any(map(outgrows_float16, steps)) and _takes(target, "float32"):
        return None
    given = own
    if layer.plan.through_float16:
        given = "float16"
    if dtype != given:
        steps.insert(0, CastStep(cast=dtype))
    if layer.plan.through_float16:
        steps.insert(0, CastStep(cast="float16"))
    if not layer.review.operator.keeps_pooled_axes():
        steps.append(SqueezeStep(squeeze=list(work.lines)))
    if dtype != own:
        steps.append(CastStep(cast=own))
    return Port(joined(steps), route.calls, work, dtype, target, layer)


def outgrows_float16(step: Step) -> bool:
    """Return whether a step can leave the range of float16, although the port's input and output lie within it."""
    match step:
        case PowerStep(power=power):
            return power != (1, 1)
        case ReduceStep(reduce=kind):
            return kind != "max"  # TensorFlow sums in the tensor's own type
        case ScaleStep(scale=(numerator, denominator)):
            limits = float_limits("float16")
            return not float(limits.smallest_normal) <= abs(numerator / denominator) <= float(limits.max)
    return False


def _route(layer: Layer, attempt: Attempt, goal: Goal, work: Assignment) -> Route | None:
    way = partial(direct, wanted_factor=layer.factor) if attempt.way is direct else attempt.way
    if attempt.must_be_native:
        return way(goal, work)
    return scaling.completed(way, goal, work, layer.factor)


def _multiplies_gradient(route: Route) -> bool:
    """Return whether a cell would get its window's gradient once for each copy of it."""
    if not any(map(repeats_cells, route.steps)):
        return False
    return any(call.operator.ties(call.x) is Ties.EACH for call in route.calls)


def _takes(target: Target, dtype: str) -> bool:
    return any(dtype in operator.dtypes for operator in target.operators)


def _is_divisible(layer: Layer, attempt: Attempt) -> bool:
    """Whether a norm can be padded with zeros and, if that is asked, be taken of partial norms."""
    return 0 < attempt.work.power < math.inf and (attempt.way is not routes.in_passes or _is_absolute(layer.review))


def _is_absolute(call: Review) -> bool:
    norm = call.plan().norm
    return norm is not None and (norm.absolute or norm.power % 2 == 0)


def drops_signs(layer: Layer, calls: tuple[Review, ...]) -> bool:
    """Whether a call takes the norm of absolute values, where the source does not."""
    return not _is_absolute(layer.review) and any(map(_is_absolute, calls))


def _fill(layer: Layer, dtype: str) -> int | float:
    """What pads a maximum. An integer's own minimum is kept for where it can be the result."""
    if is_float(dtype) and not layer.has_empty_window:
        return -np.inf
    return layer.lowest


def starts_with_padding(step: Step) -> bool:
    """Return whether a step puts a constant before the cells, where it would win a tie."""
    if not isinstance(step, PadStep) or step.value == EDGE:
        return False
    return any(not isinstance(pad, tuple) or pad[0] for pad in step.pad)


def _with_powers(layer: Layer, work: Assignment, route: Route) -> list[Step]:
    """A norm that no operator takes is the root of a sum of powers, or the largest of absolute values."""
    if not (norm := layer.plan.norm):
        return list(route.steps)
    absolute = norm.absolute and norm.power % 2 != 0
    if work.reduction is Reduction.LP:
        return [PowerStep(power=(1, 1), absolute=absolute and not _is_absolute(route.calls[0])), *route.steps]
    if math.isinf(norm.power):
        sign = ScaleStep(scale=(1 if norm.power > 0 else -1, 1))
        return [PowerStep(power=(1, 1), absolute=True), sign, *route.steps, sign]
    # A norm has no gradient where it is 0. A root or an absolute value sees to that, but a plain sum does not.
    root = PowerStep(power=(1, norm.power), flat_at_zero=norm.power == 1 and not absolute)
    return [PowerStep(power=(norm.power, 1), absolute=absolute), *route.steps, root]


def _with_indices(layer: Layer, work: Assignment, route: Route) -> list[Step]:
    axes, theirs = list(work.lines), (route.calls and route.calls[0].plan().indexing) or Indexing()
    assert work.indexing
    source, target = (_numbering(each, len(axes)) for each in (work.indexing, theirs))
    if work.reduction is Reduction.UNPOOL:
        growths = list(map(unpooling.growth, work.lines.values()))
        step = IndexStep(indices=target, given=source, pooled_axes=axes, unpooled=growths)
        return [*[step] * (source != target), *route.steps]
    is_moved = any(isinstance(step, PadStep | TakeStep) for step in route.steps)
    return [*route.steps, *[IndexStep(indices=source, given=target, pooled_axes=axes)] * (is_moved or source != target)]


def _numbering(indexing: Indexing, rank: int) -> IndexNumbering:
    order = "column-major" if indexing.column_major and rank > 1 else "row-major"
    return IndexNumbering(over="tensor" if indexing.whole_tensor else "plane", order=order, dtype=indexing.dtype.name)
