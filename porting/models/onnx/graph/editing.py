"""Puts other nodes in the place of one node, in a view or in a stored graph."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir
from onnx import GraphProto, NodeProto, ValueInfoProto

from poolserve.porting.models.onnx import file as onnx_file
from poolserve.porting.models.onnx.graph.view import name_of_node, name_of_tensor, subgraphs_of, view_of, write_back

Edit = Callable[[ir.Node], None]  # changes a node of a view, or puts others in its place


class Names:
    """Gives out names that nothing in a stored graph has yet.

    onnx-ir's `NameFixPass` would settle a clash by renaming whichever comes later, which may be the user's tensor.
    """

    def __init__(self, stored: GraphProto) -> None:
        self._taken: set[str] = set()
        for graph in onnx_file.graphs(stored):
            self._taken.update(value.name for value in onnx_file.tensor_statements(graph))
            self._taken.update(tensor.name for tensor in graph.initializer)
            self._taken.update(tensor.values.name for tensor in graph.sparse_initializer)
            for node in graph.node:
                self._taken.update([node.name, *node.input, *node.output])

    def new(self, wanted: str) -> str:
        """Return the first of "pad", "pad_2", "pad_3" and so on that is free, and count it as taken."""
        name = wanted
        number = 1
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name


def edit_stored(stored: GraphProto, view: ir.Graph, edits: Mapping[ir.Node, Edit]) -> None:
    """Edit some nodes of a stored graph, at any depth. `edits` has them by the nodes of its view, which stays as it is.

    Each is edited in a small view of its own, as a second view of a large graph would cost much time and memory.
    """

    def edit_nodes(graph: GraphProto, graph_view: ir.Graph) -> None:
        old_nodes = list(graph.node)
        del graph.node[:]
        for node, old_node in zip(graph_view, old_nodes, strict=True):
            for name, body in subgraphs_of(node).items():
                attributes = {attribute.name: attribute for attribute in old_node.attribute}
                edit_nodes(attributes[name].g, body)
            if node in edits:
                excerpt = _edited_alone(old_node, node, edits[node])
                graph.node.extend(excerpt.node)
                stored.initializer.extend(excerpt.initializer)
            else:
                graph.node.append(old_node)

    edit_nodes(stored, view)


def _edited_alone(stored: NodeProto, typed: ir.Node, edit: Edit) -> GraphProto:
    """Return a graph of what an edit makes of one node. The edit sees the types that the inputs of `typed` have."""
    inputs = [ValueInfoProto(name=name) for name in dict.fromkeys(stored.input) if name]
    excerpt = GraphProto(input=inputs, node=[stored])
    view = view_of(excerpt)
    [node] = view
    for tensor, typed_tensor in zip(node.inputs, typed.inputs, strict=True):
        if tensor is not None and typed_tensor is not None:
            tensor.type = typed_tensor.type
            tensor.shape = typed_tensor.shape
    edit(node)
    write_back(view, excerpt)
    return excerpt


def replace_node(old: ir.Node, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> None:
    """Put nodes in another's place. The last takes over its name and metadata, and `outputs` its outputs' names.

    Any further outputs of the old node must be unused.
    """
    assert old.graph is not None
    heir = nodes[-1]
    heir.name = old.name
    heir.doc_string = old.doc_string
    heir.metadata_props.update(old.metadata_props)
    ir.convenience.replace_nodes_and_values(old.graph, old, [old], nodes, old.outputs[: len(outputs)], outputs)


def replace_by_graph(old: ir.Node, template: ir.Graph, names: Names) -> None:
    """Put a copy of a graph's nodes in a node's place, and add its initializers to that node's graph.

    In place of the node `pool`, the graph's tensor `padded` becomes `pool/padded`.
    """
    assert old.graph is not None
    copy = template.clone()
    _rename(copy, name_of_node(old), names)
    for own_input, actual_input in zip(copy.inputs, old.inputs, strict=False):
        if actual_input is not None:
            own_input.replace_all_uses_with(actual_input)
    nodes = list(copy)
    outputs = list(copy.outputs)
    initializers = list(copy.initializers.values())
    # A node or a tensor belongs to one graph at a time.
    copy.remove(nodes)
    copy.outputs.clear()
    copy.initializers.clear()
    for initializer in initializers:
        old.graph.register_initializer(initializer)
    replace_node(old, nodes, outputs)


def _rename(graph: ir.Graph, prefix: str, names: Names) -> None:
    """Give new names to a graph's nodes and to all its tensors but its own inputs and outputs."""
    tensors = list(graph.initializers.values())
    for subgraph in graph.subgraphs():
        tensors += [*subgraph.inputs, *subgraph.initializers.values()]
    for node in graph.all_nodes():
        node.name = names.new(f"{prefix}/{name_of_tensor(node.outputs[0])}_node")
        tensors += node.outputs
    for tensor in tensors:
        if tensor.name and tensor not in graph.outputs:
            tensor.name = names.new(f"{prefix}/{tensor.name}")
