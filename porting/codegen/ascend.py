"""Writes a port as ONNX nodes within the vendor's list for Ascend, and says where that cannot be done.

The list has no Mul or Sub of int64, no Cast to int64 and no Range of integers, so this writer counts in int32.
"""

import math
from collections.abc import Sequence
from typing import Any

from poolserve.porting.codegen.expressions import Expression
from poolserve.porting.codegen.graph import RANGE, GraphWriter
from poolserve.porting.codegen.shapes import known_sizes, shape_after, steps_to_follow
from poolserve.porting.codegen.writer import Ends, Pads
from poolserve.schemas.messages.caveats import Caveat
from poolserve.schemas.messages.steps import Step
from poolserve.schemas.operator.rules import listed

_LARGEST_TABLE = 2**22  # cells of a plane whose indices are widened by looking them up


class AscendWriter(GraphWriter):
    def __init__(self, ends: Ends, opset: int, steps: Sequence[Step]) -> None:
        super().__init__(ends, opset)
        self.pads_by_size = False  # a Pad takes its counts in int64
        if self._most_cells(steps) < 2**31:
            self.counting_dtype = "int32"
        self._restricted: dict[str, None] = {}
        self._counts_in_floats = False

    def _most_cells(self, steps: Sequence[Step]) -> int:
        """Return the size of the largest tensor, as far as its axes are fixed."""
        shapes = [self.input.shape]
        for step in steps_to_follow(steps):
            shapes.append(shape_after(step, shapes[-1], self.dtype))
        shapes.append(known_sizes(self.ends.output))
        return max(math.prod(filter(None, shape)) for shape in shapes)

    def caveats(self) -> list[Caveat]:
        found = []
        if self._restricted:
            nodes = listed(self._restricted, "and")
            message = f"It needs {nodes}, which the vendor's list of nodes does not allow. The converter may refuse it."
            found.append(Caveat(id="restricted-node", message=message))
        if self._counts_in_floats:
            message = "Cells are counted in float32 and int32, so an axis must stay below 2**24, and a tensor 2**31."
            found.append(Caveat(id="size", message=message))
        return found

    def slices_with_step(self, is_last_axis: bool) -> bool:
        return not is_last_axis and super().slices_with_step(is_last_axis)

    def widened(self, index: Expression) -> Expression:
        sizes = [self.input.shape[axis] for axis in self.ends.axis_names]
        cells = math.prod(size or math.inf for size in sizes)
        if index.dtype == "int64" or cells > _LARGEST_TABLE:
            return self._cast(index, "int64")
        return self.take(self._constant("int64_indices", f"np.arange({cells})", "int64"), index, 0)

    def _node(self, kind: str, *inputs: Expression, **attributes: Any) -> Expression:
        if kind in ("Mul", "Sub", "Range") and inputs[0].dtype == "int64":
            self._restricted[f"a {kind} of int64"] = None
        return super()._node(kind, *inputs, **attributes)

    def _cast(self, x: Expression, dtype: str) -> Expression:
        if dtype == "int64" and x.dtype != dtype:
            self._restricted["a Cast to int64"] = None
        return super()._cast(x, dtype)

    def _pad(self, x: Expression, pads: Pads, fill: str | None) -> Expression:
        if fill not in (None, "0", "0.0"):
            self._restricted["a Pad with a constant other than 0"] = None
        return super()._pad(x, pads, fill)

    def _range(self, count: Expression, dtype: str = "int64") -> Expression:
        if self._opset < RANGE or self.counting_dtype == "int64":
            return super()._range(count, dtype)
        self._counts_in_floats = True
        return super()._range(count, "float32")
