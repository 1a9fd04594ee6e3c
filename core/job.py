"""A call with the buffers that a device needs: inputs in the form that kernels read, and room for the outputs."""

from typing import NamedTuple

import numpy as np

from poolserve.core.call import Allocate, Call, Tensors
from poolserve.core.tensors import elements
from poolserve.kernels.plan import Array, Slot


def is_ready(array: Array, slot: Slot) -> bool:
    """Return whether a kernel can use the array for this slot without a copy."""
    flags = array.flags
    return array.dtype == slot.dtype and flags.c_contiguous and flags.aligned


def slots_needed(call: Call) -> list[Slot]:
    """Return the tensors that a `Job` for this call will allocate."""
    copies = [slot for name, slot in call.plan.read.items() if not is_ready(call.inputs[name], slot)]
    return [*copies, *call.plan.outputs.values()]


class Conversion(NamedTuple):
    """An input that kernels cannot read, and the room for a copy that they can."""

    original: Array
    copy: Array

    def run_share(self, part: int, parts: int) -> None:
        """Fill one of `parts` slices of the copy."""
        shape = self.original.shape
        strides = self.original.strides
        # Cut the long axis whose cells lie furthest apart, so that each share reads its own stretch of memory.
        axis = max(range(len(shape)), key=lambda dim: (min(shape[dim], parts), abs(strides[dim])))
        cuts = [slice(None)] * len(shape)
        cuts[axis] = slice(shape[axis] * part // parts, shape[axis] * (part + 1) // parts)
        share = tuple(cuts)
        elements.cast(self.original[share], self.copy.dtype, self.copy[share])


class Job:
    """Run `convert` before a device gets it. `outputs` hold old bytes, so a device must write every cell."""

    def __init__(self, call: Call, allocate: Allocate = np.empty, outputs: Tensors | None = None) -> None:
        self.plan = call.plan
        self.outputs = outputs or call.new_outputs(allocate)
        self.conversions: list[Conversion] = []
        inputs = []
        for name, slot in self.plan.read.items():
            array = call.inputs[name]
            if not is_ready(array, slot):
                conversion = Conversion(array, allocate(*slot))
                self.conversions.append(conversion)
                array = conversion.copy
            inputs.append(array)

        output = self.outputs["output"]
        if not self.plan.output_size:  # no device gets a job without windows, but its input may have a gradient
            output[...] = 0
        # Kernels take one tensor beside the first input and the output: a second input, or room for indices.
        other = inputs[1] if len(inputs) > 1 else self.outputs.get("indices")
        self.arrays = (inputs[0], output, other)  # in the kernels' order; a named tuple would slow a tiny call

    @property
    def converted_bytes(self) -> int:
        """Return about how many bytes `convert` moves."""
        return sum(max(original.nbytes, copy.nbytes) for original, copy in self.conversions)

    def convert(self, part: int = 0, parts: int = 1) -> None:
        """Cast and reorder one share of the inputs. Shares may run on any threads at once."""
        for conversion in self.conversions:
            conversion.run_share(part, parts)
