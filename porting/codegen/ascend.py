"""Writes a port as ONNX nodes within the vendor's list for Ascend, and says where that cannot be done.

The list has no Mul or Sub of int64, no Cast to int64 and no Range of integers, so this writer counts in int32.
"""

import math
from collections.abc import Sequence

from poolserve.porting.codegen.expressions import Expression, Sizes
from poolserve.porting.codegen.graph import GraphWriter
from poolserve.porting.codegen.shapes import known_sizes, shape_after, steps_to_follow
from poolserve.porting.codegen.writer import Ends, Pads
from poolserve.schemas.messages.caveats import Caveat, CaveatKind
from poolserve.schemas.messages.steps import Number, Step
from poolserve.schemas.operator.rules import listed

_LARGEST_TABLE = 2**22  # cells of a plane whose indices are widened by looking them up
_NOT_FOR_INT64 = ("Mul", "Sub", "Range")


class AscendWriter(GraphWriter):
    def __init__(self, ends: Ends, opset: int, steps: Sequence[Step]) -> None:
        super().__init__(ends, opset)
        self.pads_by_size = False  # a Pad takes its counts in int64
        if _largest_tensor(steps, ends) < 2**31:
            self.counting_dtype = "int32"
        self._restricted_nodes: list[str] = []  # in words, such as "a Mul of int64"
        self._counts_in_floats = False

    def caveats(self) -> list[Caveat]:
        caveats = []
        if self._restricted_nodes:
            nodes = listed(self._restricted_nodes, "and")
            message = f"It needs {nodes}, which the vendor's list of nodes does not allow. The converter may refuse it."
            caveats.append(Caveat(id=CaveatKind.RESTRICTED_NODE, message=message))
        if self._counts_in_floats:
            message = "Cells are counted in float32 and int32, so an axis must stay below 2**24, and a tensor 2**31."
            caveats.append(Caveat(id=CaveatKind.SIZE, message=message))
        return caveats

    def can_skip_cells(self, is_last_axis: bool) -> bool:
        return not is_last_axis and super().can_skip_cells(is_last_axis)

    def widened(self, index: Expression) -> Expression:
        """Convert indices to int64 without a Cast, if the plane is fixed and small.

        In a plane of 6 cells, each index is looked up in the int64 constant [0, 1, 2, 3, 4, 5].
        """
        if index.dtype == "int64":
            return index
        plane = tuple(self.input.shape[axis] for axis in self.ends.axis_names)
        cells = _fixed_cells(plane)
        if not all(plane) or cells > _LARGEST_TABLE:
            return self._cast(index, "int64")
        table = self._constant("int64_indices", f"np.arange({cells})", "int64")
        return self.take(table, index, 0)

    def _node(self, op_type: str, *inputs: Expression, **attributes: object) -> Expression:
        if op_type in _NOT_FOR_INT64 and inputs[0].dtype == "int64":
            self._note_restricted(f"a {op_type} of int64")
        return super()._node(op_type, *inputs, **attributes)

    def _cast(self, x: Expression, dtype: str) -> Expression:
        if dtype == "int64" and x.dtype != dtype:
            self._note_restricted("a Cast to int64")
        return super()._cast(x, dtype)

    def _pad(self, x: Expression, pads: Pads, value: Number) -> Expression:
        if value != 0:
            self._note_restricted("a Pad with a constant other than 0")
        return super()._pad(x, pads, value)

    def _count_by_range(self, count: Expression, dtype: str) -> Expression:
        if self.counting_dtype == "int64":  # the tensor is so large that floats might skip cells
            return super()._count_by_range(count, dtype)
        self._counts_in_floats = True
        return super()._count_by_range(count, "float32")

    def _note_restricted(self, node: str) -> None:
        if node not in self._restricted_nodes:
            self._restricted_nodes.append(node)


def _largest_tensor(steps: Sequence[Step], ends: Ends) -> int:
    """Return the number of cells in a port's largest tensor, as far as its axes are fixed."""
    shapes = [known_sizes(ends.input)]
    for step in steps_to_follow(steps):
        shapes.append(shape_after(step, shapes[-1], ends.dtype))
    shapes.append(known_sizes(ends.output))
    return max(map(_fixed_cells, shapes))


def _fixed_cells(shape: Sizes) -> int:
    """Return the product of the sizes that are fixed and not 0: 24 for (None, 3, 8)."""
    return math.prod(size for size in shape if size)
