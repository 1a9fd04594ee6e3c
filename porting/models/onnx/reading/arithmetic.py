"""Follows a model's own arithmetic on shapes, even where some of the sizes vary.

Exports with a dynamic batch are full of it: `x.view(x.size(0), 64, -1)` reads a shape, picks a size, joins it with
constants and reshapes by the result, which is then ["1*s0", 64, -1].
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx import NodeProto, OperatorSetIdProto, helper
from onnx.reference import ReferenceEvaluator

from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx.graph.types import dtype_of, sizes_of
from poolserve.porting.models.onnx.graph.view import input_at, name_of_tensor
from poolserve.porting.models.onnx.sizes import Size, product, quotient, unknown_size

MOST_CELLS = 256  # of a tensor whose value is followed; shapes, axes, pads and scales have fewer

_INDEX_DTYPES = (ir.DataType.INT32, ir.DataType.INT64)
# An operator with one of these words in its name is slow to evaluate, or gives another result each time.
_NOT_EVALUATED = ("Pool", "Conv", "Random", "Bernoulli", "Multinomial", "Dropout")
# Operators that only move cells, each with the inputs that it takes them from.
_MOVED_INPUTS = {
    "Concat": slice(None),
    "Gather": slice(1),
    "Identity": slice(1),
    "Reshape": slice(1),
    "Slice": slice(1),
    "Split": slice(1),
    "Squeeze": slice(1),
    "Unsqueeze": slice(1),
}
_ON_EACH_CELL = {"Mul": np.frompyfunc(product, 2, 1), "Div": np.frompyfunc(quotient, 2, 1)}


class SmallValues:
    """The values of a view's small tensors, as far as they are known before the model runs."""

    def __init__(self, opset_imports: Sequence[OperatorSetIdProto]) -> None:
        self.constants: dict[ir.Value, Array] = {}
        self._varying: dict[ir.Value, Array] = {}  # arrays of objects, of which at least one is a size that varies
        self._opset_imports = opset_imports

    def sizes_in(self, tensor: ir.Value | None) -> Array | None:
        """Return a small tensor of integers as an array of `Size`, with an unknown for each cell that is not known."""
        if tensor in self._varying:
            return self._varying[tensor]
        shape = _small_shape(tensor)
        if shape is None or dtype_of(tensor) not in _INDEX_DTYPES:
            return None
        if tensor in self.constants:
            return self.constants[tensor].astype(object)
        unknowns = [unknown_size() for _ in range(math.prod(shape))]
        return np.array(unknowns, object).reshape(shape)

    def follow(self, node: ir.Node, stored: NodeProto) -> None:
        """Record the values of a standard node's outputs, if they are small and follow from what is known."""
        if any(word in node.op_type for word in _NOT_EVALUATED):
            return
        if any(_small_shape(output) is None for output in node.outputs):
            return
        inputs = _present(node.inputs)
        if node.op_type in ("Shape", "Size"):
            self._measure(node)
        elif all(tensor in self.constants for tensor in inputs):
            feeds = {tensor: self.constants[tensor] for tensor in inputs}
            self.constants.update(zip(node.outputs, self._run(stored, feeds), strict=True))
        elif node.op_type in _MOVED_INPUTS:
            self._move(node, stored)
        elif any(tensor in self._varying for tensor in inputs):
            self._compute(node)

    def _measure(self, node: ir.Node) -> None:
        sizes = sizes_of(node.inputs[0])
        if sizes is None:
            return
        if node.op_type == "Size":
            self._record(node.outputs[0], product(*sizes))
        else:
            start = node.attributes.get_int("start")
            end = node.attributes.get_int("end")
            self._record(node.outputs[0], sizes[start:end])

    def _move(self, node: ir.Node, stored: NodeProto) -> None:
        """Number the cells that a node moves, and run it on those numbers to see where each cell goes.

        To gather cell 0 of ["1*s0", 4], it gathers from [0, 1], gets 0, and so has "1*s0".
        """
        inputs = _present(node.inputs)
        feeds = {tensor: self.constants[tensor] for tensor in inputs if tensor in self.constants}
        cells: list[Size] = []
        for tensor in inputs[_MOVED_INPUTS[node.op_type]]:
            sizes = self.sizes_in(tensor)
            if sizes is None:
                return
            feeds[tensor] = len(cells) + np.arange(sizes.size).reshape(sizes.shape)
            cells += sizes.ravel().tolist()
        if any(tensor not in feeds for tensor in inputs):
            return
        for output, cell_numbers in zip(node.outputs, self._run(stored, feeds), strict=True):
            self._record(output, np.array(cells, object)[cell_numbers])

    def _compute(self, node: ir.Node) -> None:
        """Follow a product, a quotient or a cast between integers. Any other node's value stays unknown."""
        left = self.sizes_in(input_at(node, 0))
        if left is None:
            return
        if node.op_type == "Cast" and dtype_of(node.outputs[0]) in _INDEX_DTYPES:
            self._record(node.outputs[0], left)
        elif node.op_type in _ON_EACH_CELL:
            right = self.sizes_in(input_at(node, 1))
            if right is not None:
                self._record(node.outputs[0], _ON_EACH_CELL[node.op_type](left, right))

    def _record(self, tensor: ir.Value, sizes: object) -> None:
        """Record a tensor's value from one `Size`, or from a list or an array of them."""
        cells = np.asarray(sizes, object)
        if any(isinstance(cell, str) for cell in cells.flat):
            self._varying[tensor] = cells
        elif tensor.dtype is not None:
            self.constants[tensor] = cells.astype(tensor.dtype.numpy())

    def _run(self, node: NodeProto, feeds: Mapping[ir.Value, Array]) -> list[Array]:
        """Evaluate one node with ONNX's reference implementation."""
        named_feeds = {name_of_tensor(tensor): array for tensor, array in feeds.items()}
        inputs = [helper.make_empty_tensor_value_info(name) for name in named_feeds]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], "node", inputs, outputs)
        evaluator = ReferenceEvaluator(helper.make_model(graph, opset_imports=self._opset_imports))
        return [np.asarray(result) for result in evaluator.run(None, named_feeds)]


def _present(tensors: Sequence[ir.Value | None]) -> list[ir.Value]:
    return [tensor for tensor in tensors if tensor is not None]


def _small_shape(tensor: ir.Value | None) -> list[int] | None:
    """Return a tensor's shape if that is fixed and has few enough cells, and otherwise None."""
    sizes = sizes_of(tensor)
    if sizes is None:
        return None
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) < len(sizes) or math.prod(numbers) > MOST_CELLS:
        return None
    return numbers
