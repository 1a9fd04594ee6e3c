"""NumPy's .npz format, a zip archive of npy files, read and written without copying stored members."""

import contextlib
import io
import reprlib
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from zlib_ng.zlib_ng import crc32

from poolserve.core.roles import Role
from poolserve.core.tensors import npy
from poolserve.core.tensors.elements import ALIGNMENT, Piece, TensorError
from poolserve.kernels.plan import Array

MAGIC = b"PK\x03\x04"  # of the header before each member, and so of the file
MEDIA_TYPE = "application/x-npz"

_ENTRY_MAGIC = b"PK\x01\x02"  # of each member's entry in the directory
_END_MAGIC = b"PK\x05\x06"  # of the record after the directory, which is all that an empty archive has
_HEADER_BYTES = 30  # of a member's header, without its name and its extra field
_ZIP_VERSION = 20
_FIRST_DOS_DATE = 0x21
_PADDING_FIELD_ID = 0xFFFF

_STEP = 1 << 18
_LONGEST_DIRECTORY = 1 << 14
_INPUT_ROLES = set(Role) - {Role.OUTPUT}


def is_npz(start: Piece) -> bool:
    """Return whether a file that starts so is a zip archive."""
    return start[:4] in (MAGIC, _END_MAGIC)


class _BufferFile(io.RawIOBase):
    """A file over a buffer, which BytesIO would copy."""

    def __init__(self, buffer: memoryview) -> None:
        self._buffer = buffer
        self._position = 0
        self.is_being_listed = True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += len(self._buffer)
        self._position = max(offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._buffer[self._position :]
        if size >= 0:
            data = data[:size]
            if self.is_being_listed and len(data) > _LONGEST_DIRECTORY:
                raise zipfile.BadZipFile  # listing thousands of members would take long
        self._position += len(data)
        return bytes(data)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Turn all that `zipfile` raises on a damaged file into one error."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError):
        raise TensorError("the npz file is cut short or damaged") from None


class Archive:
    """An npz file whose members are listed but not yet read, so that a caller can find room for compressed ones."""

    def __init__(self, file: Piece) -> None:
        self._file = memoryview(file)
        buffer_file = _BufferFile(self._file)
        with _reading():
            self._zip = zipfile.ZipFile(buffer_file)
        buffer_file.is_being_listed = False
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}
        methods = {member.compress_type for member in self._members.values()}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise TensorError("the npz file is compressed by a method that NumPy does not write")
        self.names = list(self._members)
        self.inflated_bytes = sum(member.file_size for member in self._members.values() if member.compress_type)

    def roles(self, wanted: str = Role.INPUT) -> dict[str, str]:
        """Return the name of the member that plays each role, if the file is given as the tensor `wanted`.

        Max pooling's result has `output` and `indices`. As an input, those are the input and its indices, and as what
        was observed, they are `observed` and `observed_indices`.
        """
        role = Role(wanted)
        if len(self.names) == 1:
            return {role.value: self.names[0]}
        value_names = [name for name in self.names if name != Role.INDICES]
        if len(value_names) == 1:
            if role.holds_indices:
                return {role.value: Role.INDICES.value}
            return {role.value: value_names[0], role.indices_role.value: Role.INDICES.value}

        is_named_by_roles = _INPUT_ROLES.issuperset(self.names) and Role.INPUT in self.names
        if not is_named_by_roles or role not in self.names:
            held = reprlib.repr(self.names) if self.names else "no array"
            raise TensorError(
                f"the npz file holds {held}, but must hold one array and at most indices,"
                " or name each by its role, such as input and grad_output"
            )
        if role is Role.INPUT:  # the file is then the whole call
            return {name: name for name in self.names}
        return {role.value: role.value}

    def read(self, name: str) -> Array:
        """Return a member. One that is not compressed is a view of the file."""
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
        """Return a member that is stored as it is, after checking its checksum."""
        header_end = member.header_offset + _HEADER_BYTES
        name_length, extra_length = struct.unpack_from("<HH", self._file, header_end - 4)
        data = self._file[header_end + name_length + extra_length :][: member.file_size]
        if crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data


def write(arrays: Mapping[str, Array]) -> list[Piece]:
    """Return an uncompressed archive of under 4 GiB, as pieces to be sent or joined."""
    pieces: list[Piece] = []
    directory = b""
    offset = 0
    for key, array in arrays.items():
        name = f"{key}.npy".encode()
        npy_header, data = npy.write(array)
        size = len(npy_header) + len(data)
        description = _describe_member(name, size, checksum=crc32(data, crc32(npy_header)))
        extra = _aligning_field(offset + _HEADER_BYTES + len(name))
        header = MAGIC + description + struct.pack("<H", len(extra)) + name + extra
        pieces += [header + npy_header, data]
        # An entry's 12 zero bytes say that it has no extra field, comment, other disk or attributes.
        directory += _ENTRY_MAGIC + struct.pack("<H", _ZIP_VERSION) + description + struct.pack("<12xL", offset) + name
        offset += len(header) + size
    end_record = struct.pack("<4s4xHHLL2x", _END_MAGIC, len(arrays), len(arrays), len(directory), offset)
    return [*pieces, directory + end_record]


def _describe_member(name: bytes, size: int, checksum: int) -> bytes:
    """Pack the fields that a member's header shares with its entry. The zero bytes are its flags, method and time."""
    return struct.pack("<H6xH3LH", _ZIP_VERSION, _FIRST_DOS_DATE, checksum, size, size, len(name))


def _aligning_field(offset: int) -> bytes:
    """Return an extra field that starts at this offset and ends at an aligned one. Its id and length take 4 bytes."""
    padding = -(offset + 4) % ALIGNMENT
    return struct.pack("<HH", _PADDING_FIELD_ID, padding) + bytes(padding)
