"""Say why a translation is exact, where it is not, or why there is none."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from poolserve.kernels.dtypes import holds_all, is_float, kind_of
from poolserve.kernels.plan import Plan, Reduction
from poolserve.schemas.explanation import index_convention
from poolserve.schemas.operator.declaration import WindowSpec
from poolserve.schemas.operator.geometry import Sliding, cells, empty_window
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import listed
from poolserve.schemas.translation.layouts import Dims, layouts, shape_after, shape_before
from poolserve.schemas.translation.lines import FEW, Line, landmarks, same_windows, term_of, weight_ratio
from poolserve.schemas.translation.matching import Goal, Match
from poolserve.schemas.translation.routes import numbering

NOUNS = {
    Reduction.MAX: "a maximum",
    Reduction.AVG: "an average",
    Reduction.LP: "a p-norm",
    Reduction.UNPOOL: "unpooling",
}
MOST_NAMED = 6


def differences(goal: Goal, source: Plan, matches: Sequence[Match]) -> Iterator[str]:
    """Each way in which the result differs from the source's by more than rounding."""
    last = matches[-1]
    if source.output_size == 0:
        return
    if source.reduction is not Reduction.UNPOOL:
        for one in matches:
            yield from _window_differences(goal, one)
        if term_of(last.plan, last.lines).absolute != goal.term.absolute:
            which = "source" if goal.term.absolute else "target"
            yield f"Cells whose window holds a negative value differ: only the {which} takes absolute values."
    same_lowest = kind_of(source.dtype) is kind_of(last.plan.dtype) and all(
        one.plan.empty_maximum == source.empty_maximum for one in matches
    )
    if goal.term.power is None and not same_lowest and any(empty_window(axis) is not None for axis in source.axes):
        yield "Cells whose window holds no input cell differ: each operator gives its own lowest value there."
    if not is_float(source.dtype) and not holds_all(source.dtype.name, goal.dtype):
        limit = 2 ** (np.finfo(goal.dtype).nmant + 1)
        overflow = ", and overflows beyond 65504" * (goal.dtype == "float16")
        yield f"Cells beyond +-{limit} differ: the cast of {source.dtype} to {goal.dtype} rounds them{overflow}."
    if source.indexing and numbering(source) != numbering(last.plan):
        yield _index_difference(source, last.plan)


def _index_difference(source: Plan, target: Plan) -> str:
    assert source.indexing
    if target.indexing is None:
        return "The indices are missing: these steps cannot return them."
    text = f"the source's are {index_convention(source.indexing)}; the target's {index_convention(target.indexing)}"
    if source.indexing.whole_tensor != target.indexing.whole_tensor:
        text += ". An index over the whole tensor is that within the plane, plus the plane's number times its size"
    wrong = ", so values land in the first plane unless they are converted" * (source.reduction is Reduction.UNPOOL)
    return f"The indices count differently{wrong}: {text}."


def _window_differences(goal: Goal, one: Match) -> Iterator[str]:
    if one.is_exact(goal.term):
        return
    pairs = list(zip(one.layout.lines, one.lines, strict=True))

    def divisors(line: Line | None = None, window: int = 0) -> str:
        """At one window along a line, and in the middle of the others."""
        at = [window if want is line else want.axis.out // 2 for want, _ in pairs]
        ours, theirs = (math.prod(map(Line.weight, lines, at)) for lines in (one.layout.lines, one.lines))
        return f"the sum is divided by {ours} in the source and by {theirs} in the target"

    uneven = False
    for want, got in pairs:
        every = want.axis.out <= 4 * FEW
        windows = range(want.axis.out) if every else landmarks(want, got)
        if not same_windows(want, got):
            moved = [window for window in windows if cells(want.axis, window) != cells(got.axis, window)]
            first = moved[0] if moved else want.axis.out // 2
            reads = (
                f"{_cells(cells(want.axis, first))} in the source and {_cells(cells(got.axis, first))} in the target"
            )
            yield f"{_outputs(want, moved, every)} because the windows do: window {first} reads {reads}."
        elif goal.term.power and not weight_ratio(want, got):
            odd = [window for window in windows if want.weight(window) != got.weight(window)]
            first = odd[0] if odd else 0
            yield f"{_outputs(want, odd, every)} because the divisors do: at {first}, {divisors(want, first)}."
        else:
            continue
        uneven = True
    if not uneven:
        yield f"Every output differs by the same factor: {divisors()}."


def _outputs(line: Line, windows: Sequence[int], every: bool) -> str:
    along = f"Along {line.name or 'an axis that the source leaves alone'}"
    if every and len(windows) == line.axis.out:
        return f"{along}, all outputs differ"
    more = [f"{len(windows) - MOST_NAMED} more"] * (len(windows) > MOST_NAMED) if every else ["perhaps others"]
    return f"{along}, outputs differ at {listed([*windows[:MOST_NAMED], *more], 'and')}"


def _cells(span: range) -> str:
    if len(span) < 2:
        return f"cell {span[0]}" if span else "no cell"
    return f"cells {span[0]} to {span[-1]}{f' in steps of {span.step}' * (span.step > 1)}"


def remarks(goal: Goal, source: Plan, matches: Sequence[Match]) -> Iterator[str]:
    """What a user should know even when the result is the same."""
    last = matches[-1].plan
    if len(matches) > 1:
        yield f"No single step fits {goal.target.name}, so the work is a chain of {len(matches)} legal ones."
    if source.dtype.name != goal.dtype:
        if holds_all(source.dtype.name, goal.dtype):
            yield f"The target does not take {source.dtype}; the cast to {goal.dtype} loses nothing."
        elif is_float(source.dtype):
            ties = ", and cells that it makes equal can move an index" * bool(last.index_dtype)
            largest = float(np.finfo(goal.dtype).max)
            yield f"The cast to {goal.dtype} rounds each value{ties}; values beyond +-{largest:.5g} do not fit."
    if source.through_float16:
        yield "The first cast is the source's own rounding to float16."
    if source.indexing and last.indexing and source.indexing != last.indexing and numbering(source) == numbering(last):
        conventions = f"{index_convention(source.indexing)}; the target's are {index_convention(last.indexing)}"
        yield f"The indices are equal in these steps, but the source's are {conventions}."
    for one in matches:
        review = Review(goal.target, one.params, one.plan.input_shape, goal.dtype, advice=True, strict=goal.strict)
        for note in review.notes:
            yield f"Note: {note.message}."


def obstacle(goal: Goal, dims: Dims) -> str:
    """Why there is no translation: what goes wrong if the source's own kernel, stride and pad are used."""
    target, wanted = goal.target, shape_after(dims)
    further = "a chain" if target.largest_window else "axis by axis"
    text = f"No parameters of {target.name}, in one step or {further}, were found that give these windows"
    text = f"{text} or nearly these, with the output shape {wanted}."
    layout = next(iter(layouts(dims, target)), None)
    if layout is None or 0 in wanted[1:] or any(line.axis.adaptive for line in layout.lines):
        return text
    axes, rounding = [line.axis for line in layout.lines], target.roundings[-1]
    if rounding is None:
        return f"{text} It takes no kernel or stride."
    rounding = next(filter(None, reversed(target.roundings[:2])))
    windows = [Sliding(a.kernel, a.stride, a.dilation, a.pad_before, a.pad_after, rounding) for a in axes]
    params = goal.spell(WindowSpec(goal.reduction, windows, wanted, layout.channels_last, power=goal.term.power or 1))
    review = Review(target, params, shape_before(layout.dims), goal.dtype, strict=goal.strict)
    if review.violations:
        return f"{text} Spelled directly, {'; '.join(violation.message for violation in review.violations)}."
    if (norm := review.plan().norm) and norm.power != goal.term.power:
        return f"The source's power is {goal.term.power}, which {target.name} does not take."
    if any(axis.dilation > got.dilation for axis, got in zip(axes, review.x.axes, strict=True)):
        return f"{text} It has no dilation."
    return f"{text} It cannot pad as the source does; the nearest parameters give {review.x.output_shape}."
