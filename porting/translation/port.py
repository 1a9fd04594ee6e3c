"""What the search finds: the steps that do a layer's work in a target."""

import math
from typing import NamedTuple

from poolserve.porting.codegen import Ends, PortCode, write_code
from poolserve.porting.translation.layer import SourceLayer
from poolserve.porting.translation.spec import PoolingSpec
from poolserve.schemas.messages.steps import OperatorStep, SlidingWindows, Step, TakeStep
from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.operator.geometry import Adaptive
from poolserve.schemas.operator.review import Review
from poolserve.schemas.targets import Target

_GREAT_GROWTH = 16


class Port(NamedTuple):
    layer: SourceLayer
    target: Target
    steps: list[Step]
    calls: tuple[Review, ...]  # one for each step that calls an operator of the target
    spec: PoolingSpec  # what the steps do: which sizes may vary, and whether there are indices
    dtype: str  # in which they do it

    @property
    def any_size(self) -> bool:
        """Whether the port holds for every size of the pooled axes."""
        return all(axis.varies for axis in self.spec.pooled.values())

    @property
    def growth(self) -> float:
        """About how many times the input's size the port's largest tensor is.

        Putting the windows of a 3x3 kernel with stride 1 side by side makes a tensor 9 times as large.
        """
        largest = 1.0
        current = 1.0
        for step in self.steps:
            if isinstance(step, TakeStep) and isinstance(step.of, SlidingWindows):
                current *= max(step.length / step.of.stride, 1)
            elif isinstance(step, OperatorStep):
                current = 1.0
            largest = max(largest, current)
        # Where there are few windows, they overlap less than their stride suggests.
        axes = [axis.lowered for axis in self.spec.pooled.values()]
        taps_per_cell = math.prod(max(axis.out * axis.kernel / axis.size, 1) for axis in axes)
        return min(largest, taps_per_cell)

    @property
    def takes_much_memory(self) -> bool:
        return self.growth >= _GREAT_GROWTH

    def write(self, opset: int | None = None, ends: Ends | None = None) -> PortCode:
        """Return the port as code, in `opset` or else the target's newest. `ends` may fix sizes that vary."""
        return write_code(self.steps, ends or self.ends, self.target, opset)

    @property
    def ends(self) -> Ends:
        """The port's input and output. The batch, and each size that the port does not depend on, has a name.

        A 2-D pool of 3 channels that holds at any size takes [N, 3, H, W], and gives [N, 3, None, None].
        """
        layer = self.layer
        axis_names = {dim: layer.x.axis_name(index).lower() for index, dim in enumerate(self.spec.pooled)}
        input_shape = [self._input_size(dim, axis_names) for dim in range(len(layer.x.shape))]
        index_dtype = None
        if layer.plan.index_dtype and self.spec.indexing:
            index_dtype = layer.plan.index_dtype.name
        takes_indices = "indices" in layer.plan.inputs
        return Ends(layer.x.dtype, input_shape, self._output_shape(input_shape), takes_indices, index_dtype, axis_names)

    def _input_size(self, dim: int, axis_names: dict[int, str]) -> int | str:
        """Return a fixed size as a number, and any other by the user's name for it or else by one of ours."""
        if dim in self.spec.pooled:
            is_free = self.spec.pooled[dim].varies
            default_name = axis_names[dim].upper()
        elif dim == 0:
            is_free = True
            default_name = "N"
        else:
            is_free = varies(self.layer.input.shape[dim])
            default_name = f"C{dim}"
        if not is_free:
            return self.layer.x.shape[dim]
        users_name = self.layer.input.shape[dim]
        if isinstance(users_name, str) and users_name not in ("", "?"):
            return users_name
        return default_name

    def _output_shape(self, input_shape: list[int | str]) -> list[int | str | None]:
        shape: list[int | str | None] = []
        for dim, input_size in enumerate(input_shape):
            axis = self.spec.pooled.get(dim)
            if axis is None:
                shape.append(input_size)
            elif self.layer.review.operator.keeps_pooled_axes():
                is_known = not axis.varies or isinstance(axis.canonical, Adaptive)
                shape.append(axis.lowered.out if is_known else None)
        return shape
