"""Find one call of the target that pools a layout's lines. Each guess is lowered to a plan, which is compared."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from poolserve.kernels.plan import Divisor, Indexing, Plan, Reduction, Shape
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review
from poolserve.schemas.translation.layouts import Layout, shape_after, shape_before
from poolserve.schemas.translation.lines import (
    Line,
    Term,
    canonical,
    distance,
    lines_of,
    same_weights,
    same_windows,
    weight_ratio,
)
from poolserve.schemas.translation.spellings import Reach, spellings

MOST_COMBINATIONS = 4096


@dataclass(frozen=True)
class Goal:
    """What is asked of the target, apart from the windows."""

    target: type[Operator]
    reduction: Reduction
    term: Term
    dtype: str
    strict: bool = True
    exact: bool = True
    thorough: bool = True  # try other kernels, strides and pads that give the same windows

    def spell(self, spec: WindowSpec) -> Json:
        known, defaults = self.target.parameters(), self.target.defaults()
        spelled = self.target.spell(spec)
        return {name: spelled[name] for name in known if name in spelled and spelled[name] != defaults.get(name, ...)}

    def lower(self, params: Json, shape: Shape) -> tuple[Plan, list[Line]] | None:
        """The target's plan for a guess, if it is legal and has the right power."""
        review = Review(self.target, params, shape, self.dtype, strict=self.strict)
        if review.violations:
            return None
        plan = review.plan()
        return None if plan.norm and plan.norm.power != self.term.power else (plan, lines_of(review.x, plan))


class Match(NamedTuple):
    layout: Layout
    params: Json
    plan: Plan
    lines: list[Line]  # what the target does to each of the layout's lines

    def is_exact(self, term: Term) -> bool:
        """Whether it has the layout's windows and, for a sum, its divisors."""
        if not all(map(same_windows, self.layout.lines, self.lines)):
            return False
        return term.power is None or same_weights(self.layout.lines, self.lines)

    def error(self) -> tuple[int, int]:
        pairs = list(zip(self.layout.lines, self.lines, strict=True))
        weights = sum(want.weight(window) != got.weight(window) for want, got in pairs for window in want.landmarks)
        return sum(distance(want, got) for want, got in pairs), weights


def match(goal: Goal, layout: Layout, indexing: Indexing | None = None) -> Match | None:
    """The first exact call or, if the goal allows, the nearest with the right shape."""
    if goal.exact:
        reaches = [Reach.OWN, Reach.EQUAL][: 1 + goal.thorough]
        found = (one for reach in reaches for one in _guesses(goal, layout, indexing, reach))
        return next((one for one in found if one.is_exact(goal.term)), None)
    return min(_guesses(goal, layout, indexing, Reach.NEAR), key=Match.error, default=None)


def _guesses(goal: Goal, layout: Layout, indexing: Indexing | None, reach: Reach) -> Iterator[Match]:
    shape, lines = shape_before(layout.dims), layout.lines
    plain = WindowSpec(goal.reduction, (), shape_after(layout.dims), layout.channels_last, power=goal.term.power or 1)
    for rounding, divisor in product(goal.target.roundings, _divisors(goal, lines)):
        style = plain._replace(divisor=divisor)
        for spec in _specs(goal, style, lines, rounding, reach) if rounding else [style]:
            params = goal.spell(spec._replace(indexing=indexing))
            if (lowered := goal.lower(params, shape)) and lowered[0].output_shape == spec.output_shape:
                yield Match(layout, params, *lowered)


def _divisors(goal: Goal, lines: Sequence[Line]) -> list[Divisor | int]:
    """The divisors worth trying. 1 stands for any fixed divisor, whose value is worked out later."""
    if goal.reduction is not Reduction.AVG:
        return [Divisor.PADDED]
    padded = any(line.axis.pad_before or line.axis.pad_after for line in lines)
    real = padded and all(line.divisor is Divisor.REAL for line in lines)
    counted: list[Divisor | int] = [Divisor.REAL, Divisor.PADDED] if real else [Divisor.PADDED, Divisor.REAL]
    return counted + [1] * ("divisor_override" in goal.target.parameters())


def _specs(
    goal: Goal, style: WindowSpec, lines: Sequence[Line], rounding: Rounding, reach: Reach
) -> Iterator[WindowSpec]:
    """Combine each line's legal spellings. A divisor that is too large on one axis may be made up for on another."""
    if not all(spellings(line, rounding, reach) for line in lines):
        return
    options: dict[int, list[tuple[Sliding, Fraction]]] = {}
    bare = style._replace(output_shape=())
    for index in sorted(range(len(lines)), key=lambda index: len(spellings(lines[index], rounding, reach))):
        options[index] = _options(goal, bare, lines[index], index, len(lines), rounding, reach)
        if not options[index]:
            return
    for combination in islice(product(*(options[index] for index in sorted(options))), MOST_COMBINATIONS):
        spec = style._replace(windows=[window for window, _ in combination])
        ratio = math.prod(ratio for _, ratio in combination)
        if style.divisor == 1 and ratio.denominator == 1:
            yield spec._replace(divisor=ratio.numerator)
        elif ratio == 1 or not goal.exact:
            yield spec


@lru_cache(maxsize=1024)
def _options(
    goal: Goal, style: WindowSpec, line: Line, index: int, rank: int, rounding: Rounding, reach: Reach
) -> list[tuple[Sliding, Fraction]]:
    """Spellings that the target takes on this axis, each with the ratio of the wanted weights to its own."""
    found = []
    for group in _alike(line, rounding, reach, goal.reduction, style.divisor):
        probes = ((window, _probe(goal, style, line.axis.size, window, index, rank)) for window in group)
        for window, got in islice(((window, got) for window, got in probes if got), 1):
            if not goal.exact:
                return [(window, Fraction(line.weight(line.axis.out // 2)))]
            if ratio := weight_ratio(line, got) if goal.term.power else Fraction(1):
                found.append((window, ratio))
    return sorted(found, key=lambda option: option[1] != 1)


@lru_cache(maxsize=256)
def _alike(
    line: Line, rounding: Rounding, reach: Reach, reduction: Reduction, divisor: Divisor | int
) -> list[list[Sliding]]:
    """Group the spellings that are interchangeable: with equal weights, and all with a pad or all without."""
    if reach is Reach.NEAR:
        return [spellings(line, rounding, reach)]
    groups = defaultdict(list)
    for window in spellings(line, rounding, reach):
        weights: Fraction | int | None = window.kernel if reduction is Reduction.LP else 1
        if reduction is Reduction.AVG:
            counted = divisor if isinstance(divisor, Divisor) else None
            weights = weight_ratio(line, Line("", window.lower(line.axis.size), counted))
        if weights:
            groups[weights, window.before > 0].append(window)
    return list(groups.values())


def _probe(goal: Goal, style: WindowSpec, size: int, window: Sliding, index: int, rank: int) -> Line | None:
    """The target's line for one spelling, with its other axes left at size 1, if it takes the spelling as it is."""
    windows = [window if other == index else Sliding(rounding=window.rounding) for other in range(rank)]
    sizes = [size if other == index else 1 for other in range(rank)]
    shape = (1, *sizes, 1) if style.channels_last else (1, 1, *sizes)
    if not (lowered := goal.lower(goal.spell(style._replace(windows=windows)), shape)):
        return None
    lines, wanted = lowered[1], canonical(window.lower(size))
    # Whether Ascend drops a last window depends on the other axis too, so the count is left to the final check.
    if replace(lines[index].axis, out=wanted.out) != wanted:
        return None
    return replace(lines[index], axis=wanted, scale=math.prod(line.scale for line in lines))
