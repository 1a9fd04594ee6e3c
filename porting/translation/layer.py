"""The source of a translation: a valid call of an operator, and the pooling that it stands for."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolserve.core.layers.canonical import division_of
from poolserve.core.sizes import LARGEST, least_size, review_of
from poolserve.kernels.dtypes import is_float
from poolserve.kernels.forking import cached_property
from poolserve.kernels.plan import Reduction, Shape
from poolserve.porting.translation.lowering.calls import check_at_probe_sizes
from poolserve.porting.translation.spec import PooledAxis, PoolingSpec, UnpooledAxis, probe_shapes
from poolserve.schemas.messages.tensors import TensorSpec, varies
from poolserve.schemas.operator.geometry import Sliding, Unpooling, Windows, ceil_div, empty_window
from poolserve.schemas.operator.model import Operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.review import Review


class SourceLayer:
    """A call to be translated. Making one raises `RuleError` if the call is not valid."""

    def __init__(self, operator: type[Operator], params: Json, input: TensorSpec, strict: bool = True) -> None:
        self.input = input  # as it was given, perhaps with sizes that vary
        self._operator = operator
        self._params = params
        self._strict = strict
        self.review = review_of(operator, params, input, strict=strict, as_source=True)
        self.plan = self.review.plan()
        self.x = self.review.x  # with a number standing in for each size that varies
        self.division = division_of(self.x, self.plan)
        self._probes = [self.review]  # the call at its own size, and at each probe size at which it is valid
        for shape in self._other_shapes():
            review = Review(operator, params, shape, input.dtype, strict=strict)
            if not review.violations:
                self._probes.append(review)

    def _other_shapes(self) -> Iterator[Shape]:
        before = self.x.shape[: self.x.dims.start]
        after = self.x.shape[self.x.dims.stop :]
        for sizes in zip(*map(_probe_sizes, self.x.windows, self.x.sizes), strict=True):
            yield (*before, *sizes, *after)

    @property
    def dtype(self) -> str:
        return self.plan.dtype.name

    @property
    def can_vary(self) -> bool:
        """Whether a port could be reused at other input sizes. Unpooling to a given size cannot."""
        return not any(isinstance(window, Unpooling) and window.out is not None for window in self.x.windows)

    @cached_property
    def has_empty_window(self) -> bool:
        """Whether a window holds no cell, at the given size or at a probe size."""
        if self.plan.reduction is Reduction.UNPOOL:
            return False
        axes = itertools.chain.from_iterable(review.x.axes for review in self._probes)
        return any(empty_window(axis) is not None for axis in axes)

    @cached_property
    def empty_maximum(self) -> int | float:
        """The maximum of a window that holds no cell: the dtype's lowest value, unless the operator has its own."""
        for review in self._probes:
            if own_value := review.plan().empty_maximum:
                return own_value
        if is_float(self.plan.dtype):
            return -math.inf
        return np.iinfo(self.plan.dtype).min

    @cached_property
    def as_given(self) -> PoolingSpec:
        """The pooling, in which only those sizes vary that vary in the input."""
        return self._spec(frees_sizes=False)

    @cached_property
    def at_any_size(self) -> PoolingSpec:
        """The pooling, in which the size of every pooled axis varies."""
        return self._spec(frees_sizes=True)

    def _spec(self, frees_sizes: bool) -> PoolingSpec:
        windows = dict(zip(self.x.dims, self.x.windows, strict=True))
        axes: list[PooledAxis | UnpooledAxis] = []
        for dim, size in enumerate(self.x.shape):
            size_varies = varies(self.input.shape[dim])
            if dim not in windows:
                axes.append(UnpooledAxis(size, size_varies))
            elif size_varies or frees_sizes:
                probe_sizes = [review.x.shape[dim] for review in self._probes[1:]]
                axes.append(PooledAxis.varying(windows[dim], size, probe_sizes, self.division.divisor))
            else:
                axes.append(PooledAxis(windows[dim], (size,), self.division.divisor))
        power = self.plan.norm.power if self.plan.norm else 1
        return PoolingSpec(tuple(axes), self.plan.reduction, power, self.plan.indexing)

    def with_fixed_sizes(self) -> "SourceLayer":
        """Return the same call on an input whose sizes are all numbers."""
        fixed = TensorSpec(shape=list(self.x.shape), dtype=self.x.dtype)
        return SourceLayer(self._operator, self._params, fixed, self._strict)

    def probe_shapes(self) -> list[Shape]:
        """Return the input's shape, and then others that stand for every value of its sizes that vary."""
        return probe_shapes(self.as_given.axes)

    def check_at_probe_sizes(self, operator: type[Operator], params: Json) -> Iterator[Review]:
        """Review a call of any operator on this layer's input, at each of `probe_shapes`."""
        return check_at_probe_sizes(operator, params, self.as_given.axes, self.x.dtype)


class _ProbeSizes(NamedTuple):
    """The sizes of an axis at which a target's rules are the likeliest to object."""

    least: int
    multiple_of_stride: int
    just_past_multiple: int
    most_overhang: int  # one cell more than the windows cover, so that a last window under ceil hangs over the most
    huge: int


def _probe_sizes(window: Windows, size: int) -> _ProbeSizes:
    """Return the probe sizes near a given size. For a kernel of 3 with stride 4 on 10 cells: 3, 12, 13, 12, 65537."""
    if not isinstance(window, Sliding):
        return _ProbeSizes(least_size(window), size, size + 1, size, LARGEST + 1)
    least = max(least_size(window), window.dilation)  # below its dilation, a window can fall between the cells
    multiple = ceil_div(size, window.stride) * window.stride
    past_first_window = window.extent - window.before - window.after + 1
    most_overhang = multiple + (past_first_window - multiple) % window.stride
    return _ProbeSizes(least, multiple, multiple + 1, most_overhang, LARGEST + 1)
