"""A call with the buffers that a device needs: inputs in the form that kernels read, and room for the outputs."""

from collections.abc import Callable

import numpy as np

from poolserve.core.call import Call, Tensors
from poolserve.core.tensors import elements
from poolserve.kernels.dtypes import DType
from poolserve.kernels.plan import Array, Shape, Slot


def is_ready(array: Array, slot: Slot) -> bool:
    """Whether a kernel can use the array as it lies."""
    return array.dtype == slot.dtype and (flags := array.flags).c_contiguous and flags.aligned


def slots_needed(call: Call) -> list[Slot]:
    """What `Job` will allocate."""
    copies = [slot for name, slot in call.plan.read.items() if not is_ready(call.inputs[name], slot)]
    return [*copies, *call.plan.outputs.values()]


class Job:
    """Run `convert` before a device gets it. `outputs` hold old bytes, so a device must write every cell."""

    def __init__(
        self, call: Call, allocate: Callable[[Shape, DType], Array] = np.empty, outputs: Tensors | None = None
    ) -> None:
        self.plan = plan = call.plan
        self.conversions: list[tuple[Array, Array]] = []
        self.outputs = outputs or call.new_outputs(allocate)
        inputs = []
        for name, slot in plan.read.items():
            inputs.append(given := call.inputs[name])
            if not is_ready(given, slot):
                inputs[-1] = allocate(*slot)
                self.conversions.append((given, inputs[-1]))
        output, *more = self.outputs.values()
        if not plan.output_size:  # no device gets a job without windows, but it may have an input's gradient
            output[...] = 0
        # As the kernels' `fill` takes them: the input, the output, and the one other tensor or None.
        others = inputs[1:] + more
        self.arrays = inputs[0], output, others[0] if others else None

    @property
    def converted_bytes(self) -> int:
        return sum(max(given.nbytes, copy.nbytes) for given, copy in self.conversions)

    def convert(self, part: int = 0, parts: int = 1) -> None:
        """Cast and reorder one share of the inputs. Shares may run on any threads at once."""
        for given, copy in self.conversions:
            # The long axis whose cells lie furthest apart, so that each share reads its own stretch of memory.
            axis = max(range(given.ndim), key=lambda at: (min(given.shape[at], parts), abs(given.strides[at])))
            size = given.shape[axis]
            share = (*[slice(None)] * axis, slice(size * part // parts, size * (part + 1) // parts))
            elements.cast(given[share], copy.dtype, copy[share])
