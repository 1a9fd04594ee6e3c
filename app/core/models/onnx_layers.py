"""The pooling layers of an ONNX model, as calls of the `onnx.` operators."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnx import NodeProto, ValueInfoProto, helper

from poolserve.app.core.models import onnx_decomposed, onnx_file
from poolserve.app.core.models.findings import FoundLayer
from poolserve.app.core.models.onnx_shapes import Dims, Scope, dims_of
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import Note, listed, show
from poolserve.schemas.sizes import TensorSpec, dims_text, output_shape, review_of

Shapes = Sequence[tuple[str, Sequence[int]]]  # each an input's name, which may be empty, and its shape

# Exporters write global pooling as one of these over every axis after the channels.
_REDUCTIONS = {"onnx.ReduceMean": "onnx.GlobalAveragePool", "onnx.ReduceMax": "onnx.GlobalMaxPool"}
_OTHER_BATCH = 3
STALE_SHAPE = "poolserve.stale-shape"


class ShapeError(ValueError):
    """A shape that was given fits no input of the model."""


class Model:
    """A dynamic batch is taken as 1. Other sizes that are not given stay unknown."""

    def __init__(self, path: Path, shapes: Shapes) -> None:
        self.path, self._model = path, onnx_file.load(path)
        self.opset, graph = onnx_file.opset_of(self._model), self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = {value.name: value for value in graph.input if value.name not in weights}
        self.given_shapes: dict[str, Sequence[int]] = {}
        self.is_reshaped = any([self._set_shape(*each) for each in shapes])  # noqa: C419, as each must be set
        self.assumed_batch = [name for name, value in self._inputs.items() if (dims_of(value.type) or [1])[0] is None]
        self._set_batch(1)
        self.inputs = {name: dims_of(value.type) for name, value in self._inputs.items()}
        self.sizes_vary = any(dims is None or None in dims for dims in self.inputs.values())
        self.output_dims: dict[str, Dims | None] = {}

    def _set_batch(self, size: int) -> None:
        for name in self.assumed_batch:
            self._inputs[name].type.tensor_type.shape.dim[0].dim_value = size

    def _set_shape(self, name: str, shape: Sequence[int]) -> bool:
        """Returns whether it changes a size that the model had fixed."""
        inputs = self._inputs
        alike = [each for each in inputs if len(dims_of(inputs[each].type) or shape) == len(shape)]
        matches = [each for each in alike if name in (each, "")]
        if len(matches) != 1 or min(shape, default=1) < 1 or max(shape, default=1) >= 2**63:
            known = listed([f"{each} {dims_text(dims_of(inputs[each].type))}" for each in inputs] or ["none"], "and")
            raise ShapeError(f"{name}{'=' * bool(name)}{show(shape)} does not fit exactly one input of: {known}")
        changes = any(
            old not in (None, new) for old, new in zip(dims_of(inputs[matches[0]].type) or (), shape, strict=False)
        )
        set_shape(inputs[matches[0]], shape)
        self.given_shapes[matches[0]] = shape
        return changes

    def layers(self) -> list[FoundLayer]:
        """With a dynamic batch, the model is walked at two, as a reshape can move the batch into another axis."""
        if not self.assumed_batch:
            return list(self._walk())
        self._set_batch(_OTHER_BATCH)
        others = {layer.position: layer.input for layer in self._walk()}
        self._set_batch(1)
        found = list(self._walk())
        for layer in found:
            if layer.input and (other := others.get(layer.position)) and len(other.shape) == len(layer.input.shape):
                pairs = zip(layer.input.shape[1:], other.shape[1:], strict=True)
                layer.input.shape[1:] = [size if size == again else None for size, again in pairs]
        return found

    def _walk(self) -> Iterator[FoundLayer]:
        # What the file states can date from before its inputs were made dynamic.
        scope = Scope(self._model, str(self.path.parent), trusts_declared=not (self.is_reshaped or self.sizes_vary))
        graphs = list(onnx_file.graphs(self._model.graph))
        read = {name for graph in graphs for node in graph.node for name in node.input}
        read |= {value.name for graph in graphs for value in graph.output}
        for position, (name, node, inner) in enumerate(scope.walk(self._model.graph)):
            operator = f"{node.domain.removeprefix('ai.') or 'onnx'}.{node.op_type}"
            if not node.input or not (operator in _REDUCTIONS or "pool" in node.op_type.lower()):
                continue
            params = _read_params(node, inner, gives_indices=any(each in read for each in node.output[1:] if each))
            layer = FoundLayer(
                name, node.op_type, operator, params, _input_of(node, inner, params), position, self.opset
            )
            layer.may_grow = inner.is_in_loop
            if operator not in _REDUCTIONS:
                _correct_output(layer, node, inner)
                yield layer
            elif _is_global(layer, node, inner):
                layer.operator, layer.params = _REDUCTIONS[operator], {}
                yield layer
        self.output_dims = {value.name: dims_of(scope.types.get(value.name)) for value in self._model.graph.output}

    def unexamined(self) -> list[str]:
        return onnx_decomposed.find(self._model)


def set_shape(value: ValueInfoProto, shape: Sequence[int | None]) -> None:
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def _input_of(node: NodeProto, scope: Scope, params: dict[str, Any]) -> TensorSpec | None:
    kind = scope.types.get(node.input[0])
    element, dims = kind.tensor_type.elem_type if kind else 0, dims_of(kind)
    if dims is None and isinstance(kernel := params.get("kernel_shape"), list):
        dims = [None] * (len(kernel) + 2)
    if dims is None or element not in helper.get_all_tensor_dtypes():
        return None
    return TensorSpec(shape=list(dims), dtype=helper.tensor_dtype_to_np_dtype(element).name)


def _read_params(node: NodeProto, scope: Scope, gives_indices: bool) -> dict[str, Any]:
    """Older opsets only lack attributes, whose defaults give their behaviour, and the first has a float `p`."""
    params: dict[str, Any] = {}
    for attribute in node.attribute:
        match helper.get_attribute_value(attribute):
            case bytes(text) if text:
                params[attribute.name] = text.decode(errors="replace")
            case float(number):
                params[attribute.name] = int(number) if number.is_integer() else str(number)
            case int() | [int(), *_] as value:
                params[attribute.name] = value
    if node.op_type == "MaxPool" and gives_indices:
        params["return_indices"] = True
    if node.op_type == "MaxUnpool" and any(node.input[2:]):
        shape = scope.values.get(node.input[2])
        params["output_shape"] = None if shape is None else shape.tolist()
    return params


def _is_global(layer: FoundLayer, node: NodeProto, scope: Scope) -> bool:
    axes = scope.values.get(node.input[1], ()) if len(node.input) > 1 else layer.params.get("axes", ())
    rank = len(layer.input.shape) if layer.input else 0
    return rank >= 4 and sorted(axis % rank for axis in axes) == list(range(2, rank))


def _correct_output(layer: FoundLayer, node: NodeProto, scope: Scope) -> None:
    """Before opset 22, ONNX's inference keeps a last window under `ceil_mode` that every runtime drops."""
    if None in layer.params.values():
        layer.unknown_because = "Its output_shape is worked out only when the model runs."
    elif layer.opset == 1 and isinstance(layer.params.get("p"), str):
        layer.unknown_because = f"Opset 1 allows p={layer.params['p']}, but poolserve computes whole powers only."
    if layer.unknown_because or layer.operator not in OPERATORS or not layer.input:
        return
    if (review := review_of(OPERATORS[layer.operator], layer.params, layer.input, strict=True)).violations:
        return
    shape = [size if isinstance(size, int) else None for size in output_shape(review, layer.input)]
    for output in filter(scope.types.__contains__, node.output):
        scope.types[output] = helper.make_tensor_type_proto(scope.types[output].tensor_type.elem_type, shape)
    declared = dims_of(scope.declared.get(node.output[0])) or shape
    if len(declared) != len(shape) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(declared[1:], shape[1:], strict=True)
    ):
        message = f"the file declares {dims_text(declared)}, but the layer gives {dims_text(shape)}"
        layer.notes.append(Note(rule=STALE_SHAPE, message=message))
