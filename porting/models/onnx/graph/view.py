"""A stored graph as a *view* in onnx-ir, and the way back for the edits that were made to the view.

A view holds the nodes, their plain attributes and the tensors between them. All else stays in the stored message,
and `write_back` changes that only where the view was edited. So nothing of a user's model can be lost. onnx-ir's own
`from_proto` and `to_proto` would drop sparse initializers, training graphs and checksums of weights, and would refuse
a model with a sparse constant or with a map among its outputs.
"""

from collections import ChainMap

import onnx_ir as ir
from onnx import AttributeProto, GraphProto, NodeProto

_INDEX = "poolserve.index"  # in a node's `meta`: its place among the nodes of the stored graph. A new node has none.
_NUMBERS = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


def view_of(stored: GraphProto, outer: ChainMap[str, ir.Value] | None = None) -> ir.Graph:
    """Return a view with one node for each stored node, in the same order. Its tensors have no types or values yet.

    `outer` has the tensors of the graphs around this one, by name.
    """
    tensors = ChainMap[str, ir.Value]() if outer is None else outer.new_child()
    own = tensors.maps[0]
    inputs = [ir.Value(name=value.name) for value in stored.input]
    own.update(zip([value.name for value in stored.input], inputs, strict=True))
    initializers = []

    def declare(name: str) -> ir.Value:
        """Return this graph's tensor of that name. One that no input and no node gives counts as an initializer."""
        if name not in own:
            own[name] = ir.Value(name=name)
            initializers.append(own[name])
        return own[name]

    for tensor in stored.initializer:
        if tensor.name:
            declare(tensor.name)
    outputs_by_node = [_declare_outputs(node, tensors) for node in stored.node]  # first, as nodes may be out of order
    nodes = []
    for index, node in enumerate(stored.node):
        for name in node.input:
            if name and name not in tensors:  # such as a sparse initializer
                declare(name)
        nodes.append(_view_of_node(node, outputs_by_node[index], tensors))
        nodes[-1].meta[_INDEX] = index
    outputs = [declare(value.name) for value in stored.output if value.name]
    return ir.Graph(inputs, outputs, nodes=nodes, initializers=initializers)


def _declare_outputs(stored: NodeProto, tensors: ChainMap[str, ir.Value]) -> list[ir.Value]:
    outputs = [ir.Value(name=name) for name in stored.output]
    for name, output in zip(stored.output, outputs, strict=True):
        tensors.maps[0].setdefault(name, output)
    return outputs


def _view_of_node(stored: NodeProto, outputs: list[ir.Value], tensors: ChainMap[str, ir.Value]) -> ir.Node:
    attributes = []
    for attribute in stored.attribute:
        if attribute.HasField("g"):
            attributes.append(ir.AttrGraph(attribute.name, view_of(attribute.g, tensors)))
        else:
            attributes.append(view_of_attribute(attribute))
    node = ir.Node(
        stored.domain,
        stored.op_type,
        [tensors[name] if name else None for name in stored.input],
        attributes,
        outputs=outputs,
        name=stored.name,
        doc_string=stored.doc_string,
        metadata_props=ir.serde.deserialize_metadata_props(stored.metadata_props),
    )
    tensors.update(zip(stored.output, outputs, strict=True))  # some converters use a name again, as Caffe does
    return node


def view_of_attribute(stored: AttributeProto) -> ir.Attr:
    """Return an attribute with its value if that is numbers or a text, and otherwise with the value None."""
    if stored.ref_attr_name or stored.type in _NUMBERS:
        return ir.serde.deserialize_attribute(stored)
    if stored.type == AttributeProto.STRING:
        return ir.AttrString(stored.name, stored.s.decode(errors="replace"))
    return ir.Attr(stored.name, ir.AttributeType.UNDEFINED, None)


def write_back(view: ir.Graph, stored: GraphProto) -> None:
    """Apply a view's edits to the graph that it was made from, or to a copy of that.

    An edit adds or removes nodes, changes a stored node's inputs, changes or removes its attributes, or adds
    initializers. It must not rename a stored tensor.
    """
    old_nodes = list(stored.node)
    del stored.node[:]
    for node in view:
        if _INDEX in node.meta:
            old_node = old_nodes[node.meta[_INDEX]]
            _update_node(node, old_node)
            stored.node.append(old_node)
        else:
            ir.serde.serialize_node_into(stored.node.add(), node)
    for name, initializer in view.initializers.items():
        if initializer.const_value is not None:  # only a new one has its value in the view
            tensor = stored.initializer.add()
            ir.serde.serialize_tensor_into(tensor, initializer.const_value)
            tensor.name = name


def _update_node(node: ir.Node, stored: NodeProto) -> None:
    stored.input[:] = [name_of_tensor(value) for value in node.inputs]
    for stored_attribute in list(stored.attribute):
        attribute = node.attributes.get(stored_attribute.name)
        if attribute is None:
            stored.attribute.remove(stored_attribute)
        elif stored_attribute.HasField("g"):
            write_back(attribute.as_graph(), stored_attribute.g)
        elif attribute.value != view_of_attribute(stored_attribute).value:
            stored_attribute.CopyFrom(ir.serde.serialize_attribute(attribute))


def name_of_tensor(value: ir.Value | None) -> str:
    """Return a tensor's name, which is empty for an operand that is left out."""
    if value is None:
        return ""
    return value.name or ""


def name_of_node(node: ir.Node) -> str:
    """Return what to call a node in a message: its own name, or else that of its first output."""
    if node.name or not node.outputs:
        return node.name or ""
    return name_of_tensor(node.outputs[0])


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """Return one of a node's inputs, or None if it is left out."""
    if index >= len(node.inputs):
        return None
    return node.inputs[index]


def is_standard(node: ir.Node) -> bool:
    """Return whether the node's operator is one of ONNX's own. onnx-ir spells their domain "ai.onnx" as "" too."""
    return node.domain == ""


def subgraphs_of(node: ir.Node) -> dict[str, ir.Graph]:
    """Return the graphs directly within a node, by their attributes' names."""
    graphs = {}
    for name, attribute in node.attributes.items():
        if isinstance(attribute.value, ir.Graph):
            graphs[name] = attribute.value
    return graphs
