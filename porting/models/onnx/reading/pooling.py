"""Reads one pooling node as a call of an `onnx.` operator."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnx import TypeProto

from poolserve.core.sizes import dims_text, output_shape, review_of
from poolserve.porting.models.onnx.graph.types import dtype_of, set_sizes, sizes_of
from poolserve.porting.models.onnx.graph.view import input_at, name_of_tensor
from poolserve.porting.models.onnx.node import GLOBAL_REDUCTIONS, NodeLayer
from poolserve.porting.models.onnx.reading.arithmetic import SmallValues
from poolserve.porting.models.onnx.reading.inference import Visit
from poolserve.porting.models.onnx.sizes import Dims, Factors, Size, as_dims, dims_of
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.findings import Unknown
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note

STALE_SHAPE = "poolserve.stale-shape"  # the note on a layer whose output is not what the file states

_LEAST_REDUCED_RANK = 4  # a reduction counts as global pooling over an image or a volume, but not over a sequence
_OUTPUT_SHAPE_INPUT = 2  # of a MaxUnpool


class PoolingReader:
    """Reads the nodes of one model, each as inference reaches it."""

    def __init__(self, opset: int, values: SmallValues, has_dynamic_batch: bool) -> None:
        self._opset = opset
        self._values = values
        self._has_dynamic_batch = has_dynamic_batch
        self._output_shapes: dict[str, Dims | None] = {}  # by the layer's key, as deep models repeat their layers

    def read(self, visit: Visit, position: int) -> NodeLayer | None:
        """Return the layer that a node is, or None if it is no pooling. Correct the sizes of a layer's outputs."""
        node = visit.node
        if not node.inputs or not node.outputs:
            return None
        if _is_reduction(node):
            if not self._reduces_the_image(node):
                return None
            return self._layer(visit, position, GLOBAL_REDUCTIONS[node.op_type], params={})
        if "pool" not in node.op_type.lower():
            return None
        layer = self._layer(visit, position, f"{_domain_of(node)}.{node.op_type}", self._params(node))
        _mark_if_unknown(layer)
        key = layer.key
        if key not in self._output_shapes:
            self._output_shapes[key] = _true_output_shape(layer)
        shape = self._output_shapes[key]
        if shape is not None:
            _correct_outputs(node, shape)
            stated = visit.stated_types.get(name_of_tensor(node.outputs[0]), TypeProto())
            _note_if_stale(layer, dims_of(stated), shape)
        return layer

    def _layer(self, visit: Visit, position: int, operator: str, params: dict[str, Any]) -> NodeLayer:
        node = visit.node
        sizes = sizes_of(node.inputs[0])
        has_fixed_first_size = bool(sizes and isinstance(sizes[0], int))
        return NodeLayer(
            name=visit.name,
            op_type=node.op_type,
            operator=operator,
            params=params,
            input=self._input_spec(node.inputs[0], params),
            may_grow=visit.is_in_loop,
            position=position,
            opset=self._opset,
            has_fixed_batch=has_fixed_first_size and not visit.is_in_loop,
            has_unread_output=len(node.outputs) > 1 and not _gives_indices(node),
        )

    def _params(self, node: ir.Node) -> dict[str, Any]:
        params = _attribute_values(node)
        if node.op_type == "MaxPool" and _gives_indices(node):
            params["return_indices"] = True
        wanted_shape = input_at(node, _OUTPUT_SHAPE_INPUT)
        if node.op_type == "MaxUnpool" and wanted_shape is not None:
            params["output_shape"] = self._fixed_shape_in(wanted_shape)
        return params

    def _fixed_shape_in(self, tensor: ir.Value) -> Dims | None:
        """Return the shape that a tensor holds, or None if more than its batch is known only when the model runs."""
        sizes = self._values.sizes_in(tensor)
        if sizes is None:
            return None
        shape = self._as_reported(sizes.ravel().tolist())
        if None in shape:
            return None
        return shape

    def _input_spec(self, tensor: ir.Value | None, params: dict[str, Any]) -> TensorSpec | None:
        """Return a layer's input, or None if its dtype or its rank is not known. A kernel tells the rank too."""
        dtype = dtype_of(tensor)
        if dtype is None:
            return None
        sizes = sizes_of(tensor)
        kernel = params.get("kernel_shape")
        if sizes is not None:
            shape = self._as_reported(sizes)
        elif isinstance(kernel, list):
            shape = [None] * (len(kernel) + 2)
        else:
            return None
        return TensorSpec(shape=list(shape), dtype=dtype.numpy().name)

    def _as_reported(self, sizes: Sequence[Size]) -> Dims:
        """Put None for each size that varies, but count a dynamic batch as 1: ["4*s0", "1*s1"] is [4, None]."""
        dims = as_dims(sizes)
        if sizes and self._has_dynamic_batch:
            dims[0] = Factors.of(sizes[0]).number
        return dims

    def _reduces_the_image(self, node: ir.Node) -> bool:
        """Return whether a reduction is over exactly the axes after the channels, such as [2, 3] or [-1, -2]."""
        rank = len(sizes_of(node.inputs[0]) or ())
        if rank < _LEAST_REDUCED_RANK or dtype_of(node.inputs[0]) is None:
            return False
        axes = _attribute_values(node).get("axes", ())
        axes_input = input_at(node, 1)  # from opset 18 on
        if axes_input is not None:
            axes = self._values.constants.get(axes_input, ())
        return sorted(axis % rank for axis in axes) == list(range(2, rank))


def _domain_of(node: ir.Node) -> str:
    """Return how the names of a node's operators start: "onnx" for the standard ones, "onnx.ml" for "ai.onnx.ml"."""
    return node.domain.removeprefix("ai.") or "onnx"


def _is_reduction(node: ir.Node) -> bool:
    return node.op_type in GLOBAL_REDUCTIONS and _domain_of(node) == "onnx"


def _gives_indices(node: ir.Node) -> bool:
    """Return whether anything uses an output after the first."""
    return any(output.uses() or output.is_graph_output() for output in node.outputs[1:])


def _attribute_values(node: ir.Node) -> dict[str, Any]:
    """Return a node's attributes as an operator's parameters.

    Older opsets only lack attributes, whose defaults give their behaviour. The first has a float `p`, which becomes
    an integer if it is whole and otherwise a text.
    """
    params: dict[str, Any] = {}
    for name, attribute in node.attributes.items():
        match attribute.value:
            case str(text) if text:
                params[name] = text
            case int(number):
                params[name] = number
            case float(number) if number.is_integer():
                params[name] = int(number)
            case float(number):
                params[name] = str(number)
            case [int(), *_] as numbers:
                params[name] = list(numbers)
    return params


def _mark_if_unknown(layer: NodeLayer) -> None:
    power = layer.params.get("p")
    if None in layer.params.values():
        layer.mark_unknown(Unknown.RUN_TIME_PARAMETER, "Its output_shape is worked out only when the model runs.")
    elif layer.opset == 1 and isinstance(power, str):
        layer.mark_unknown(Unknown.UNSUPPORTED, f"Opset 1 allows p={power}, but poolserve computes whole powers only.")


def _true_output_shape(layer: NodeLayer) -> Dims | None:
    """Return the shape that a layer gives by poolserve's rules, or None unless it is a valid call that is known."""
    if layer.unknown_because or layer.operator not in OPERATORS or not layer.input:
        return None
    review = review_of(OPERATORS[layer.operator], layer.params, layer.input, strict=True)
    if review.violations:
        return None
    return as_dims(output_shape(review, layer.input))


def _correct_outputs(node: ir.Node, shape: Dims) -> None:
    """Give a node's outputs the true sizes of their pooled axes.

    Before opset 22, ONNX's inference keeps a last window under `ceil_mode` that every runtime drops.
    """
    input_sizes: Sequence[Size | None] = sizes_of(node.inputs[0]) or [None, None]
    for output in node.outputs:
        if output.type is not None:
            set_sizes(output, [*input_sizes[:2], *shape[2:]])


def _note_if_stale(layer: NodeLayer, stated: Dims | None, shape: Dims) -> None:
    if stated and _contradict(stated, shape):
        message = f"the file declares {dims_text(stated)}, but the layer gives {dims_text(shape)}"
        layer.notes.append(Note(rule=STALE_SHAPE, message=message))


def _contradict(stated: Dims, shape: Dims) -> bool:
    """Return whether two shapes differ in rank, or in a fixed size after the batch."""
    if len(stated) != len(shape):
        return True
    pairs = zip(stated[1:], shape[1:], strict=True)
    return any(size is not None and other is not None and size != other for size, other in pairs)
