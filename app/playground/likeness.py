"""How near one operator's call is to another's."""

import contextlib
from typing import NamedTuple

from poolserve.app.playground.arrangement import pooled_dims
from poolserve.app.playground.placements import Placement
from poolserve.app.playground.spellings import reduction_of
from poolserve.core.lines import Line
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.operator.review import Review
from poolserve.schemas.operator.rules import Unusable


class Likeness(NamedTuple):
    """Earlier fields count for more."""

    reads_layout: bool = False
    valid: bool = False
    windows: bool = False
    divisors: bool = False
    output_size: bool = False
    kernels: bool = False
    keeps_axes: bool = False


def has_windows(review: Review) -> bool:
    """A call may have them even if it breaks a rule."""
    with contextlib.suppress(Unusable):
        review.operator.options(review.x)  # each of these raises if a parameter that it reads is broken
        review.operator.keeps_pooled_axes()
        return all(review.x.shape[dim] > 0 for dim in review.x.dims) and bool(review.x.axes)
    return False


def fit(review: Review, place: Placement) -> Likeness:
    """Of a call that owes nothing to the old layer, and may break any rule that leaves it windows."""
    return Likeness(reads_layout=True, windows=has_windows(review)) if pooled_dims(review) == place.dims else Likeness()


def compare(source: Review, review: Review, place: Placement) -> Likeness:
    if pooled_dims(review) != place.dims:
        return Likeness()
    found = Likeness(reads_layout=True, valid=not review.violations)
    if not (has_windows(source) and has_windows(review)):
        return found
    old = _lines(source)
    pairs = [(old[axis], new) for axis, new in zip(place.sources, _lines(review).values(), strict=True) if axis in old]
    divisions = [_division(each) for each in (source, review)]
    fixed = [each for each in divisions if not isinstance(each, Divisor)]
    return found._replace(
        windows=all(a.form == b.form and a.axis.out == b.axis.out for a, b in pairs),
        divisors=None in divisions
        or (divisions[0] == divisions[1] if fixed else all(a.weight == b.weight for a, b in pairs)),
        output_size=all(a.axis.out == b.axis.out for a, b in pairs),
        kernels=all((a.axis.kernel, a.axis.stride) == (b.axis.kernel, b.axis.stride) for a, b in pairs),
        keeps_axes=source.operator.keeps_pooled_axes() == review.operator.keeps_pooled_axes(),
    )


def _division(review: Review) -> Divisor | int | None:
    """None unless it is an average."""
    divisor: Divisor | int = review.operator.options(review.x).get("divisor", Divisor.PADDED)
    return divisor if reduction_of(review) is Reduction.AVG else None


def _lines(review: Review) -> dict[int | None, Line]:
    x, divisor = review.x, _division(review)
    counted = divisor if isinstance(divisor, Divisor) else None
    return {dim: Line(window, (x.shape[dim],), counted) for dim, window in zip(x.dims, x.windows, strict=True)}
