"""NumPy's .npz format, a zip archive of npy files, read and written without copying stored members."""

import contextlib
import io
import reprlib
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from zlib_ng.zlib_ng import crc32

from poolserve.core.tensors import npy
from poolserve.core.tensors.elements import Piece, TensorError
from poolserve.kernels.plan import Array

MAGIC = b"PK\x03\x04"
_ENTRY_MAGIC, _EMPTY_MAGIC = b"PK\x01\x02", b"PK\x05\x06"
MEDIA_TYPE = "application/x-npz"
_LOCAL_HEADER = 30
_STEP, _LONGEST_DIRECTORY = 1 << 18, 1 << 14
_FIRST_DOS_DATE = 0x21
_ROLES = {"input", "indices", "grad_output", "observed", "observed_indices"}


def is_npz(start: Piece) -> bool:
    return start[:4] in (MAGIC, _EMPTY_MAGIC)


class _BufferFile(io.RawIOBase):
    """A file over a buffer, which BytesIO would copy."""

    is_opening = True

    def __init__(self, buffer: memoryview) -> None:
        self._buffer, self._position = buffer, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(offset + (0, self._position, len(self._buffer))[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._buffer[self._position : None if size < 0 else self._position + size]
        if len(data) > _LONGEST_DIRECTORY and size >= 0 and self.is_opening:
            raise zipfile.BadZipFile  # listing thousands of members would take long
        self._position += len(data)
        return bytes(data)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError):
        raise TensorError("the npz file is cut short or damaged") from None


class Archive:
    """Lists the members first, so that a caller can refuse, or find room for, the compressed ones."""

    def __init__(self, file: Piece) -> None:
        self._file = memoryview(file)
        with _reading():
            self._zip = zipfile.ZipFile(opened := _BufferFile(self._file))
        opened.is_opening = False
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}
        methods = {member.compress_type for member in self._members.values()}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise TensorError("the npz file is compressed by a method that NumPy does not write")
        self.names = list(self._members)
        self.inflated_bytes = sum(member.file_size for member in self._members.values() if member.compress_type)

    def roles(self, wanted: str = "input") -> dict[str, str]:
        """The member that plays each role, if the file is given as `wanted`. Max pooling's result serves as either."""
        others = [name for name in self.names if name != "indices"]
        if len(self.names) == 1:
            return {wanted: self.names[0]}
        if len(others) > 1 and {"input", wanted} <= set(self.names) <= _ROLES:
            return {name: name for name in (self.names if wanted == "input" else [wanted])}
        if len(others) != 1:
            held = reprlib.repr(self.names) if self.names else "no array"
            raise TensorError(
                f"the npz file holds {held}, but must hold one array and at most indices,"
                f" or name each by its role, such as input and grad_output"
            )
        if wanted.endswith("indices"):
            return {wanted: "indices"}
        return {wanted: others[0], "observed_indices" if wanted == "observed" else "indices": "indices"}

    def read(self, name: str) -> Array:
        member = self._members[name]
        with _reading():
            data = self._inflate(member) if member.compress_type else self._locate(member)
        return npy.read(data)

    def _inflate(self, member: zipfile.ZipInfo) -> memoryview:
        data = bytearray()
        with self._zip.open(member) as file:
            while piece := file.read(_STEP):
                data += piece
        return memoryview(data)

    def _locate(self, member: zipfile.ZipInfo) -> memoryview:
        name_and_extra = struct.unpack_from("<HH", self._file, member.header_offset + _LOCAL_HEADER - 4)
        data = self._file[member.header_offset + _LOCAL_HEADER + sum(name_and_extra) :][: member.file_size]
        if crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data


def write(arrays: Mapping[str, Array]) -> list[Piece]:
    """An uncompressed archive of under 4 GiB, as pieces to be sent or joined."""
    pieces: list[Piece] = []
    directory, offset = b"", 0
    for key, array in arrays.items():
        name, (header, data) = f"{key}.npy".encode(), npy.write(array)
        size, checksum = len(header) + len(data), crc32(data, crc32(header))
        padding = -(offset + _LOCAL_HEADER + len(name) + 4) % 64  # an extra field that aligns the member
        entry = struct.pack("<5H3LH", 20, 0, 0, 0, _FIRST_DOS_DATE, checksum, size, size, len(name))
        local = MAGIC + entry + struct.pack(f"<H{len(name)}sHH{padding}x", padding + 4, name, 0xFFFF, padding)
        directory += _ENTRY_MAGIC + b"\x14\x00" + entry + struct.pack("<12xL", offset) + name
        pieces += [local + header, data]
        offset += len(local) + size
    end = struct.pack("<4s4xHHLL2x", _EMPTY_MAGIC, len(arrays), len(arrays), len(directory), offset)
    return [*pieces, directory + end]
