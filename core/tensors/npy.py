"""NumPy's .npy format. Unlike `np.load`, nothing is allocated on a header's word, and nothing is copied."""

import functools
import io
import math
import threading
import warnings
from typing import NamedTuple

from numpy.lib import format as numpy_format

from poolserve.core.tensors.elements import Piece, TensorError, check_shape, raw_bytes, view
from poolserve.kernels import forking
from poolserve.kernels.dtypes import BFLOAT16, DTYPES, SAVED_BFLOAT16, DType
from poolserve.kernels.plan import Array, Shape

MAGIC = b"\x93NUMPY"
MEDIA_TYPE = "application/x-npy"
MAX_HEADER = 10_000  # NumPy's own bound
# A file starts with the magic, two bytes for the format's version, and then the length of the header's text.
_MAJOR_AT = 6
_MINOR_AT = 7
_LENGTH_AT = 8
_TEXT_AT = {1: 10, 2: 12, 3: 12}  # by the major version
_PARSERS = {
    1: numpy_format.read_array_header_1_0,
    2: numpy_format.read_array_header_2_0,
    3: numpy_format.read_array_header_2_0,  # it differs only in how the field names of structured dtypes are encoded
}

PARSER_LOCK = threading.Lock()  # NumPy uses Python's parser, which up to 3.11.7 fails if threads overlap in it
forking.wait_for(PARSER_LOCK)

# NumPy reads the headers that Python 2 wrote, but warns of them.
warnings.filterwarnings("ignore", "Reading `.npy` .* required additional header parsing", module="poolserve")


class Header(NamedTuple):
    shape: Shape
    dtype: DType
    fortran_order: bool
    length: int  # in bytes, from the start of the file to its data

    @property
    def data_length(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(start: Piece) -> Header:
    """Read and check a header. `start` is the whole file, or at least its first `MAX_HEADER` bytes."""
    if start[:_MAJOR_AT] != MAGIC:
        raise TensorError("this is not an npy file: it does not start with npy's magic bytes")
    if len(start) < _TEXT_AT[3]:
        raise TensorError("the npy file is cut short within its header")
    major = start[_MAJOR_AT]
    minor = start[_MINOR_AT]
    if major not in _TEXT_AT or minor != 0:
        raise TensorError(
            f"npy format {major}.{minor} is unknown, so the file is damaged (curl needs --data-binary, not -d)"
        )
    text_at = _TEXT_AT[major]
    length = text_at + int.from_bytes(start[_LENGTH_AT:text_at], "little")
    if length > MAX_HEADER:
        raise TensorError(f"the npy header claims {length} bytes, but at most {MAX_HEADER} are read")
    if length > len(start):
        raise TensorError("the npy file is cut short within its header")
    return _parse_header(bytes(start[:length]))


@functools.lru_cache(256)
def _parse_header(header: bytes) -> Header:
    parse = _PARSERS[header[_MAJOR_AT]]
    try:
        with PARSER_LOCK:
            shape, fortran_order, dtype = parse(io.BytesIO(header[_LENGTH_AT:]))
    except Exception:  # NumPy evaluates the text and lets through whatever that raises.
        raise TensorError("the npy header does not hold a readable descr, fortran_order and shape") from None
    if dtype == SAVED_BFLOAT16:
        dtype = BFLOAT16
    if dtype.name not in DTYPES:
        name = "structured" if dtype.names else dtype.name
        raise TensorError(f"the npy file has dtype {name}, not plain numbers")
    return Header(check_shape(shape), dtype, fortran_order, len(header))


def read(file: Piece) -> Array:
    """Return a view of the file's data, in the file's own memory order and byte order."""
    header = read_header(file)
    return view(memoryview(file)[header.length :], header.shape, header.dtype, header.fortran_order)


def write(array: Array) -> list[Piece]:
    """Return the file as pieces to be sent or joined. The data is the array's own memory."""
    return [_write_header(array.shape, array.dtype), raw_bytes(array)]


@functools.lru_cache(256)
def _write_header(shape: Shape, dtype: DType) -> bytes:
    file = io.BytesIO()
    fields = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape}
    numpy_format.write_array_header_1_0(file, fields)
    return file.getvalue()
