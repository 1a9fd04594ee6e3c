"""The pooling layers of an ONNX model, as calls of the `onnx.` operators."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from poolserve.core.sizes import dims_text, output_shape, review_of
from poolserve.porting.models.findings import FoundLayer
from poolserve.porting.models.onnx import decomposed as onnx_decomposed
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx import functions as onnx_functions
from poolserve.porting.models.onnx import weights as onnx_weights
from poolserve.porting.models.onnx.opsets import OpsetChange, OpsetError, Types
from poolserve.porting.models.onnx.shapes import Scope
from poolserve.porting.models.onnx.sizes import Dims, dims_of, factors, has_free_sides, sizes_of, with_sizes
from poolserve.schemas import OPERATORS
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note, listed, show

Shapes = Sequence[tuple[str, Sequence[int]]]  # each an input's name, which may be empty, and its shape

# Exporters write global pooling as one of these over every axis after the channels.
_REDUCTIONS = {"onnx.ReduceMean": "onnx.GlobalAveragePool", "onnx.ReduceMax": "onnx.GlobalMaxPool"}
STALE_SHAPE = "poolserve.stale-shape"


class ShapeError(ValueError):
    """A shape that was given fits no input of the model."""


class TypedNode(NamedTuple):
    name: str
    node: NodeProto
    types: Types


class Model:
    """An ONNX file, with its functions inlined and the type of each tensor worked out.

    A dynamic batch is shown as 1. Any other size that is not given is None, as is one that depends on the batch.
    """

    def __init__(self, path: Path, shapes: Shapes) -> None:
        self.path = path
        stored = onnx_file.read(path)
        self.has_functions_of_other_opsets = onnx_functions.has_other_opsets(stored)
        self._model = onnx_functions.inlined(stored)
        self.opset = onnx_file.opset_of(self._model)
        self._inputs = {value.name: value for value in onnx_file.required_inputs(self._model)}
        self.given_shapes: dict[str, Sequence[int]] = {}
        self.is_reshaped = False  # whether a given shape overrides a size that the file had fixed
        self._stored_dims = [dims_of(value.type) for value in self._inputs.values()]
        for name, shape in shapes:
            self._give_shape(name, shape)
        self.inputs = {name: dims_of(value.type) for name, value in self._inputs.items()}
        self.assumed_batch = []
        for name, dims in self.inputs.items():
            if dims and dims[0] is None:
                dims[0] = 1
                self.assumed_batch.append(name)
        self._forget_doubtful_sizes()
        self.nodes: list[TypedNode] = []  # by position; other modules ask `opset_obstacles` instead
        self.layers: list[FoundLayer] = []
        self.dims: dict[str, Dims | None] = {}  # of each tensor of the outermost graph
        self._walk()

    @property
    def states_wrong_sizes(self) -> bool:
        """Whether a given shape, or a pooling layer's own output, contradicts the file."""
        return self.is_reshaped or any(note.rule == STALE_SHAPE for layer in self.layers for note in layer.notes)

    def unexamined(self) -> list[str]:
        return onnx_decomposed.find(self._model)

    def opset_obstacles(self, opset: int, replaced: Collection[int]) -> Iterator[str]:
        """Yield a message for each node that cannot go to another opset, but for those at the `replaced` positions."""
        change = OpsetChange(self.opset, opset, onnx_file.Names(GraphProto()))
        for position, (name, node, types) in enumerate(self.nodes):
            if position in replaced:
                continue
            try:
                change.rewrite(node, types)
            except OpsetError as error:
                yield change.describe(name, error)

    def weight_files(self) -> dict[str, Path]:
        """Return the files of external weights by their locations. Raises `ModelError` unless all of them load."""
        return onnx_weights.checked_files(self._model, self.path.parent)

    def _give_shape(self, name: str, shape: Sequence[int]) -> None:
        inputs = self._inputs
        alike = [each for each in inputs if len(dims_of(inputs[each].type) or shape) == len(shape)]
        matches = [each for each in alike if name in (each, "")]
        if len(matches) != 1 or min(shape, default=1) < 1 or max(shape, default=1) >= 2**63:
            known = listed([f"{each} {dims_text(dims_of(inputs[each].type))}" for each in inputs] or ["none"], "and")
            given = f"{name}={show(shape)}" if name else show(shape)
            raise ShapeError(f"{given} does not fit exactly one input of: {known}")
        [match] = matches
        pairs = zip(dims_of(inputs[match].type) or (), shape, strict=False)
        self.is_reshaped |= any(old not in (None, new) for old, new in pairs)
        set_shape(inputs[match], shape)
        self.given_shapes[match] = shape

    def _forget_doubtful_sizes(self) -> None:
        """Remove what the file states of sizes, wherever that may hold for one input only."""
        outermost, *inner_graphs = onnx_file.graphs(self._model.graph)
        for value in (*outermost.value_info, *outermost.output):
            if (dims := dims_of(value.type)) is not None and self._may_be_stale(dims):
                _forget_sizes(value)
        for graph in inner_graphs:  # or ONNX's inference would hand them on to the outer graph
            for value in (*graph.input, *graph.value_info, *graph.output):
                _forget_sizes(value)
        for value in (*outermost.input, *outermost.value_info, *outermost.output):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")  # files give one name, such as "?", to sizes that differ

    def _may_be_stale(self, stated: Dims) -> bool:
        """Return whether a tensor's stated shape may date from before the inputs were changed or made dynamic."""
        if self.is_reshaped or any(map(has_free_sides, self._stored_dims)):
            return True
        has_dynamic_batch = any(dims and dims[0] is None for dims in self._stored_dims)
        return has_dynamic_batch and None not in stated

    def _walk(self) -> None:
        graph = self._model.graph
        read = {name for node in onnx_file.nodes(graph) for name in node.input}
        read |= {value.name for inner in onnx_file.graphs(graph) for value in inner.output}
        outermost = Scope(self._model, str(self.path.parent))
        for name, node, scope in outermost.walk(graph):
            if layer := self._layer(name, node, scope, read):
                self.layers.append(layer)
            types = {each: scope.types[each] for each in (*node.input, *node.output) if each in scope.types}
            self.nodes.append(TypedNode(name, node, types))
        self.dims = {name: dims_of(kind) for name, kind in outermost.types.items()}

    def _layer(self, name: str, node: NodeProto, scope: Scope, read: set[str]) -> FoundLayer | None:
        """Return the pooling layer that a node is, if it is one. `read` names every tensor that is used."""
        operator = f"{node.domain.removeprefix('ai.') or 'onnx'}.{node.op_type}"
        if not node.input or not (operator in _REDUCTIONS or "pool" in node.op_type.lower()):
            return None
        params = _read_attributes(node)
        gives_indices = any(each in read for each in node.output[1:] if each)
        if node.op_type == "MaxPool" and gives_indices:
            params["return_indices"] = True
        if node.op_type == "MaxUnpool" and any(node.input[2:]):
            params["output_shape"] = self._unpooled_shape(node, scope)
        layer = FoundLayer(
            name,
            node.op_type,
            operator,
            params,
            self._input_of(node, scope, params),
            position=len(self.nodes),
            opset=self.opset,
            may_grow=scope.is_in_loop,
            has_fixed_batch=not scope.is_in_loop and (dims_of(scope.types.get(node.input[0])) or [None])[0] is not None,
            has_unread_output=len(node.output) > 1 and not gives_indices,
        )
        if operator not in _REDUCTIONS:
            _correct_output(layer, node, scope)
            return layer
        if not _is_global(layer, node, scope):
            return None
        layer.operator = _REDUCTIONS[operator]
        layer.params = {}
        return layer

    def _shown(self, sizes: Sequence[int | str]) -> Dims:
        """Return the sizes with None for each that varies, but for the first under a dynamic batch."""
        dims = [size if isinstance(size, int) else None for size in sizes]
        if sizes and self.assumed_batch:
            dims[0], _ = factors(sizes[0])
        return dims

    def _input_of(self, node: NodeProto, scope: Scope, params: dict[str, Any]) -> TensorSpec | None:
        kind = scope.types.get(node.input[0])
        if kind is None or kind.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
            return None
        dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type).name
        if (sizes := sizes_of(kind)) is not None:
            return TensorSpec(shape=list(self._shown(sizes)), dtype=dtype)
        if isinstance(kernel := params.get("kernel_shape"), list):
            return TensorSpec(shape=[None] * (len(kernel) + 2), dtype=dtype)
        return None

    def _unpooled_shape(self, node: NodeProto, scope: Scope) -> Dims | None:
        sizes = scope.sizes_in(node.input[2])
        if sizes is None:
            return None
        shape = self._shown(sizes.ravel().tolist())
        return None if None in shape else shape


def set_shape(value: ValueInfoProto, shape: Sequence[int]) -> None:
    """Fix a tensor's sizes, and keep what else is said of it and of its axes."""
    dims = value.type.tensor_type.shape.dim
    for axis, size in enumerate(shape):
        if axis == len(dims):
            dims.add()
        dims[axis].dim_value = size


def _forget_sizes(value: ValueInfoProto) -> None:
    for dim in value.type.tensor_type.shape.dim:
        dim.Clear()


def _read_attributes(node: NodeProto) -> dict[str, Any]:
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
    sizes = sizes_of(scope.types[node.input[0]])
    batch_and_channels = [None, None] if sizes is None else sizes[:2]
    for output in filter(scope.types.__contains__, node.output):
        scope.set_type(output, with_sizes(scope.types[output], [*batch_and_channels, *shape[2:]]))
    declared = dims_of(scope.declared.get(node.output[0])) or shape
    if len(declared) != len(shape) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(declared[1:], shape[1:], strict=True)
    ):
        message = f"the file declares {dims_text(declared)}, but the layer gives {dims_text(shape)}"
        layer.notes.append(Note(rule=STALE_SHAPE, message=message))
