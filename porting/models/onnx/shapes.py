"""The shapes within an ONNX model, worked out node by node without its weights.

ONNX's own pass over a whole graph loses a shape wherever the model computes one, as exports with dynamic axes do
all the time. So each node is inferred alone, and evaluated as well if all that it reads is small and known.

A size comes out as a number only if it is the same for every input that the model takes.
"""

import contextlib
import math
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx import arithmetic as onnx_arithmetic
from poolserve.porting.models.onnx.file import INITIALIZERS_WITHOUT_INPUTS, STANDARD_DOMAINS, name_of, subgraphs
from poolserve.porting.models.onnx.sizes import Size, dims_of, sizes_of, unknown_size, with_sizes

_SMALL = 256  # cells; shapes, axes, pads and scales have fewer
_NOT_EVALUATED = ("Pool", "Conv", "Random", "Bernoulli", "Multinomial", "Dropout")
# ONNX Runtime's quantised nodes, each with the plain one that gives its shape, and which of its inputs that takes.
_QUANTISED = {
    **{f"QLinear{kind}": (kind, slice(1)) for kind in ("AveragePool", "GlobalAveragePool")},
    **{f"QLinear{kind}": ("Identity", slice(1)) for kind in ("LeakyRelu", "Sigmoid", "Softmax")},
    **{f"QLinear{kind}": (kind, slice(0, 4, 3)) for kind in ("Add", "Mul")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
}


def _is_small(kind: TypeProto | None) -> bool:
    dims = dims_of(kind)
    return dims is not None and None not in dims and math.prod(size or 0 for size in dims) <= _SMALL


def _as_plain(node: NodeProto) -> NodeProto:
    is_last = any(each.name == "channels_last" and each.i for each in node.attribute)
    if node.domain != "com.microsoft" or node.op_type not in _QUANTISED or is_last:
        return node
    kind, inputs = _QUANTISED[node.op_type]
    plain = helper.make_node(kind, node.input[inputs], node.output)
    plain.attribute.extend(each for each in node.attribute if kind != "Identity" and each.name != "channels_last")
    return plain


def _reads(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node).values():
        for inner in graph.node:
            yield from _reads(inner)


def _filled_in(node: NodeProto, inferred: TypeProto | None, declared: TypeProto) -> TypeProto:
    """Return an output's type, with what the file declares standing in where inference found no shape.

    Only a private node's declared sizes are believed. Those of a standard one may be those of one traced run.
    """
    if inferred is not None and dims_of(inferred) is not None:
        return inferred
    if (dims := dims_of(declared)) is None:
        return inferred or declared
    if node.domain in STANDARD_DOMAINS:
        return with_sizes(declared, [None] * len(dims))
    return declared


@dataclass
class Scope:
    """What is known of one graph's tensors, and of those of the graphs around it."""

    model: onnx.ModelProto
    folder: str  # of the model's external data
    types: ChainMap[str, TypeProto] = field(default_factory=ChainMap)
    values: ChainMap[str, Array] = field(default_factory=ChainMap)
    varying_values: ChainMap[str, Array] = field(default_factory=ChainMap)  # as in `onnx_arithmetic`
    declared: dict[str, TypeProto] = field(default_factory=dict)
    is_in_loop: bool = False

    def walk(self, graph: GraphProto, path: str = "") -> Iterator[tuple[str, NodeProto, "Scope"]]:
        """Yield each node by position, with its name and its scope. The caller may correct its outputs' types."""
        inputs = {value.name for value in graph.input}
        for tensor in graph.initializer:
            is_only_a_default = tensor.name in inputs and self.model.ir_version >= INITIALIZERS_WITHOUT_INPUTS
            if not is_only_a_default:
                self._add_constant(tensor.name, tensor)
        for value in graph.input:
            if value.name not in self.types.maps[0]:
                self.set_type(value.name, value.type)
        self.declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            name = path + name_of(node)
            inferred = self._infer(_as_plain(node))
            branch_types = []
            for attribute, body in subgraphs(inferred).items():
                inner = self._enter(node, body)
                yield from inner.walk(body, f"{name}/{attribute}/")
                branch_types.append([inner.types.get(value.name) for value in body.output])
            if node.op_type == "If":
                self._join_branches(node, branch_types)
            for output in filter(self.declared.__contains__, node.output):
                self.set_type(output, _filled_in(node, self.types.get(output), self.declared[output]))
            yield name, node, self

    def set_type(self, name: str, kind: TypeProto) -> None:
        """Record a tensor's type, with a name for each of its sizes that varies."""
        sizes = sizes_of(kind)
        self.types[name] = kind if sizes is None else with_sizes(kind, sizes)

    def sizes_in(self, name: str) -> Array | None:
        """Return the value of a small tensor of integers, in which any cell may be a size that varies."""
        if name in self.varying_values:
            return self.varying_values[name]
        kind = self.types.get(name)
        if not kind or not _is_small(kind) or kind.tensor_type.elem_type not in (TensorProto.INT32, TensorProto.INT64):
            return None
        if name in self.values:
            return self.values[name].astype(object)
        shape = [size or 0 for size in dims_of(kind) or ()]
        return onnx_arithmetic.as_value([unknown_size() for _ in range(math.prod(shape))]).reshape(shape)

    def _enter(self, node: NodeProto, body: GraphProto) -> "Scope":
        inner = replace(
            self,
            types=self.types.new_child(),
            values=self.values.new_child(),
            varying_values=self.varying_values.new_child(),
            is_in_loop=self.is_in_loop or node.op_type == "Loop",
        )
        if node.op_type == "Loop":  # what a loop carries may change shape, so this is its first turn
            for outer, value in zip(node.input[2:], body.input[2:], strict=False):
                inner.set_type(value.name, self.types.get(outer, value.type))
        return inner

    def _join_branches(self, node: NodeProto, branch_types: list[list[TypeProto | None]]) -> None:
        """Keep the sizes of an If's outputs on which its branches agree."""
        for output, *kinds in zip(node.output, *branch_types, strict=False):
            shapes = [sizes for sizes in map(sizes_of, kinds) if sizes is not None]
            if len(shapes) == len(kinds) and len(set(map(len, shapes))) == 1:
                sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)]
                self.set_type(output, with_sizes(kinds[0], sizes))

    def _add_constant(self, name: str, tensor: TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if (value := self._read_small(tensor)) is not None:
            self.values[name] = value

    def _read_small(self, tensor: TensorProto) -> Array | None:
        with contextlib.suppress(OSError, ValueError, TypeError, onnx.checker.ValidationError):  # its file is absent
            return numpy_helper.to_array(tensor, self.folder) if math.prod(tensor.dims) <= _SMALL else None
        return None

    def _infer(self, node: NodeProto) -> NodeProto:
        """Return the node with its subgraphs' inputs typed. Outputs that ONNX can say nothing of stay unknown."""
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._add_constant(node.output[0], node.attribute[0].t)
            return node
        names = [name for name in dict.fromkeys(_reads(node)) if name in self.types]
        inputs = [helper.make_value_info(name, self.types[name]) for name in names]
        constants = [numpy_helper.from_array(self.values[name], name) for name in names if name in self.values]
        graph = helper.make_graph([node], "node", inputs, [], constants)
        node = graph.node[0]  # a copy, so the model still names every file that it needs
        for attribute in node.attribute:
            if attribute.t.external_data and (value := self._read_small(attribute.t)) is not None:
                attribute.t.CopyFrom(numpy_helper.from_array(value))
        # These calls raise errors of many kinds for operators that are private, or used in ways they do not cover.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            graph = onnx.shape_inference.infer_shapes(self._model_of(graph)).graph
            for output in graph.value_info:
                self.set_type(output.name, output.type)
            if node.domain in STANDARD_DOMAINS and not subgraphs(node):
                self._apply_wanted_shape(node)
                self._evaluate(node)
        inferred: NodeProto = graph.node[0]
        return inferred

    def _model_of(self, graph: GraphProto) -> onnx.ModelProto:
        return helper.make_model(graph, opset_imports=self.model.opset_import)

    def _apply_wanted_shape(self, node: NodeProto) -> None:
        """Give a node such as Reshape the sizes that it is asked for, which ONNX does only if all are numbers."""
        number = onnx_arithmetic.SHAPED_BY.get(node.op_type, len(node.input))
        if number >= len(node.input) or (wanted := self.sizes_in(node.input[number])) is None:
            return
        sizes = onnx_arithmetic.output_sizes(node, sizes_of(self.types.get(node.input[0])), wanted.tolist())
        if sizes is not None:
            self.set_type(node.output[0], with_sizes(self.types[node.output[0]], sizes))

    def _evaluate(self, node: NodeProto) -> None:
        if any(word in node.op_type for word in _NOT_EVALUATED):
            return
        if not all(_is_small(self.types.get(output)) for output in node.output):
            return
        inputs = list(filter(None, node.input))
        if node.op_type in ("Shape", "Size"):
            if (sizes := sizes_of(self.types.get(inputs[0]))) is not None:
                self._set_sizes(node.output[0], onnx_arithmetic.measured(node, sizes))
        elif all(name in self.values for name in inputs):
            self.values.update(self._run(node, self.values))
        elif node.op_type in onnx_arithmetic.MOVES:
            self._follow_move(node)
        elif any(name in self.varying_values for name in inputs):
            operands = [operand for operand in map(self.sizes_in, inputs) if operand is not None]
            if len(operands) == len(inputs) and (value := onnx_arithmetic.computed(node, operands)) is not None:
                self._set_sizes(node.output[0], value)

    def _follow_move(self, node: NodeProto) -> None:
        """Number the cells that a node moves, and run it on those numbers to see where each cell goes."""
        cells: list[Size] = []
        numbered = {}
        for name in node.input[onnx_arithmetic.MOVES[node.op_type]]:
            if (value := self.sizes_in(name)) is None:
                return
            numbered[name] = len(cells) + np.arange(value.size).reshape(value.shape)
            cells += value.ravel().tolist()
        if all(name in numbered or name in self.values for name in node.input if name):
            for output, numbers in self._run(node, self.values.new_child(numbered)).items():
                self._set_sizes(output, np.asarray(onnx_arithmetic.as_value(cells)[numbers], object))

    def _set_sizes(self, name: str, value: Array) -> None:
        if any(isinstance(cell, str) for cell in value.flat):
            self.varying_values[name] = value
        else:
            self.values[name] = value.astype(helper.tensor_dtype_to_np_dtype(self.types[name].tensor_type.elem_type))

    def _run(self, node: NodeProto, values: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {name: values[name] for name in node.input if name}
        inputs = list(map(helper.make_empty_tensor_value_info, feeds))
        outputs = list(map(helper.make_empty_tensor_value_info, node.output))
        evaluator = ReferenceEvaluator(self._model_of(helper.make_graph([node], "node", inputs, outputs)))
        return dict(zip(node.output, map(np.asarray, evaluator.run(None, feeds)), strict=True))
