"""What a strategy takes and what it returns."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from poolserve.porting.translation.spec import PoolingSpec
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import Target

Operators = tuple[type[Operator], ...]


class Toolkit(NamedTuple):
    """The calls that a strategy may use."""

    target: Target
    operators: Operators  # some of the target's
    dtype: str
    must_export: bool = False  # only calls that the framework's exporter gets right

    def operators_for(self, spec: PoolingSpec) -> list[type[Operator]]:
        """Return the operators that have the spec's reduction in this dtype."""
        return [op for op in self.operators if spec.reduction in op.reductions and self.dtype in op.dtypes]


class Lowering(NamedTuple):
    """Steps that do some pooling, up to a constant factor.

    An average of 3x3 cells does the work of their sum, and leaves a factor of 9.
    """

    steps: tuple[Step, ...] = ()
    factor: Fraction = Fraction(1)  # what the result has yet to be multiplied by
    calls: tuple[Review, ...] = ()  # one for each step that calls an operator

    def then(self, other: "Lowering") -> "Lowering":
        return Lowering(self.steps + other.steps, self.factor * other.factor, self.calls + other.calls)


# A strategy returns None if it does not apply, or if the toolkit lacks a call that it needs.
Strategy = Callable[[Toolkit, PoolingSpec], Lowering | None]
