"""The pooling layers of an ONNX model, as calls of the `onnx.` operators."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import NodeProto, ValueInfoProto, helper

from poolserve.app.core.models.onnx_shapes import Dims, Scope, dims_of
from poolserve.schemas import OPERATORS
from poolserve.schemas.operator.rules import RuleError, listed, show
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.validation import plan_for

# Exporters write global pooling as one of these over every axis after the channels.
_REDUCTIONS = {"onnx.ReduceMean": "onnx.GlobalAveragePool", "onnx.ReduceMax": "onnx.GlobalMaxPool"}


class ModelError(ValueError):
    """The file is not a model that can be read."""


class ShapeError(ValueError):
    """A shape that was given fits no input of the model."""


class PoolingNode(NamedTuple):
    name: str
    op_type: str
    operator: str
    params: dict[str, Any]
    dims: Dims | None
    dtype: str | None

    @property
    def input(self) -> TensorSpec | None:
        """None unless all that the call needs is known."""
        if not self.dtype or self.dims is None or None in (*self.dims, *self.params.values()):
            return None
        return TensorSpec(shape=[size or 0 for size in self.dims], dtype=self.dtype)


class Model:
    """`shapes` pairs an input's name, which may be empty, with its shape. A dynamic batch is otherwise 1."""

    def __init__(self, path: Path, shapes: list[tuple[str, list[int]]]) -> None:
        self._model = model = _load(path)
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {value.name: value for value in model.graph.input if value.name not in weights}
        overridden = [self._set_shape(*each) for each in shapes]
        self._scope = Scope(model, str(path.parent), trusts_declared=not any(overridden))
        self.assumed_batch = [name for name, value in self._inputs.items() if _assume_batch(value)]
        self.inputs = {name: dims_of(value.type) for name, value in self._inputs.items()}

    def layers(self) -> Iterator[PoolingNode]:
        for name, node, scope in self._scope.walk(self._model.graph):
            operator = f"{node.domain.removeprefix('ai.') or 'onnx'}.{node.op_type}"
            if not node.input or not (operator in _REDUCTIONS or "pool" in node.op_type.lower()):
                continue
            kind = scope.types.get(node.input[0])
            element = kind.tensor_type.elem_type if kind else 0
            dtype = helper.tensor_dtype_to_np_dtype(element).name if element in helper.get_all_tensor_dtypes() else None
            layer = PoolingNode(name, node.op_type, operator, _read_params(node, scope), dims_of(kind), dtype)
            if operator not in _REDUCTIONS:
                _correct_output(layer, node, scope)
                yield layer
            elif _is_global(layer, node, scope):
                yield layer._replace(operator=_REDUCTIONS[operator], params={})

    def _set_shape(self, name: str, shape: list[int]) -> bool:
        """Returns whether it changes a size that the model had fixed."""
        inputs = self._inputs
        alike = [each for each in inputs if len(dims_of(inputs[each].type) or shape) == len(shape)]
        matches = [each for each in alike if name in (each, "")]
        if len(matches) != 1 or min(shape) < 1 or max(shape) >= 2**63:
            known = listed([f"{each} {dims_text(dims_of(inputs[each].type))}" for each in inputs] or ["none"], "and")
            raise ShapeError(f"{name}{'=' * bool(name)}{show(shape)} does not fit exactly one input of: {known}")
        kind = inputs[matches[0]].type
        changes = any(old not in (None, new) for old, new in zip(dims_of(kind) or (), shape, strict=False))
        kind.CopyFrom(helper.make_tensor_type_proto(kind.tensor_type.elem_type, shape))
        return changes


def dims_text(dims: Dims | None) -> str:
    return "of any shape" if dims is None else "x".join("?" if size is None else str(size) for size in dims)


def _load(path: Path) -> onnx.ModelProto:
    with contextlib.suppress(DecodeError):
        model = onnx.load(path, "protobuf", load_external_data=False)
        if model.HasField("graph"):
            if not model.opset_import:  # as in the oldest files
                model.opset_import.add(version=1)
            return onnx.inliner.inline_local_functions(model) if model.functions else model
    raise ModelError("it is not an ONNX model, or it is cut short")


def _assume_batch(value: ValueInfoProto) -> bool:
    if is_dynamic := (dims_of(value.type) or [1])[0] is None:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return is_dynamic


def _read_params(node: NodeProto, scope: Scope) -> dict[str, Any]:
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
    if node.op_type == "MaxPool" and any(node.output[1:]):
        params["return_indices"] = True
    if node.op_type == "MaxUnpool" and any(node.input[2:]):
        shape = scope.values.get(node.input[2])
        params["output_shape"] = None if shape is None else shape.tolist()
    return params


def _is_global(layer: PoolingNode, node: NodeProto, scope: Scope) -> bool:
    axes = scope.values.get(node.input[1], ()) if len(node.input) > 1 else layer.params.get("axes", ())
    rank = len(layer.dims or ())
    return rank >= 4 and sorted(axis % rank for axis in axes) == list(range(2, rank))


def _correct_output(layer: PoolingNode, node: NodeProto, scope: Scope) -> None:
    """Before opset 22, ONNX's inference keeps a last window under `ceil_mode` that every runtime drops."""
    if layer.operator in OPERATORS and (x := layer.input):
        with contextlib.suppress(RuleError):
            shape = plan_for(
                layer.operator, layer.params, [size or 0 for size in layer.dims or ()], x.dtype
            ).output_shape
            for output in filter(scope.types.__contains__, node.output):
                scope.types[output] = helper.make_tensor_type_proto(scope.types[output].tensor_type.elem_type, shape)
