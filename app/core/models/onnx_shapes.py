"""The shapes within an ONNX model, worked out node by node without its weights.

ONNX's own pass over a whole graph loses a shape wherever the model computes one, as exports with dynamic axes do
all the time. So each node is inferred alone, and evaluated as well if all that it reads is small and known.
"""

import contextlib
import math
import warnings
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from poolserve.app.core.models.onnx_file import subgraphs
from poolserve.kernels.plan import Array

Dims = list[int | None]  # None is a size that is not known

_SMALL = 256  # cells; shapes, axes, pads and scales have fewer
_NOT_EVALUATED = ("Pool", "Conv", "Random", "Bernoulli", "Multinomial", "Dropout")
# ONNX Runtime's quantised nodes, each with the plain one that gives its shape, and which of its inputs that takes.
_QUANTISED = {
    **{f"QLinear{kind}": (kind, slice(1)) for kind in ("AveragePool", "GlobalAveragePool")},
    **{f"QLinear{kind}": ("Identity", slice(1)) for kind in ("LeakyRelu", "Sigmoid", "Softmax")},
    **{f"QLinear{kind}": (kind, slice(0, 4, 3)) for kind in ("Add", "Mul")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
}


def dims_of(kind: TypeProto | None) -> Dims | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]


def _cells(kind: TypeProto | None) -> float:
    dims = dims_of(kind)
    return math.inf if dims is None or None in dims else math.prod(size or 0 for size in dims)


def _unsized(kind: TypeProto) -> TypeProto:
    dims = dims_of(kind)
    return kind if dims is None else helper.make_tensor_type_proto(kind.tensor_type.elem_type, [None] * len(dims))


def _unknowns(kind: TypeProto) -> float:
    return math.inf if (dims := dims_of(kind)) is None else dims.count(None)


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


@dataclass
class Scope:
    """What is known of one graph's tensors, and of those of the graphs around it."""

    model: onnx.ModelProto
    folder: str  # of the model's external data
    trusts_declared: bool  # the shapes that the file states, which hold only for the inputs that it states
    types: ChainMap[str, TypeProto] = field(default_factory=ChainMap)
    values: ChainMap[str, Array] = field(default_factory=ChainMap)
    declared: dict[str, TypeProto] = field(default_factory=dict)
    is_in_loop: bool = False

    def walk(self, graph: GraphProto, path: str = "") -> Iterator[tuple[str, NodeProto, "Scope"]]:
        """Each node, nested ones too, with its name and its scope. The caller may correct its outputs' types."""
        for tensor in graph.initializer:
            self._add_constant(tensor.name, tensor)
        for value in graph.input:
            self.types.maps[0].setdefault(value.name, value.type)
        stated = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self.declared = declared = stated if self.trusts_declared else {name: _unsized(stated[name]) for name in stated}
        for node in graph.node:
            name, inferred = path + (node.name or next(iter(node.output), "")), self._infer(_as_plain(node))
            for attribute, body in subgraphs(inferred).items():
                yield from self._enter(node, body).walk(body, f"{name}/{attribute}/")
            for output in filter(declared.__contains__, node.output):
                self.types[output] = min(self.types.get(output, declared[output]), declared[output], key=_unknowns)
            yield name, node, self

    def _enter(self, node: NodeProto, body: GraphProto) -> "Scope":
        inner = replace(self, types=self.types.new_child(), values=self.values.new_child())
        inner.is_in_loop |= node.op_type == "Loop"
        if node.op_type == "Loop":  # what a loop carries may change shape, so this is its first turn
            for outer, value in zip(node.input[2:], body.input[2:], strict=False):
                inner.types[value.name] = self.types.get(outer, value.type)
        return inner

    def _add_constant(self, name: str, tensor: TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if (value := self._read_small(tensor)) is not None:
            self.values[name] = value

    def _read_small(self, tensor: TensorProto) -> Array | None:
        with contextlib.suppress(OSError, ValueError, TypeError, onnx.checker.ValidationError):  # its file is absent
            return numpy_helper.to_array(tensor, self.folder) if math.prod(tensor.dims) <= _SMALL else None
        return None

    def _infer(self, node: NodeProto) -> NodeProto:
        """Returns the node with its subgraphs' inputs typed. Outputs that ONNX can say nothing of stay unknown."""
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._add_constant(node.output[0], node.attribute[0].t)
            return node
        for attribute in node.attribute:
            if attribute.t.external_data and (value := self._read_small(attribute.t)) is not None:
                attribute.t.CopyFrom(numpy_helper.from_array(value))
        names = [name for name in dict.fromkeys(_reads(node)) if name in self.types]
        inputs = [helper.make_value_info(name, self.types[name]) for name in names]
        constants = [numpy_helper.from_array(self.values[name], name) for name in names if name in self.values]
        graph = helper.make_graph([node], "node", inputs, [], constants)
        # Both calls raise errors of many kinds for operators that are private, or used in ways they do not cover.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            graph = onnx.shape_inference.infer_shapes(
                helper.make_model(graph, opset_imports=self.model.opset_import)
            ).graph
            self.types.update({value.name: value.type for value in graph.value_info})
            self._evaluate(node)
        inferred: NodeProto = graph.node[0]
        return inferred

    def _evaluate(self, node: NodeProto) -> None:
        feeds = {name: self.values.get(name) for name in node.input if name}
        if node.op_type in ("Shape", "Size") and _cells(kind := self.types.get(node.input[0])) < math.inf:
            feeds[node.input[0]] = np.broadcast_to(0, [size or 0 for size in dims_of(kind) or ()])
        if subgraphs(node) or any(word in node.op_type for word in _NOT_EVALUATED):
            return
        if all(x is not None for x in feeds.values()) and all(_cells(self.types.get(y)) <= _SMALL for y in node.output):
            outputs = list(map(helper.make_empty_tensor_value_info, node.output))
            graph = helper.make_graph([node], "node", list(map(helper.make_empty_tensor_value_info, feeds)), outputs)
            evaluator = ReferenceEvaluator(helper.make_model(graph, opset_imports=self.model.opset_import))
            self.values.update(zip(node.output, map(np.asarray, evaluator.run(None, feeds)), strict=True))
