"""Cut a small box out of a variant's output, with the part of the input that it needs."""

from typing import NamedTuple

from poolserve.kernels.plan import Axis, Shape
from poolserve.porting.comparison.variants.variant import Fill, Variant
from poolserve.schemas.operator.geometry import taps


class Box(NamedTuple):
    inputs: tuple[slice, ...]
    outputs: tuple[slice, ...]
    axes: tuple[Axis, ...]  # which lay the box's windows over its part of the input

    @property
    def is_inside(self) -> bool:
        """Return whether no window of the box reaches past an edge of the input."""
        return all(axis.pad_before == 0 and axis.past_end == 0 for axis in self.axes)


def box_around(cell: Shape, side: int, variant: Variant) -> Box:
    """Return a box of one plane with `side` outputs along each pooled axis, around a cell of the output.

    With a kernel of 3 and a stride of 2, the 4 outputs around output 10 are 8 to 11. They read the inputs 16 to 24.
    """
    inputs = [slice(position, position + 1) for position in cell]
    outputs = inputs.copy()
    axes = []
    mirrors = variant.fill is Fill.MIRROR
    for dim, axis in enumerate(variant.axes, variant.first_pooled):
        inputs[dim], outputs[dim], cut_axis = _cut(axis, cell[dim], side, mirrors)
        axes.append(cut_axis)
    return Box(tuple(inputs), tuple(outputs), tuple(axes))


def _cut(axis: Axis, middle: int, side: int, mirrors: bool) -> tuple[slice, slice, Axis]:
    """Return the inputs, the outputs and the axis for `side` windows around the window `middle`."""
    if axis.adaptive:
        # No smaller axis has the same uneven windows, so take just one.
        window = taps(axis, middle)
        return slice(window.start, window.stop), slice(middle, middle + 1), Axis.whole(len(window))

    fewest_cells = 1
    if mirrors:  # an edge needs cells to mirror
        side += 1 + axis.extent // axis.stride
        fewest_cells += axis.extent
    count = min(side, axis.out)
    first = min(max(middle - side // 2, 0), axis.out - count)
    start = taps(axis, first).start
    stop = taps(axis, first + count - 1).start + axis.extent
    input_start = max(start, 0)
    input_stop = min(stop, axis.size)
    size = input_stop - input_start
    if size < fewest_cells:
        return slice(None), slice(None), axis

    # A stride or padding that no window of the box shows is left out, so that more boxes share a prepared kernel.
    stride = axis.stride if count > 1 else 1
    pad_after = min(axis.pad_after, stop - input_stop)
    cut_axis = Axis(size, count, axis.kernel, stride, axis.dilation, input_start - start, pad_after)
    return slice(input_start, input_stop), slice(first, first + count), cut_axis
