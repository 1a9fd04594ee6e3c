"""The mistakes that porters make, each as a small change to a variant."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from poolserve.kernels.plan import Divisor, Norm, Reduction, Shape
from poolserve.porting.comparison import layouts
from poolserve.porting.comparison.variants import (
    FIELDS,
    MOST_SUMMED_TAPS,
    NARROW,
    LayerVariant,
    Stage,
    padded_plane_cells,
)
from poolserve.schemas.operator.geometry import SAME, Adaptive, Rounding, Sliding, Windows, ceil_div

# In the order in which two are applied, and named.
GEOMETRY = ("layout", "adaptive", "kernel", "stride", "dilation", "padding", "rounding")
ARITHMETIC = ("reduction", "divisor", "pad-value", "nan", "precision")
_LARGEST_TRIED = 65
_MOST_PER_AXIS = {True: (64, 11, 5), False: (8, 3, 3)}  # by whether a change is alone, and the pooled axes
_ROUNDED = {
    Rounding.FLOOR: "the output's size is rounded down",
    Rounding.CEIL: "the output's size is rounded up",
    Rounding.CEIL_KEEP: "the output's size is rounded up, and a last window that starts past the input is kept",
}
_COUNTED = {
    Divisor.REAL: "padding is left out of the divisor",
    Divisor.PADDED: "padding counts in the divisor",
    None: "every sum is divided by the whole kernel, even where a window hangs over the edge",
    1: "the sums are not divided",
}
_STAGES: dict[Stage, str] = {
    "all": "it is computed in {}",
    "output": "the output is rounded to {}",
    "input": "the input is rounded to {}",
    "sum": "each partial sum is rounded to {}",
}


class Change(NamedTuple):
    kind: str
    message: str
    variant: LayerVariant


class Context(NamedTuple):
    """What narrows the changes worth trying."""

    observed_shape: Shape
    dtype: str
    has_nan: bool
    has_negative_infinity: bool
    gives_nan: bool  # the layer's own output holds one
    narrow_outputs: list[str]  # the narrow dtypes that can hold the observed values
    most_padded_cells: int  # of one plane with its padding written out
    is_alone: bool = True  # it is the only change, so there is time for unlikely ones
    is_last: bool = True  # no later change of the geometry follows


def changes(kind: str, variant: LayerVariant, context: Context) -> Iterator[Change]:
    if variant.reduction is Reduction.UNPOOL and kind not in ("layout", "precision"):
        return
    seen = {variant}
    for message, fields in _OPTIONS[kind](variant, context):
        if (new := variant.changed(**fields)) not in seen:
            seen.add(new)
            yield Change(kind, message, new)


def without_first(meant: LayerVariant, first: Change, second: Change) -> Change | None:
    """Return the second of two changes as if it were the only one, unless it needs the first to make sense."""
    if first.kind == "reduction":
        # The second is then a detail of the other reduction. Those of the layer's own were tried alone.
        return None
    before = first.variant
    after = second.variant
    changed = {name: getattr(after, name) for name in FIELDS if getattr(after, name) != getattr(before, name)}
    if "windows" in changed and second.kind != "adaptive":
        if not _sliding(meant):
            return None
        windows = []
        for own, old, new in zip(_sliding(meant), _sliding(before), _sliding(after), strict=True):
            moved = {name: value for name, value in new._asdict().items() if value != getattr(old, name)}
            windows.append(own._replace(**moved))
        changed["windows"] = tuple(windows)
    return second._replace(variant=meant.changed(**changed))


Options = Iterator[tuple[str, dict[str, Any]]]


def _sliding(variant: LayerVariant) -> list[Sliding]:
    """All windows, or none."""
    return [window for window in variant.windows if isinstance(window, Sliding)]


def _text(numbers: Sequence[int]) -> str:
    return str(numbers[0]) if len(set(numbers)) == 1 else "x".join(map(str, numbers))


def _with(variant: LayerVariant, **fields: Sequence[Any]) -> dict[str, Any]:
    each = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
    return {"windows": tuple(window._replace(**own) for window, own in zip(_sliding(variant), each, strict=True))}


def _sizes(
    variant: LayerVariant, context: Context, field: str, usual: Sequence[int], *others: tuple[str, list[int]]
) -> Options:
    own = [getattr(window, field) for window in _sliding(variant)]
    options = [(", with its axes swapped", own[::-1]), *others, *(("", [size] * len(own)) for size in (*usual, *own))]
    options += [("", [size + more for size in own]) for more in (-1, 1)]
    options += [("", list(sizes)) for sizes in (_fitting_sizes(variant, context, field))]
    for why, sizes in options if own else ():
        if min(sizes) > 0:
            yield f"the {field} is {_text(sizes)}{why}", _with(variant, **{field: sizes})


def _observed_sizes(variant: LayerVariant, context: Context) -> Shape:
    """Of the pooled axes, if this change must bring them about. Otherwise none."""
    return layouts.pooled_sizes(variant, context.observed_shape) if context.is_last else ()


def _most_per_axis(variant: LayerVariant, context: Context) -> int:
    return _MOST_PER_AXIS[context.is_alone][len(variant.axes) - 1]


def _fitting_sizes(variant: LayerVariant, context: Context, *fields: str) -> Iterator[Sequence[int]]:
    """For each axis by itself, the values that give the observed size."""
    each = zip(_sliding(variant), variant.axes, _observed_sizes(variant, context), strict=False)
    options = [
        _giving(window, fields, axis.size, out)[: _most_per_axis(variant, context)] for window, axis, out in each
    ]
    return itertools.product(*options) if options else iter(())


@lru_cache(1024)
def _giving(window: Sliding, fields: tuple[str, ...], size: int, out: int) -> list[int]:
    tried: Iterator[dict[str, Any]] = (dict.fromkeys(fields, value) for value in range(1, _LARGEST_TRIED))
    return [each[fields[0]] for each in tried if window._replace(**each).lower(size).out == out]


def _kernels(variant: LayerVariant, context: Context) -> Options:
    yield from _sizes(
        variant, context, "kernel", range(1, 8), (", the stride's", [each.stride for each in _sliding(variant)])
    )
    if all(window.stride == window.kernel for window in _sliding(variant)):
        for sizes in _fitting_sizes(variant, context, "kernel", "stride"):
            yield f"the kernel and the stride are {_text(sizes)}", _with(variant, kernel=sizes, stride=sizes)


def _strides(variant: LayerVariant, context: Context) -> Options:
    kernels = [each.kernel for each in _sliding(variant)]
    yield from _sizes(variant, context, "stride", range(1, 5), (", the kernel's size", kernels))


def _dilations(variant: LayerVariant, context: Context) -> Options:
    yield from _sizes(variant, context, "dilation", (1, 2, 3))


def _roundings(variant: LayerVariant, _: Context) -> Options:
    for rounding, message in _ROUNDED.items():
        if (windows := _sliding(variant)) and windows[0].rounding not in SAME:
            yield message, _with(variant, rounding=[rounding] * len(windows))


def _paddings(variant: LayerVariant, context: Context) -> Options:
    if not (windows := _sliding(variant)):
        return
    rank, own = len(windows), [(axis.pad_before, axis.pad_after) for axis in variant.axes]
    for rounding, end in zip(SAME, ("last", "first"), strict=True):
        yield (
            f"the padding is SAME, with an odd cell {end}",
            _with(variant, before=[0] * rank, after=[0] * rank, rounding=[rounding] * rank),
        )
    halves = [(window.extent // 2, (window.extent - 1) // 2) for window in windows]
    options = [[(0, 0)] * rank, own[::-1], [(1, 1)] * rank, [(0, 1)] * rank, [(1, 0)] * rank]
    for before, after in itertools.product(*[[(1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (0, 0)]] * 2):
        options.append([(before[0] * one + before[1] * other, after[0] * one + after[1] * other) for one, other in own])
    options += [[(pair[before], pair[after]) for pair in halves] for before, after in ((0, 0), (1, 1), (0, 1), (1, 0))]
    options += [[(max(before + more, 0), max(after + more, 0)) for before, after in own] for more in (-1, 1)]
    rounding = Rounding.FLOOR if windows[0].rounding in SAME else windows[0].rounding
    for pads in dict.fromkeys(map(tuple, [*options, *_fitting_pads(variant, context)])):
        before, after = zip(*pads, strict=True)
        message = (
            f"the padding is {_text(before)} before and {_text(after)} after"
            if any(before + after)
            else "there is no padding"
        )
        yield message, _with(variant, before=before, after=after, rounding=[rounding] * rank)


def _fitting_pads(variant: LayerVariant, context: Context) -> Iterator[Sequence[tuple[int, int]]]:
    """Each start on each axis, with an end that gives the observed size."""
    options = []
    for axis, out in zip(variant.axes, _observed_sizes(variant, context), strict=False):
        needed = (out - 1) * axis.stride + axis.extent - axis.size
        befores = range(min(axis.extent, _most_per_axis(variant, context)))
        options.append([(before, max(needed - before, 0)) for before in befores if needed - before < axis.extent])
    return itertools.product(*options) if options else iter(())


def _adaptives(variant: LayerVariant, _: Context) -> Options:
    sizes, outs = [axis.size for axis in variant.axes], [axis.out for axis in variant.axes]
    if _sliding(variant):
        yield "the windows are spread evenly, as in adaptive pooling", {"windows": tuple(map(Adaptive, outs))}
        yield "each whole plane is pooled", {"windows": (Adaptive(1),) * len(outs)}
        return
    pairs = [
        (size, max(out, 1), max(size // max(out, 1), 1), ceil_div(size, max(out, 1)))
        for size, out in zip(sizes, outs, strict=True)
    ]
    options: list[list[Windows]] = [
        [Sliding(max(size - (out - 1) * down, 1), down) for size, out, down, _ in pairs],
        [Sliding(down, down) for _, _, down, _ in pairs],
        [Sliding(up, down) for _, _, down, up in pairs],
        [Sliding(up, up, rounding=Rounding.CEIL) for *_, up in pairs],
        [Sliding(up, up) for *_, up in pairs],
    ]
    for windows in options:
        kernels, strides = ([getattr(each, field) for each in windows] for field in ("kernel", "stride"))
        message = f"fixed windows of {_text(kernels)} with stride {_text(strides)} stand in for uneven ones"
        yield message, {"windows": tuple(windows)}


def _reductions(variant: LayerVariant, _: Context) -> Options:
    plain = {"norm": None, "negates": False}
    yield "it takes the maximum", plain | {"reduction": Reduction.MAX}
    yield "it takes the minimum", plain | {"reduction": Reduction.MAX, "negates": True}
    for divisor in [variant.divisor] * (variant.reduction is Reduction.AVG) or [Divisor.PADDED, Divisor.REAL]:
        yield "it takes the average", plain | {"reduction": Reduction.AVG, "divisor": divisor}
    if norm := variant.norm:
        yield (
            f"the norm takes {'no' if norm.absolute else 'the'} absolute values",
            {"norm": replace(norm, absolute=not norm.absolute)},
        )
    for power in (1.0, 2.0, 3.0)[: 2 + bool(norm)]:
        other = replace(norm, power=power) if norm else Norm(power, absolute=True, rescale=False)
        yield f"it takes the {power:g}-norm", {"reduction": Reduction.LP, "norm": other}


def _divisors(variant: LayerVariant, _: Context) -> Options:
    if variant.reduction is Reduction.AVG:
        for divisor, message in _COUNTED.items():
            if divisor is not None or not any(axis.adaptive for axis in variant.axes):
                yield message, {"divisor": divisor}
    elif (norm := variant.norm) and math.isfinite(norm.power) and _sliding(variant):
        message = f"a clipped window is {'not ' * norm.rescale}scaled up to a whole one"
        yield message, {"norm": replace(norm, rescale=not norm.rescale)}


def _fills(variant: LayerVariant, context: Context) -> Options:
    axes = variant.axes
    if not _sliding(variant) or any(
        axis.extent > 2 * axis.size + 8 or axis.pad_before > axis.size + 8 for axis in axes
    ):
        return
    words = {"constant": "zeros", "edge": "the edge's values", "reflect": "mirrored values"}
    overhangs = [
        overhang
        for overhang in (False, True)
        if padded_plane_cells(variant, variant.input_shape, axes, overhang) <= context.most_padded_cells
    ]
    if variant.reduction is Reduction.AVG:
        del words["constant"]  # which is a matter of the divisor
    for fill, overhang in itertools.product(words, overhangs):
        message = f"{words[fill]} take part in place of the padding"
        if overhang:
            message += " and beyond it"
        yield message, {"fill": fill, "fills_overhang": overhang}


def _non_finites(variant: LayerVariant, context: Context) -> Options:
    if variant.reduction is Reduction.MAX:
        if context.has_nan:
            yield "NaN is dropped", {"nan": "dropped"}
        if context.has_negative_infinity:
            yield "-inf becomes the lowest finite value", {"clamps": True}
        if context.has_nan and context.has_negative_infinity:
            yield "NaN is dropped, and -inf becomes the lowest finite value", {"nan": "dropped", "clamps": True}
        elif context.has_nan:
            yield "NaN counts as the lowest finite value", {"nan": "dropped", "clamps": True}
    if context.has_nan:
        yield "NaN counts as 0", {"nan": "zero"}
    if context.has_nan and variant.reduction is Reduction.AVG:
        yield "NaN is left out of the sum and the divisor", {"nan": "uncounted"}
    if context.has_nan or context.gives_nan:
        yield "a result of NaN becomes -inf", {"nan_result": -math.inf}
        yield "a result of NaN becomes 0", {"nan_result": 0.0}


def _precisions(variant: LayerVariant, context: Context) -> Options:
    is_fixed = not any(axis.adaptive for axis in variant.axes)
    can_sum = variant.reduction is Reduction.AVG and is_fixed and not variant.nan
    can_sum = can_sum and 2 < math.prod(axis.kernel for axis in variant.axes) <= MOST_SUMMED_TAPS
    for name, stage in itertools.product(NARROW, _STAGES if variant.sums else ["all"]):
        if name == "float32" and (context.dtype != "float64" or stage == "sum"):
            continue
        is_possible = stage == "input" or name in context.narrow_outputs
        if is_possible and (can_sum if stage == "sum" else name != context.dtype):
            yield _STAGES[stage].format(name), {"narrow": (name, stage)}  # type: ignore[index]


_OPTIONS = {
    "layout": lambda variant, _: layouts.options(variant),
    "adaptive": _adaptives,
    "kernel": _kernels,
    "stride": _strides,
    "dilation": _dilations,
    "padding": _paddings,
    "rounding": _roundings,
    "reduction": _reductions,
    "divisor": _divisors,
    "pad-value": _fills,
    "nan": _non_finites,
    "precision": _precisions,
}
