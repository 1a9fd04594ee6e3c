"""The source of a translation: a valid call, as work to be done at its own size or at any."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from poolserve.core.lines import Assignment, Dim, Kept, Line, division, shapes
from poolserve.core.sizes import LARGEST, least_size, review_of
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Reduction, Shape
from poolserve.porting.translation.calls import reviews
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.operator.geometry import Sliding, Unpooling, ceil_div, empty_window
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.review import Review


class SourceLayer:
    """Raises `RuleError` if the call is not valid."""

    def __init__(self, model: type[Operator], params: Mapping[str, Any], spec: TensorSpec, strict: bool = True) -> None:
        self.spec, self.review = spec, review_of(model, params, spec, strict=strict, as_source=True)
        self.plan, self.x = self.review.plan(), self.review.x
        self.divisor, self.factor = division(self.x, self.plan)
        others = (Review(model, params, shape, spec.dtype, strict=strict) for shape in self._other_shapes())
        self._probes = [self.review, *(review for review in others if not review.violations)]

    def _other_shapes(self) -> Iterator[Shape]:
        """Sizes at which a target's rules could tell: the least, a large one, and some within a stride."""
        options = []
        for size, window in zip(self.x.sizes, self.x.windows, strict=True):
            # Below its dilation, a window can fall between the cells.
            stride, dilation = (window.stride, window.dilation) if isinstance(window, Sliding) else (1, 1)
            least, whole = max(least_size(window), dilation), ceil_div(size, stride) * stride
            # One cell more than the windows cover makes a last one hang over the most.
            uncovered = window.extent - window.before - window.after + 1 if isinstance(window, Sliding) else 0
            longest = whole + (uncovered - whole) % stride
            options.append((least, whole, whole + 1, longest, LARGEST + 1))
        start, stop = self.x.dims.start, self.x.dims.stop
        for sizes in zip(*options, strict=True):
            yield (*self.x.shape[:start], *sizes, *self.x.shape[stop:])

    @property
    def can_vary(self) -> bool:
        """Not so for unpooling to a size that was asked for."""
        return not any(isinstance(window, Unpooling) and window.out is not None for window in self.x.windows)

    @cached_property
    def has_empty_window(self) -> bool:
        is_pooling = self.plan.reduction is not Reduction.UNPOOL
        return is_pooling and any(empty_window(axis) is not None for each in self._probes for axis in each.x.axes)

    @cached_property
    def lowest(self) -> int | float:
        """The maximum of a window that holds no cell."""
        usual = -np.inf if is_float(self.plan.dtype) else np.iinfo(self.plan.dtype).min
        return next(filter(None, (review.plan().empty_maximum for review in self._probes)), usual)

    def probe_shapes(self) -> list[Shape]:
        """Return the input's shape, and then others that stand for every value of its sizes that vary."""
        return shapes(self.work(any_size=False).dims)

    def check_at_probe_sizes(self, operator: type[Operator], params: Mapping[str, Any]) -> Iterator[Review]:
        """Review a call of any operator on this layer's input, at each of `probe_shapes`."""
        return reviews(operator, dict(params), self.work(any_size=False).dims, self.x.dtype)

    def work(self, any_size: bool) -> Assignment:
        dims: list[Dim] = [Kept(size, varies(given)) for size, given in zip(self.x.shape, self.spec.shape, strict=True)]
        for axis, window in zip(self.x.dims, self.x.windows, strict=True):
            sizes = [review.x.shape[axis] for review in (*self._probes, self.review)]
            is_free = any_size or varies(self.spec.shape[axis])
            dims[axis] = Line(window, tuple(sizes if is_free else sizes[:1]), self.divisor)
        work = Assignment(tuple(dims), self.plan.reduction, indexing=self.plan.indexing)
        return replace(work, power=self.plan.norm.power) if self.plan.norm else work


Layer = SourceLayer
