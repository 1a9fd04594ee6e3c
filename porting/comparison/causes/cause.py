"""What every cause has, and what it is told about the comparison."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple, TypeVar

from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Shape
from poolserve.porting.comparison.variants import layouts
from poolserve.porting.comparison.variants.variant import Variant
from poolserve.schemas.messages.comparison import CauseKind

# How many values to try on each axis, by the number of pooled axes. All their combinations are tried.
_MOST_PER_AXIS_ALONE = {1: 64, 2: 11, 3: 5}
_MOST_PER_AXIS_IN_PAIR = {1: 8, 2: 3, 3: 3}


class Aspect(Enum):
    """What a cause changes."""

    GEOMETRY = auto()  # which cells a window holds, and so perhaps the output's shape
    ARITHMETIC = auto()  # only what is computed from those cells
    INDICES = auto()  # no value at all


class Clues(NamedTuple):
    """What narrows down the changes that are worth trying."""

    observed_shape: Shape
    input_dtype: DType
    input_has_nan: bool
    input_has_negative_infinity: bool
    norm_gives_nan: bool  # as the root of a negative sum does
    dtypes_holding_observed: list[DType]  # the narrow ones to which the observed values may have been rounded
    most_filled_cells: int  # of one plane with its padding written out
    is_alone: bool = True  # this is the only change, so there is time for unlikely ones
    settles_shape: bool = True  # no other change of the geometry follows this one

    def sizes_to_reach(self, variant: Variant) -> Shape:
        """Return the sizes that this change must give the pooled axes. They are empty if that is not known."""
        if not self.settles_shape:
            return ()
        return layouts.pooled_sizes(variant, self.observed_shape)

    def most_per_axis(self, variant: Variant) -> int:
        """Return how many values to try on each axis, if the axes may differ."""
        if self.is_alone:
            return _MOST_PER_AXIS_ALONE[len(variant.windows)]
        return _MOST_PER_AXIS_IN_PAIR[len(variant.windows)]


class Change(NamedTuple):
    """One mistake, and the variant that makes it."""

    cause: "Cause"
    message: str  # what the other side did
    variant: Variant
    message_beside_others: str | None = None  # if `message` holds only where this is the one mistake


Candidate = tuple[Change, ...]  # each change is made to the variant of the one before


class Cause:
    """One kind of mistake."""

    kind: ClassVar[CauseKind]
    aspect: ClassVar[Aspect]
    is_parameter: ClassVar[bool] = False  # an operator may have a parameter for it, which the fix then names
    applies_to_unpooling: ClassVar[bool] = False
    reports_every_fit: ClassVar[bool] = False  # otherwise only the first of its changes that fits is reported
    replaces_windows: ClassVar[bool] = False  # with ones of another type, where other causes change single fields
    is_refined_by_next: ClassVar[bool] = False  # the second change of a pair makes no sense without this one

    def changes(self, variant: Variant, clues: Clues) -> Iterator[Change]:
        """Yield the ways to make this mistake, the likeliest first.

        The search drops those that repeat, change nothing, or give another shape than the observed one.
        """
        raise NotImplementedError

    def advice(self, meant: Variant, dtype: DType) -> str:
        """Say in words what the other side must do. `meant` is the right layer, and `dtype` that of its input."""
        raise NotImplementedError


REGISTERED: dict[CauseKind, Cause] = {}
_CauseClass = TypeVar("_CauseClass", bound=type[Cause])


def register(cause: _CauseClass) -> _CauseClass:
    """Make a class the cause of its kind."""
    REGISTERED[cause.kind] = cause()
    return cause


def sizes_text(sizes: Sequence[int]) -> str:
    """Write [3, 2] as `3x2`, and [3, 3] as `3`."""
    if len(set(sizes)) == 1:
        return str(sizes[0])
    return "x".join(map(str, sizes))
