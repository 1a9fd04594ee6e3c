"""The sizes of a node that is told its output's shape by an input. ONNX infers those only if all are numbers."""

import onnx_ir as ir

from poolserve.porting.models.onnx.graph.types import sizes_of
from poolserve.porting.models.onnx.sizes import Size, product, quotient, unknown_size

# Each such operator, with the index of the input that holds the shape.
SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}


def output_sizes(node: ir.Node, wanted: list[Size]) -> list[Size] | None:
    """Return the sizes that one of `SHAPE_INPUTS` gives when it is asked for `wanted`, if they can be told."""
    input_sizes = sizes_of(node.inputs[0])
    match node.op_type:
        case "ConstantOfShape":
            return wanted
        case "Reshape":
            return _reshaped(input_sizes, wanted, zero_copies=not node.attributes.get_int("allowzero", 0))
        case "Expand" if input_sizes is not None:
            return _broadcast(input_sizes, wanted)
        case "Resize" if wanted and _stretches_every_axis(node):
            return wanted
    return None


def _stretches_every_axis(resize: ir.Node) -> bool:
    policy = resize.attributes.get_string("keep_aspect_ratio_policy", "stretch")
    return policy == "stretch" and "axes" not in resize.attributes


def _reshaped(input_sizes: list[Size] | None, wanted: list[Size], zero_copies: bool) -> list[Size]:
    """Fill in each 0 and the -1: ["1*s0", 4, 6] reshaped by [0, 2, -1] is ["1*s0", 2, 12]."""
    sizes = list(wanted)
    for axis, size in enumerate(wanted):
        if size == 0 and zero_copies:
            sizes[axis] = input_sizes[axis] if input_sizes else unknown_size()
    if -1 not in sizes:
        return sizes
    axis = sizes.index(-1)
    if input_sizes is None:
        sizes[axis] = unknown_size()
    else:
        sizes[axis] = quotient(product(*input_sizes), product(*sizes[:axis], *sizes[axis + 1 :]))
    return sizes


def _broadcast(left: list[Size], right: list[Size]) -> list[Size]:
    """Broadcast two shapes: [4, 6] with ["1*s0", 1, 1] is ["1*s0", 4, 6]."""
    rank = max(len(left), len(right))
    padded_left = [1] * (rank - len(left)) + left
    padded_right = [1] * (rank - len(right)) + right
    return list(map(_broadcast_size, padded_left, padded_right))


def _broadcast_size(left: Size, right: Size) -> Size:
    if right in (1, left):
        return left
    if left == 1:
        return right
    # A size that varies can only be 1 or equal to the other.
    if isinstance(left, int):
        return left
    if isinstance(right, int):
        return right
    return unknown_size()
