"""The formats of a tensor's file: npy, npz, JSON, a table of numbers, ONNX's TensorProto and raw bytes."""

import importlib.util
import itertools
import math
import re
from collections.abc import Mapping
from types import ModuleType
from typing import BinaryIO, NamedTuple

import numpy as np
import pydantic_core

from poolserve.app.cli import tables
from poolserve.core.roles import Role
from poolserve.core.tensors import by_role, elements, nested, npy, npz
from poolserve.core.tensors.elements import Piece, TensorError
from poolserve.kernels.dtypes import DTYPES, NUMBERS, DType
from poolserve.kernels.plan import Array, Shape
from poolserve.schemas.operator.rules import listed

_RAW = (".bin", ".raw")
_TABLES = (".csv", ".tsv")
_NOT_RAW = (".npy", ".npz", ".pb", ".json", ".txt", *_TABLES)
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?[ -~\t\r\n]+")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_SAMPLE_BYTES = 4096
ONE_TENSOR = (".npy", ".pb", ".json", *_RAW)


class Expected(NamedTuple):
    """What the user says of a file. A raw dump says nothing itself."""

    usual: tuple[str, ...]  # the dtypes to try if none is given
    shape: Shape | None = None
    dtype: str | None = None
    flat_cells: int | None = None  # if set, a dump needs no shape, and most likely has this many cells


class FlatDump(dict[str, Array]):
    """What is read from raw bytes without a shape. Unless a dtype was given, its dtype is a guess."""


def read(content: Piece, suffix: str, role: str, expected: Expected) -> dict[str, Array]:
    """Read a file's tensors by role. Its format follows from its size, its first bytes and its suffix."""
    names = (expected.dtype,) if expected.dtype else expected.usual
    dtypes = [elements.find_dtype(name) for name in names]
    shape = None if expected.shape is None else elements.check_shape(expected.shape)
    # A dump of just the right size comes first, as its first bytes can look like anything.
    if shape and suffix not in _NOT_RAW:
        dtype = _dtype_that_fits(dtypes, math.prod(shape), len(content))
        if dtype is not None:
            return {role: _view_raw(content, shape, dtype)}
    if npz.is_npz(content):
        archive = npz.Archive(content)
        return {member_role: archive.read(name) for member_role, name in archive.roles(role).items()}
    if content[: len(npy.MAGIC)] == npy.MAGIC or suffix in (".npy", ".npz"):
        return {role: npy.read(content)}
    if suffix == ".pb":
        return {role: _read_proto(content)}
    start = bytes(content[:_SAMPLE_BYTES])
    if suffix in _NOT_RAW or (suffix not in _RAW and _TEXT.fullmatch(start)):
        if suffix == ".json" or _JSON_START.match(start):
            return _read_json(content, role, dtypes[0], expected)
        return _read_table(content, role, dtypes[0], expected)
    if shape:
        raise _wrong_size(len(content), shape, dtypes[0])
    if expected.flat_cells is None:
        raise TensorError("it is not an npy, npz, .pb, .json or .csv file; for a raw dump, give --shape and --dtype")
    dtype = _dtype_that_fits(dtypes, expected.flat_cells, len(content))
    if dtype is None:
        dtype = dtypes[0]
    return FlatDump({role: _view_raw(content, (len(content) // dtype.itemsize,), dtype)})


def _dtype_that_fits(dtypes: list[DType], cells: int, size: int) -> DType | None:
    """Return the first dtype in which `cells` take `size` bytes."""
    return next((dtype for dtype in dtypes if cells * dtype.itemsize == size), None)


def _view_raw(content: Piece, shape: Shape, dtype: DType) -> Array:
    return elements.view(content, shape, dtype.newbyteorder("<"))


def _wrong_size(size: int, shape: Shape, dtype: DType) -> TensorError:
    cells = math.prod(shape)
    message = f"it has {size} bytes, but {dtype.name} {list(shape)} needs {cells * dtype.itemsize}"
    fitting = [name for name in NUMBERS if cells * DTYPES[name].itemsize == size]
    if fitting:
        message += f"; they would fit --dtype {listed(fitting)}"
    return TensorError(message)


def _read_json(content: Piece, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    try:
        data = pydantic_core.from_json(bytes(content).decode("utf-8-sig"))
    except ValueError as error:
        raise TensorError(f"it is not valid JSON: {error}") from None
    if isinstance(data, dict):
        return by_role.read_json(data, role, dtype.name)
    return _read_lists(data, role, dtype, expected)


def _read_table(content: Piece, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    """Read a table. It has only rows and columns, so it is read flat if a shape is given or can be found."""
    rows = tables.read_rows(content)
    if expected.shape is None and expected.flat_cells is None:
        return _read_lists(rows, role, dtype, expected)
    return _read_lists(list(itertools.chain.from_iterable(rows)), role, dtype, expected)


def _read_lists(data: object, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    shape = None if expected.shape is None else list(expected.shape)
    tensor = {"data": data, "shape": shape, "dtype": expected.dtype}
    return {role: by_role.read_json_tensor(tensor, role, dtype.name)}


def _onnx() -> ModuleType:
    if not importlib.util.find_spec("onnx"):
        raise TensorError("a .pb file needs the onnx package: pip install 'poolserve[onnx]'")
    return importlib.import_module("onnx")


def _read_proto(content: Piece) -> Array:
    onnx = _onnx()
    try:
        tensor = onnx.load_tensor_from_string(bytes(content))
        if onnx.external_data_helper.uses_external_data(tensor):  # which could name any file
            raise ValueError
        array: Array = onnx.numpy_helper.to_array(tensor)
    except Exception:  # protobuf, onnx and NumPy each raise their own
        raise TensorError("it is not an ONNX TensorProto that holds its own data") from None
    elements.find_dtype(array.dtype.name, "its dtype")
    return array


def write(file: BinaryIO, suffix: str, arrays: Mapping[str, Array]) -> None:
    """Write a result in the format that the suffix names, or else as npy. Several tensors always go as npz."""
    output = arrays[Role.OUTPUT]
    if len(arrays) > 1 or suffix == ".npz":
        np.savez(file, **arrays)  # type: ignore[arg-type]  # NumPy 1.26 would save `allow_pickle` as an array
    elif suffix == ".pb":
        file.write(_onnx().numpy_helper.from_array(output, "output").SerializeToString())
    elif suffix == ".json":
        file.writelines(nested.write_in_steps(output))
    elif suffix in _RAW:
        file.write(elements.raw_bytes(output))
    else:
        file.writelines(npy.write(output))
