"""A model's own arithmetic on shapes, where some of the sizes vary.

Exports with a dynamic batch are full of it: `x.view(x.size(0), 64, -1)` reads a shape, picks a size, joins it with
constants and reshapes by the result. A *value* here is an array of objects, each a number or a size that varies.
"""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx.sizes import Size, product, quotient, unknown_size

# Nodes that only move cells, each with the inputs that it takes them from.
MOVES = {
    "Concat": slice(None),
    "Gather": slice(1),
    "Identity": slice(1),
    "Reshape": slice(1),
    "Slice": slice(1),
    "Split": slice(1),
    "Squeeze": slice(1),
    "Unsqueeze": slice(1),
}
# Nodes whose output's shape is the value of an input, each with the number of that input.
SHAPED_BY = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}


def as_value(sizes: list[Size]) -> Array:
    return np.array(sizes, object)


def computed(node: NodeProto, inputs: list[Array]) -> Array | None:
    """Return the value of a node that does more than move cells, if it can be followed."""
    if node.op_type == "Mul":
        return np.asarray(np.frompyfunc(lambda left, right: product([left, right]), 2, 1)(*inputs), object)
    if node.op_type == "Div":
        return np.asarray(np.frompyfunc(quotient, 2, 1)(*inputs), object)
    if node.op_type == "Cast" and _attribute(node, "to") in (TensorProto.INT32, TensorProto.INT64):
        return inputs[0]
    return None


def measured(node: NodeProto, sizes: list[Size]) -> Array:
    """Return what a Shape or a Size node gives for a tensor of these sizes."""
    if node.op_type == "Size":
        return np.array(product(sizes), object)
    return as_value(sizes[_attribute(node, "start") : _attribute(node, "end")])


def output_sizes(node: NodeProto, input_sizes: list[Size] | None, wanted: list[Size]) -> list[Size] | None:
    """Return the sizes that one of `SHAPED_BY` gives when it is asked for `wanted`."""
    if node.op_type == "ConstantOfShape":
        return wanted
    if node.op_type == "Reshape":
        return _reshaped(input_sizes, wanted, zero_copies=not _attribute(node, "allowzero"))
    if node.op_type == "Expand":
        return None if input_sizes is None else _broadcast(input_sizes, wanted)
    is_stretched = all(each.s == b"stretch" for each in node.attribute if each.name == "keep_aspect_ratio_policy")
    is_for_every_axis = not any(each.name == "axes" for each in node.attribute)
    return wanted if wanted and is_stretched and is_for_every_axis else None


def _attribute(node: NodeProto, name: str) -> int | None:
    return next((int(helper.get_attribute_value(each)) for each in node.attribute if each.name == name), None)


def _reshaped(input_sizes: list[Size] | None, wanted: list[Size], zero_copies: bool) -> list[Size]:
    sizes = list(wanted)
    for axis, size in enumerate(wanted):
        if size == 0 and zero_copies:
            sizes[axis] = input_sizes[axis] if input_sizes else unknown_size()
    if -1 in sizes:
        axis = sizes.index(-1)
        others = product(sizes[:axis] + sizes[axis + 1 :])
        sizes[axis] = unknown_size() if input_sizes is None else quotient(product(input_sizes), others)
    return sizes


def _broadcast_size(left: Size, right: Size) -> Size:
    if right in (1, left):
        return left
    if left == 1:
        return right
    fixed = (size for size in (left, right) if isinstance(size, int))
    return next(fixed, unknown_size())


def _broadcast(left: list[Size], right: list[Size]) -> list[Size]:
    rank = max(len(left), len(right))
    padded_left = [1] * (rank - len(left)) + left
    padded_right = [1] * (rank - len(right)) + right
    return list(map(_broadcast_size, padded_left, padded_right))
