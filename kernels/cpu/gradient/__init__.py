"""Gradients, a block of planes or rows at a time.

The blocks follow from the plan alone, and each is computed by one thread. So the bits do not depend on the threads.
"""

from collections.abc import Callable

import numpy as np

from poolserve.kernels.cpu.gradient.average import average_gradient
from poolserve.kernels.cpu.gradient.blocks import Blocking
from poolserve.kernels.cpu.gradient.maximum import MaximumGradient
from poolserve.kernels.cpu.gradient.method import Method
from poolserve.kernels.cpu.gradient.norm import norm_gradient
from poolserve.kernels.plan import Array, Plan, Reduction

# For each reduction: its method, and the cells of the input and the output that a block should have.
_METHODS: dict[Reduction, tuple[Callable[[Plan], Method], int]] = {
    Reduction.MAX: (MaximumGradient, 1 << 20),
    Reduction.AVG: (average_gradient, 1 << 20),
    Reduction.LP: (norm_gradient, 1 << 16),
}


class GradientProgram:
    """A backward plan made ready to run, as `Program` is a forward one."""

    def __init__(self, plan: Plan) -> None:
        method_for, block_cells = _METHODS[plan.reduction]
        self._blocking = Blocking(plan, block_cells)
        self._methods = {
            (planes, first): method_for(plan.with_axes(planes, (first, *plan.axes[1:])))
            for planes, first in self._blocking.kinds()
        }
        self.most_parts = self._blocking.count
        self.seconds = self.most_parts * max(method.seconds for method in self._methods.values())
        self.routines = [routine for method in self._methods.values() for routine in method.routines]
        band = self._blocking.overlap_cells * plan.dtype.itemsize
        self.scratch_bytes = band + max(method.scratch_bytes for method in self._methods.values())

    def fill(self, gradient: Array, output: Array, x: Array | None, part: int, parts: int) -> None:
        """Write share `part` of `parts` of the input's gradient to `output`. All arrays are flat."""
        assert x is not None
        for number in range(self.most_parts * part // parts, self.most_parts * (part + 1) // parts):
            kind, read, first_window, owned = self._blocking.block(number)
            result = output[read] if read == owned else np.empty(read.stop - read.start, output.dtype)
            self._methods[kind].fill(gradient[first_window:], x[read.start :], result)
            if read != owned:
                output[owned] = result[owned.start - read.start : owned.stop - read.start]
