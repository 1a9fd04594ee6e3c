"""The formats of a tensor's file: npy, npz, JSON, a table of numbers, ONNX's TensorProto and raw bytes."""

import importlib.util
import math
import re
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydantic_core

from poolserve.app.cli import tables
from poolserve.core.tensors import elements, nested, npy, npz
from poolserve.core.tensors.elements import Piece, TensorError
from poolserve.kernels.dtypes import DTYPES, NUMBERS, DType
from poolserve.kernels.plan import Array, Shape
from poolserve.porting.comparison import observation as comparison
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
    flat_cells: int | None = None  # if given, a dump needs no shape, and most likely has so many cells


class FlatDump(dict[str, Array]):
    """What is read from raw bytes without a shape. Unless a dtype was given, its dtype is a guess."""


def read(content: Piece, suffix: str, role: str, expected: Expected) -> dict[str, Array]:
    dtypes = [elements.find_dtype(name) for name in ([expected.dtype] if expected.dtype else expected.usual)]
    shape = None if expected.shape is None else elements.check_shape(expected.shape)
    fitting = [dtype for dtype in dtypes if shape and math.prod(shape) * dtype.itemsize == len(content)]
    if shape and fitting and suffix not in _NOT_RAW:
        return {role: elements.view(content, shape, fitting[0].newbyteorder("<"))}
    if npz.is_npz(content):
        archive = npz.Archive(content)
        return {found: archive.read(name) for found, name in archive.roles(role).items()}
    if content[:6] == npy.MAGIC or suffix in (".npy", ".npz"):
        return {role: npy.read(content)}
    if suffix == ".pb":
        return {role: _read_proto(content)}
    start = bytes(content[:_SAMPLE_BYTES])
    is_text = suffix in _NOT_RAW or (suffix not in _RAW and _TEXT.fullmatch(start))
    if suffix == ".json" or (is_text and _JSON_START.match(start)):
        return _read_json(content, role, dtypes[0], expected)
    if is_text:
        return _read_table(content, role, dtypes[0], expected)
    if not shape and expected.flat_cells is not None:
        dtype = next((each for each in dtypes if each.itemsize * expected.flat_cells == len(content)), dtypes[0])
        return FlatDump({role: elements.view(content, (len(content) // dtype.itemsize,), dtype.newbyteorder("<"))})
    if not shape:
        raise TensorError("it is not an npy, npz, .pb, .json or .csv file; for a raw dump, give --shape and --dtype")
    others = [name for name in NUMBERS if DTYPES[name].itemsize * math.prod(shape) == len(content)]
    fits = f"; they would fit --dtype {listed(others)}" if others else ""
    needed = f"{dtypes[0].name} {list(shape)} needs {math.prod(shape) * dtypes[0].itemsize}"
    raise TensorError(f"it has {len(content)} bytes, but {needed}{fits}")


def _read_json(content: Piece, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    try:
        data = pydantic_core.from_json(bytes(content).decode("utf-8-sig"))
    except ValueError as error:
        raise TensorError(f"it is not valid JSON: {error}") from None
    if isinstance(data, dict):
        return comparison.read_json(data, role, dtype.name)
    return _read_lists(data, role, dtype, expected)


def _read_table(content: Piece, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    """A table has no more than rows and columns, so it is read flat wherever a shape is given or can be found."""
    rows = tables.read_rows(content)
    if expected.shape is None and expected.flat_cells is None:
        return _read_lists(rows, role, dtype, expected)
    return _read_lists([number for row in rows for number in row], role, dtype, expected)


def _read_lists(data: Any, role: str, dtype: DType, expected: Expected) -> dict[str, Array]:
    shape = None if expected.shape is None else list(expected.shape)
    tensor = {"data": data, "shape": shape, "dtype": expected.dtype}
    return {role: comparison.read_json_tensor(tensor, role, dtype.name)}


def _onnx() -> Any:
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
    output = arrays["output"]
    if len(arrays) > 1 or suffix == ".npz":
        np.savez(file, **arrays)  # type: ignore[arg-type]  # NumPy 1.26 would save `allow_pickle` as an array
    elif suffix == ".pb":
        file.write(_onnx().numpy_helper.from_array(output, "output").SerializeToString())
    elif suffix == ".json":
        file.writelines(nested.write_in_steps(output))
    else:
        file.writelines([elements.raw_bytes(output)] if suffix in _RAW else npy.write(output))
