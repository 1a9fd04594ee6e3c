"""Writes a node for another opset, or says why it cannot be.

ONNX's own converter is not used. It changes the results of some nodes without a word, and drops metadata.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx import defs
from onnx.defs import OpSchema

from poolserve.porting.models.onnx.graph.editing import Names, replace_node
from poolserve.porting.models.onnx.graph.types import dtype_of, sizes_of
from poolserve.porting.models.onnx.graph.view import is_standard, name_of_node, view_of_attribute

# The opset from which an operator computes something else, although a node of it may look the same.
_REDEFINED = {
    "Resize": 11,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Softmax": 13,
    "RoiAlign": 16,
    "DFT": 20,
    "GroupNormalization": 21,
}
# The opset from which an operator's attribute may have a value. A schema does not list the values.
_FIRST_OPSETS = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}
_GRID_SAMPLE_RENAMED = 20  # the opset that renamed its modes, and from which it samples volumes too
_OLDER_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
_NEWER_GRID_MODES = {older: newer for newer, older in _OLDER_GRID_MODES.items()}
_LISTS_THAT_BECAME_INPUTS = ("axes", "split")


class OpsetError(ValueError):
    """A node has no form in the other opset that is known to compute the same."""


@dataclass(frozen=True)
class OpsetChange:
    """A move of nodes from one opset to another.

    From 21 to 18, `QuantizeLinear(block_size=0)` loses that attribute, and with `block_size=32` it is refused.
    From 13 to 18, `ReduceMean(axes=[1])` gets its axes from a new constant.
    """

    old: int
    new: int

    def check(self, node: ir.Node) -> None:
        """Raise `OpsetError` if the node cannot move. Its tensors' types count as far as they are known."""
        if not self._concerns(node):
            return
        if self._must_spell_out(node):
            if any(attribute.is_ref() for attribute in node.attributes.values()):
                raise OpsetError("there is no Gelu there")  # and only the function's caller knows which form it has
            return
        schema = _schema(node.op_type, self.new)
        if node.op_type in _REDEFINED and self._crosses(_REDEFINED[node.op_type]):
            raise OpsetError(f"opset {_REDEFINED[node.op_type]} redefined {node.op_type}")
        _check_operands(node, node.inputs, schema.inputs, schema.max_input)
        _check_operands(node, node.outputs, schema.outputs, schema.max_output)
        if self._renames_grid_modes(node) and self.new < self.old:
            _check_images(node)
        for attribute in node.attributes.values():
            self._check_attribute(node, attribute)

    def check_replaced(self) -> None:
        """Raise `OpsetError` if not even a port can take a node's place, as nothing says what the node computes."""
        if self.old != self.new:
            _check_known(self.old)

    def edits(self, node: ir.Node) -> bool:
        """Return whether `apply` would change a node that passes `check`. Most nodes move as they are."""
        if not self._concerns(node):
            return False
        if self._must_spell_out(node) or self._renames_grid_modes(node):
            return True
        return any(name not in _schema(node.op_type, self.new).attributes for name in node.attributes)

    def apply(self, node: ir.Node, names: Names) -> None:
        """Edit a node of a view so that it computes the same in the new opset, or raise `OpsetError`."""
        if not self._concerns(node):
            return
        self.check(node)
        if self._must_spell_out(node):
            _spell_out_gelu(node, names)
            return
        if self._renames_grid_modes(node):
            self._rename_grid_mode(node)
        schema = _schema(node.op_type, self.new)
        for attribute in list(node.attributes.values()):
            if attribute.name in schema.attributes:
                continue
            if _became_next_input(attribute, node, schema):
                _add_as_input(attribute, node, names)
            del node.attributes[attribute.name]

    def describe(self, node_name: str, error: OpsetError) -> str:
        """Return a message that names the node, and the way around it."""
        wanted = f"opset_version={self.new}" if self.new < self.old else "a newer opset_version"
        problem = f"node {node_name} cannot go from opset {self.old} to {self.new}: {error}"
        return f"{problem}. Export the model with {wanted}"

    def _concerns(self, node: ir.Node) -> bool:
        """Return whether the two opsets define the node's operator differently. Raise if it cannot be in both."""
        if self.old == self.new or not is_standard(node):
            return False
        old_schema = _schema(node.op_type, self.old)
        if self._must_spell_out(node):
            return True
        return bool(old_schema.since_version != _schema(node.op_type, self.new).since_version)

    def _crosses(self, opset: int) -> bool:
        return (self.old < opset) != (self.new < opset)

    def _must_spell_out(self, node: ir.Node) -> bool:
        return node.op_type == "Gelu" and not defs.has("Gelu", self.new)

    def _renames_grid_modes(self, node: ir.Node) -> bool:
        return node.op_type == "GridSample" and self._crosses(_GRID_SAMPLE_RENAMED)

    def _rename_grid_mode(self, node: ir.Node) -> None:
        new_modes = _OLDER_GRID_MODES if self.new < self.old else _NEWER_GRID_MODES
        mode = node.attributes.get("mode")
        if mode is not None and mode.value in new_modes:
            node.attributes["mode"] = ir.AttrString("mode", new_modes[mode.value])

    def _check_attribute(self, node: ir.Node, attribute: ir.Attr) -> None:
        if self.new < _FIRST_OPSETS.get((node.op_type, attribute.name, attribute.value), 0):
            raise OpsetError(f"{node.op_type} has no {attribute.name} {attribute.value!r} there")
        schema = _schema(node.op_type, self.new)
        if attribute.name in schema.attributes or _became_next_input(attribute, node, schema):
            return
        if not _is_default(attribute, _schema(node.op_type, self.old)):
            raise OpsetError(f"{node.op_type} has no attribute {attribute.name} there")


def oldest_equal_opset(nodes: Iterable[ir.Node], opset: int) -> int:
    """Return the oldest opset that has the very same definition of each of the nodes as their own opset has."""
    op_types = {node.op_type for node in nodes if is_standard(node)}
    return max((_schema(op_type, opset).since_version for op_type in op_types), default=1)


def _check_known(opset: int) -> None:
    if opset > defs.onnx_opset_version():
        raise OpsetError(f"the installed onnx knows opsets only up to {defs.onnx_opset_version()}")


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int) -> OpSchema:
    _check_known(opset)
    if not defs.has(op_type, opset) or defs.get_schema(op_type, opset).deprecated:
        raise OpsetError(f"opset {opset} has no {op_type}")
    return defs.get_schema(op_type, opset)


def _check_operands(
    node: ir.Node, operands: Sequence[ir.Value | None], formals: Sequence[OpSchema.FormalParameter], most: int
) -> None:
    """Check the number and the dtypes of a node's inputs, or of its outputs, against those that a schema allows."""
    if len(operands) > most:
        raise OpsetError(f"{node.op_type} has fewer inputs or outputs there")
    for index, operand in enumerate(operands):
        dtype = dtype_of(operand)
        if dtype is None:
            continue
        formal = formals[min(index, len(formals) - 1)]  # the last one may stand for several
        if f"tensor({dtype.name.lower()})" not in formal.types:
            raise OpsetError(f"{node.op_type} has no {dtype.name.lower()} there")


def _check_images(node: ir.Node) -> None:
    for sizes in map(sizes_of, node.inputs):
        if sizes and len(sizes) != 4:
            raise OpsetError(f"{node.op_type} takes only images there")


def _is_default(attribute: ir.Attr, schema: OpSchema) -> bool:
    if attribute.value is None or attribute.name not in schema.attributes:
        return False
    default = view_of_attribute(schema.attributes[attribute.name].default_value)
    return bool(attribute.value == default.value)


def _became_next_input(attribute: ir.Attr, node: ir.Node, schema: OpSchema) -> bool:
    """Return whether the schema takes the attribute as the one input that follows those of the node."""
    if attribute.name not in _LISTS_THAT_BECAME_INPUTS:
        return False
    further_inputs = [formal.name for formal in schema.inputs[len(node.inputs) :]]
    return further_inputs == [attribute.name]


def _add_as_input(attribute: ir.Attr, node: ir.Node, names: Names) -> None:
    # Within a function the attribute may have no value of its own, and refer to one of the caller's.
    numbers = ir.Attr("value_ints", attribute.type, attribute.value, attribute.ref_attr_name)
    output = ir.Value(name=names.new(f"{name_of_node(node)}/{attribute.name}"))
    node.prepend(ir.Node("", "Constant", [], [numbers], outputs=[output], name=""))
    node.resize_inputs(len(node.inputs) + 1)
    node.replace_input_with(len(node.inputs) - 1, output)


def _spell_out_gelu(gelu: ir.Node, names: Names) -> None:
    """Replace a Gelu by `x * (1 + erf(x / sqrt(2))) * 0.5` or its tanh form, which converters know from old exports."""
    [x] = gelu.inputs
    dtype = dtype_of(x)
    tape = ir.tape.Tape()

    def add(op_type: str, *inputs: ir.Value | None, **attributes: ir.TensorProtocol) -> ir.Value:
        name = names.new(f"{name_of_node(gelu)}/{op_type}")
        return tape.op(op_type, inputs, attributes, name=name, output=ir.Value(name=name))

    def number(value: float) -> ir.Value:
        if dtype is None:
            return add("CastLike", add("Constant", value=ir.Tensor(np.array(value))), x)
        return add("Constant", value=ir.Tensor(np.array(value, dtype.numpy())))

    if any(attribute.value == "tanh" for attribute in gelu.attributes.values()):
        cube = add("Mul", x, add("Mul", x, x))
        inner = add("Add", x, add("Mul", number(0.044715), cube))
        gate = add("Tanh", add("Mul", number(math.sqrt(2 / math.pi)), inner))
    else:
        gate = add("Erf", add("Div", x, number(math.sqrt(2))))
    doubled = add("Mul", x, add("Add", gate, number(1)))
    result = add("Mul", doubled, number(0.5))
    replace_node(gelu, tape.nodes, [result])
