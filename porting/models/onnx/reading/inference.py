"""Works out the type of each tensor of a view, node by node and without the model's weights.

ONNX's own pass over a whole graph loses a shape wherever the model computes one, as exports with dynamic axes do
all the time. So each node is inferred alone, and evaluated as well if all that it reads is small and known.

A size comes out as a number only if it is the same for every input that the model takes. The package
onnx-shape-inference does not promise that: to it, the first four of a dynamic batch are always four.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.graph.types import set_sizes, set_type, sizes_of, state_type
from poolserve.porting.models.onnx.graph.view import input_at, is_standard, name_of_node, subgraphs_of
from poolserve.porting.models.onnx.reading import reshaping
from poolserve.porting.models.onnx.reading.arithmetic import MOST_CELLS, SmallValues
from poolserve.porting.models.onnx.reading.stated import forget_sizes
from poolserve.porting.models.onnx.sizes import dims_of


class _Plain(NamedTuple):
    """A standard operator that gives the shape of a private one."""

    op_type: str
    inputs: slice  # those of the private node that it takes


# ONNX Runtime's quantised operators. Each of their tensors comes with a scale and a zero point.
_QUANTISED_DOMAIN = "com.microsoft"
_QUANTISED = {
    "QLinearAdd": _Plain("Add", slice(0, 4, 3)),
    "QLinearAveragePool": _Plain("AveragePool", slice(1)),
    "QLinearConcat": _Plain("Concat", slice(2, None, 3)),
    "QLinearGlobalAveragePool": _Plain("GlobalAveragePool", slice(1)),
    "QLinearLeakyRelu": _Plain("Identity", slice(1)),
    "QLinearMul": _Plain("Mul", slice(0, 4, 3)),
    "QLinearSigmoid": _Plain("Identity", slice(1)),
    "QLinearSoftmax": _Plain("Identity", slice(1)),
}
_FIRST_CARRIED = 2  # of a Loop's inputs and of its body's, after the count and the condition


class Visit(NamedTuple):
    """A node whose inputs and outputs have their types, as far as those can be known."""

    node: ir.Node
    name: str  # after those of the nodes around it, as in "branch/then_branch/pool"
    is_in_loop: bool
    stated_types: dict[str, TypeProto]  # what the file says of the tensors of the node's graph, by name


class Inference:
    """One pass over the view of a model. `folder` holds the model's external data."""

    def __init__(self, model: ModelProto, folder: Path) -> None:
        self.values = SmallValues(model.opset_import)
        self._model = model
        self._folder = folder

    def walk(self, view: ir.Graph, stated: GraphProto) -> Iterator[Visit]:
        """Yield each node once its outputs have their types, and so after the nodes of its subgraphs.

        The caller may correct those types before it asks for the next node. `stated` has what can be trusted of the
        file's statements on the outermost graph.
        """
        return self._walk(view, self._model.graph, stated, path="", is_in_loop=False)

    def _walk(
        self, view: ir.Graph, stored: GraphProto, stated: GraphProto, path: str, is_in_loop: bool
    ) -> Iterator[Visit]:
        self._add_initializers(view, stored)
        for tensor, statement in zip(view.inputs, stated.input, strict=True):
            if tensor.type is None:
                set_type(tensor, statement.type)
        stated_types = {value.name: value.type for value in (*stated.value_info, *stated.output)}
        for node, stored_node in zip(view, stored.node, strict=True):
            name = path + name_of_node(node)
            typed_node = self._infer(node, stored_node)
            for attribute_name, body in subgraphs_of(node).items():
                typed_body = next(attribute.g for attribute in typed_node.attribute if attribute.name == attribute_name)
                is_loop = node.op_type == "Loop"
                if is_loop:
                    _enter_first_turn(node, body)
                yield from self._walk(body, typed_body, typed_body, f"{name}/{attribute_name}/", is_in_loop or is_loop)
            if node.op_type == "If":
                _join_branches(node)
            for output in node.outputs:
                if output.name in stated_types:
                    _fall_back_on_statement(node, output, stated_types[output.name])
            yield Visit(node, name, is_in_loop, stated_types)

    def _add_initializers(self, view: ir.Graph, stored: GraphProto) -> None:
        tensors = dict(view.initializers)
        if self._model.ir_version < onnx_file.INITIALIZERS_WITHOUT_INPUTS:  # later, an input's is only its default
            tensors.update({tensor.name: tensor for tensor in view.inputs if tensor.name})
        for initializer in stored.initializer:
            if initializer.name in tensors:
                self._add_constant(tensors[initializer.name], initializer)

    def _add_constant(self, tensor: ir.Value, stored: TensorProto) -> None:
        set_type(tensor, helper.make_tensor_type_proto(stored.data_type, stored.dims))
        array = self._read_if_small(stored)
        if array is not None:
            self.values.constants[tensor] = array

    def _read_if_small(self, stored: TensorProto) -> Array | None:
        if math.prod(stored.dims) > MOST_CELLS:
            return None
        try:
            return numpy_helper.to_array(stored, str(self._folder))
        except (OSError, ValueError, TypeError, onnx.checker.ValidationError):  # such as when its file is absent
            return None

    def _infer(self, node: ir.Node, stored: NodeProto) -> NodeProto:
        """Give types to a node's outputs. Return the stored node with the types that ONNX finds in its subgraphs."""
        if node.op_type == "Constant" and stored.attribute and stored.attribute[0].HasField("t"):
            self._add_constant(node.outputs[0], stored.attribute[0].t)
            return stored
        alone = self._alone_in_a_model(node, _as_standard(node, stored))
        # These calls raise errors of many kinds for operators that are private, or used in ways they do not cover.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            alone = onnx.shape_inference.infer_shapes(alone)
            inferred_types = {value.name: value.type for value in onnx_file.tensor_statements(alone.graph)}
            for output in node.outputs:
                if output.name in inferred_types:
                    set_type(output, inferred_types[output.name])
            if is_standard(node) and not subgraphs_of(node):
                self._apply_wanted_shape(node)
                self.values.follow(node, alone.graph.node[0])
        typed_node: NodeProto = alone.graph.node[0]
        return typed_node

    def _alone_in_a_model(self, node: ir.Node, stored: NodeProto) -> ModelProto:
        """Return a model that holds a copy of one node, and all that is known of the tensors that it reads."""
        model = ModelProto(ir_version=onnx.IR_VERSION, opset_import=self._model.opset_import)
        for tensor in _typed_tensors_read_by(node):
            state_type(tensor, model.graph.input.add())
            if tensor in self.values.constants:
                model.graph.initializer.append(numpy_helper.from_array(self.values.constants[tensor], tensor.name))
        model.graph.node.append(stored)
        [copy] = model.graph.node
        for subgraph in onnx_file.subgraphs(copy):  # or ONNX would hand their stated sizes on to the node's outputs
            forget_sizes(onnx_file.tensor_statements(subgraph))
        for attribute in copy.attribute:
            if attribute.t.external_data:
                array = self._read_if_small(attribute.t)
                if array is not None:
                    attribute.t.CopyFrom(numpy_helper.from_array(array))
        return model

    def _apply_wanted_shape(self, node: ir.Node) -> None:
        """Give a node such as Reshape the sizes that it is asked for, even if some of them vary."""
        if node.op_type not in reshaping.SHAPE_INPUTS:
            return
        wanted = self.values.sizes_in(input_at(node, reshaping.SHAPE_INPUTS[node.op_type]))
        if wanted is None or node.outputs[0].type is None:
            return
        sizes = reshaping.output_sizes(node, wanted.tolist())
        if sizes is not None:
            set_sizes(node.outputs[0], sizes)


def _as_standard(node: ir.Node, stored: NodeProto) -> NodeProto:
    """Return a standard node with the same output shape as a quantised one. Return any other node as it is."""
    if node.domain != _QUANTISED_DOMAIN or node.op_type not in _QUANTISED:
        return stored
    if "channels_last" in node.attributes and node.attributes["channels_last"].value:
        return stored
    plain = _QUANTISED[node.op_type]
    standard = helper.make_node(plain.op_type, stored.input[plain.inputs], stored.output)
    if plain.op_type != "Identity":
        standard.attribute.extend(attribute for attribute in stored.attribute if attribute.name != "channels_last")
    return standard


def _typed_tensors_read_by(node: ir.Node) -> list[ir.Value]:
    """Return the node's inputs that have types, and the tensors that its subgraphs read from around it."""
    tensors = list(node.inputs)
    for subgraph in subgraphs_of(node).values():
        for inner_node in subgraph.all_nodes():
            tensors += inner_node.inputs
    # A subgraph's own tensors have no types yet.
    return [tensor for tensor in dict.fromkeys(tensors) if tensor is not None and tensor.type is not None]


def _enter_first_turn(loop: ir.Node, body: ir.Graph) -> None:
    """Give the tensors that a loop carries their first types. ONNX leaves those open, as later turns may differ."""
    for initial, carried in zip(loop.inputs[_FIRST_CARRIED:], body.inputs[_FIRST_CARRIED:], strict=False):
        if initial is not None:
            carried.type = initial.type
            carried.shape = initial.shape


def _join_branches(node: ir.Node) -> None:
    """Keep the sizes of an If's outputs on which its branches agree: [4, 6] and [4, 12] give 4 and an unknown."""
    branches = list(subgraphs_of(node).values())
    if len(branches) != 2:
        return
    for output, first, second in zip(node.outputs, branches[0].outputs, branches[1].outputs, strict=False):
        first_sizes = sizes_of(first)
        second_sizes = sizes_of(second)
        if first_sizes is None or second_sizes is None or len(first_sizes) != len(second_sizes):
            continue
        pairs = zip(first_sizes, second_sizes, strict=True)
        output.type = first.type
        set_sizes(output, [size if size == other else None for size, other in pairs])


def _fall_back_on_statement(node: ir.Node, output: ir.Value, stated: TypeProto) -> None:
    """Take from the file's statement on an output what inference could not find.

    Only a private node's stated sizes are believed. Those of a standard one may be those of one traced run.
    """
    if sizes_of(output) is not None:
        return
    stated_dims = dims_of(stated)
    if stated_dims is not None or output.type is None:
        set_type(output, stated)
    if stated_dims is not None and is_standard(node):
        set_sizes(output, [None] * len(stated_dims))
