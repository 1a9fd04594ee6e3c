"""Writes a node for another opset, or says why it cannot be.

ONNX's own converter is not used. It changes the results of some nodes without a word, and drops metadata.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper
from onnx.defs import OpSchema

from poolserve.porting.models.onnx.file import STANDARD_DOMAINS, Names, name_of, nodes, opset_of
from poolserve.porting.models.onnx.sizes import dims_of

Types = Mapping[str, TypeProto]  # of a node's inputs and outputs, as far as they are known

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
# The opset from which an attribute may have a value. A schema does not list the values.
_FIRST_OPSETS = {
    ("Pad", "mode", b"wrap"): 19,
    ("Resize", "coordinate_transformation_mode", b"half_pixel_symmetric"): 19,
}
_GRID_SAMPLE_RENAMED = 20  # which is also when it learnt to sample volumes
_OLDER_GRID_MODES = {b"linear": b"bilinear", b"cubic": b"bicubic"}
_NEWER_GRID_MODES = {older: newer for newer, older in _OLDER_GRID_MODES.items()}
_LISTS_THAT_BECAME_INPUTS = ("axes", "split")


class OpsetError(ValueError):
    """A node has no form in the other opset that is known to compute the same."""


@dataclass(frozen=True)
class OpsetChange:
    old: int
    new: int
    names: Names

    def rewrite(self, node: NodeProto, types: Types) -> list[NodeProto] | None:
        """Return the nodes that take its place, or None if its operator is the same in both opsets.

        From 21 to 18, `QuantizeLinear(block_size=0)` loses that attribute, and with `block_size=32` it is refused.
        """
        if node.domain not in STANDARD_DOMAINS or self.old == self.new:
            return None
        old_schema = _schema(node, self.old)
        if node.op_type == "Gelu" and not defs.has("Gelu", self.new):
            return self._gelu(node, types)
        new_schema = _schema(node, self.new)
        if old_schema.since_version == new_schema.since_version:
            return None
        if self._crosses(_REDEFINED.get(node.op_type, 0)):
            raise OpsetError(f"opset {_REDEFINED[node.op_type]} redefined {node.op_type}")
        _check_operands(node, new_schema, types)
        changed = NodeProto()
        changed.CopyFrom(node)
        if node.op_type == "GridSample" and self._crosses(_GRID_SAMPLE_RENAMED):
            self._rename_grid_mode(changed, types)
        constants = self._fit_attributes(changed, old_schema, new_schema)
        return [*constants, changed]

    def describe(self, node_name: str, error: OpsetError) -> str:
        """Return a message that names the node, and the way around it."""
        wanted = f"opset_version={self.new}" if self.new < self.old else "a newer opset_version"
        return (
            f"node {node_name} cannot go from opset {self.old} to {self.new}: {error}. Export the model with {wanted}"
        )

    def _crosses(self, opset: int) -> bool:
        return (self.old < opset) != (self.new < opset)

    def _fit_attributes(self, node: NodeProto, old_schema: OpSchema, new_schema: OpSchema) -> list[NodeProto]:
        """Remove the attributes that the new opset lacks. Return the constants that some of them have become."""
        constants = []
        new_inputs = [each.name for each in new_schema.inputs]
        for attribute in list(node.attribute):
            name = attribute.name
            if self.new < _FIRST_OPSETS.get((node.op_type, name, attribute.s), 0):
                raise OpsetError(f"{node.op_type} has no {name} {attribute.s.decode()!r} there")
            if name in new_schema.attributes:
                continue
            if name in _LISTS_THAT_BECAME_INPUTS and new_inputs[len(node.input) :] == [name]:
                constants.append(self._as_input(node, attribute))
            elif not _is_default(attribute, old_schema):
                raise OpsetError(f"{node.op_type} has no attribute {name} there")
            node.attribute.remove(attribute)
        return constants

    def _as_input(self, node: NodeProto, attribute: AttributeProto) -> NodeProto:
        constant = helper.make_node("Constant", [], [self.names.new(f"{name_of(node)}/{attribute.name}")])
        constant.attribute.append(attribute)  # whole, as within a function it may refer to the caller's
        constant.attribute[0].name = "value_ints"
        node.input.append(constant.output[0])
        return constant

    def _rename_grid_mode(self, node: NodeProto, types: Types) -> None:
        modes = _NEWER_GRID_MODES
        if self.new < self.old:
            modes = _OLDER_GRID_MODES
            ranks = {len(dims) for name in node.input if (dims := dims_of(types.get(name)))}
            if ranks - {4}:
                raise OpsetError("GridSample takes only images there")
        for attribute in node.attribute:
            if attribute.name == "mode" and attribute.s in modes:
                attribute.s = modes[attribute.s]

    def _gelu(self, node: NodeProto, types: Types) -> list[NodeProto]:
        """Spell out `x * (1 + erf(x / sqrt(2))) * 0.5`, or its tanh form, as converters know it from older exports."""
        [x] = node.input
        added = []

        def add(op_type: str, *inputs: str, **attributes: TensorProto) -> str:
            name = self.names.new(f"{name_of(node)}/{op_type}")
            added.append(helper.make_node(op_type, inputs, [name], name, None, None, None, **attributes))
            return name

        def number(value: float) -> str:
            if x not in types:
                return add("CastLike", add("Constant", value=numpy_helper.from_array(np.array(value))), x)
            dtype = helper.tensor_dtype_to_np_dtype(types[x].tensor_type.elem_type)
            return add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

        if any(each.ref_attr_name for each in node.attribute):
            raise OpsetError("there is no Gelu there")
        if any(each.s == b"tanh" for each in node.attribute):
            cube = add("Mul", x, add("Mul", x, x))
            inner = add("Add", x, add("Mul", number(0.044715), cube))
            gate = add("Tanh", add("Mul", number(math.sqrt(2 / math.pi)), inner))
        else:
            gate = add("Erf", add("Div", x, number(math.sqrt(2))))
        add("Mul", add("Mul", x, add("Add", gate, number(1))), number(0.5))
        added[-1].output[:] = node.output
        take_over(added[-1], node)
        return added


def oldest_equal_opset(model: ModelProto) -> int:
    """Return the oldest opset that has the very same definition of each of the model's nodes as its own has."""
    opset = opset_of(model)
    standard = (node for node in nodes(model.graph) if node.domain in STANDARD_DOMAINS)
    return max((_schema(node, opset).since_version for node in standard), default=1)


def take_over(new: NodeProto, old: NodeProto) -> None:
    """Give a node the name and the metadata of the one that it replaces."""
    new.name = old.name
    new.doc_string = old.doc_string
    new.metadata_props.extend(old.metadata_props)


def _schema(node: NodeProto, opset: int) -> OpSchema:
    if opset > defs.onnx_opset_version():
        raise OpsetError(f"the installed onnx knows opsets only up to {defs.onnx_opset_version()}")
    if not defs.has(node.op_type, opset) or defs.get_schema(node.op_type, opset).deprecated:
        raise OpsetError(f"opset {opset} has no {node.op_type}")
    return defs.get_schema(node.op_type, opset)


def _is_default(attribute: AttributeProto, schema: OpSchema) -> bool:
    if attribute.ref_attr_name or attribute.name not in schema.attributes:
        return False
    default = schema.attributes[attribute.name].default_value
    return bool(helper.get_attribute_value(attribute) == helper.get_attribute_value(default))


def _check_operands(node: NodeProto, schema: OpSchema, types: Types) -> None:
    for names, formals, most in (
        (node.input, schema.inputs, schema.max_input),
        (node.output, schema.outputs, schema.max_output),
    ):
        if len(names) > most:
            raise OpsetError(f"{node.op_type} has fewer inputs or outputs there")
        for index, name in enumerate(names):
            if name not in types or not types[name].tensor_type.elem_type:
                continue
            dtype = TensorProto.DataType.Name(types[name].tensor_type.elem_type).lower()
            formal = formals[min(index, len(formals) - 1)]  # the last one may stand for several
            if f"tensor({dtype})" not in formal.types:
                raise OpsetError(f"{node.op_type} has no {dtype} there")
