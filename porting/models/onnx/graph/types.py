"""The types of a view's tensors. A tensor has none until something is known of it."""

import contextlib
from collections.abc import Iterable

import onnx_ir as ir
from onnx import TypeProto, ValueInfoProto

from poolserve.porting.models.onnx.sizes import Size, read_sizes, unknown_size


def dtype_of(value: ir.Value | None) -> ir.DataType | None:
    """Return a tensor's dtype, or None if that is not known or the value is no plain tensor."""
    if value is None or not isinstance(value.type, ir.TensorType) or value.dtype is ir.DataType.UNDEFINED:
        return None
    return value.dtype


def sizes_of(value: ir.Value | None) -> list[Size] | None:
    """Return a tensor's sizes, or None if its rank is not known or the value is no plain tensor."""
    if value is None or value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    return [size if isinstance(size, int) else str(size.value) for size in value.shape]


def set_sizes(value: ir.Value, sizes: Iterable[Size | None]) -> None:
    """Record a tensor's sizes, with a new unknown for each that is None or negative."""
    dims: list[int | ir.SymbolicDim] = []
    for size in sizes:
        if isinstance(size, str):
            dims.append(ir.SymbolicDim(size))
        elif size is None or size < 0:
            dims.append(ir.SymbolicDim(unknown_size()))
        else:
            dims.append(size)
    value.shape = ir.Shape(dims)


def set_type(value: ir.Value, stored: TypeProto) -> None:
    """Record a type that the file states or that ONNX inferred. One that onnx-ir lacks, such as a map, is ignored."""
    with contextlib.suppress(ir.serde.SerdeError, ValueError):
        if not stored.HasField("tensor_type"):
            value.type = ir.serde.deserialize_type_proto_for_type(stored)
            value.shape = ir.serde.deserialize_type_proto_for_shape(stored)
            return
        value.type = ir.TensorType(ir.DataType(stored.tensor_type.elem_type))
        sizes = read_sizes(stored)
        value.shape = None if sizes is None else ir.Shape(sizes)


def state_type(value: ir.Value, statement: ValueInfoProto) -> None:
    """Write a value's name and type into a statement. For a plain tensor this is much quicker than onnx-ir's way."""
    dtype = dtype_of(value)
    sizes = sizes_of(value)
    if dtype is None or sizes is None:
        ir.serde.serialize_value_into(statement, value)
        return
    statement.name = value.name or ""
    statement.type.tensor_type.elem_type = dtype.value
    shape = statement.type.tensor_type.shape
    shape.SetInParent()  # or a scalar would have no rank
    for size in sizes:
        if isinstance(size, int):
            shape.dim.add().dim_value = size
        else:
            shape.dim.add().dim_param = size
