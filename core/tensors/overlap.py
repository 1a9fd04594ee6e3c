"""Whether writing to an array could change a cell other than the one that is written."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poolserve.core.tensors.arrays import is_on_heap
from poolserve.kernels.plan import Array

_MAPS = Path("/proc/self/maps")
_MOST_WORK = 100_000  # with contrived strides, NumPy's exact answer takes exponential time
_CHEAPER_TO_COPY_BYTES = 4 << 20  # than to read the list of the process's maps


def share_cells(first: Array, second: Array) -> bool:
    """Return whether some address is in both. Strides that are too tangled to tell count as if one were."""
    try:
        return np.shares_memory(first, second, _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    """Return whether two of its cells share memory, as those of a broadcast array or of sliding windows do."""
    # Two such cells first differ along some axis, and can be moved together until one has index 0 up to there.
    part = np.asarray(array)
    while part.ndim:
        if share_cells(part[:1], part[1:]):
            return True
        part = part[0, ...]
    return False


def may_change(written: Array, read: Array) -> bool:
    """Return False only if writing to one array surely leaves the other alone.

    Their addresses do not settle that, as a file or a block of shared memory can be mapped twice.
    """
    if written.base is None and read.base is None:  # each owns its memory
        return written is read
    if np.may_share_memory(written, read):
        return True
    if is_on_heap(written) or is_on_heap(read):
        return False
    if written.nbytes < _CHEAPER_TO_COPY_BYTES:
        return True
    with contextlib.suppress(OSError, LookupError):  # only Linux has the list
        maps = _MAPS.read_bytes().splitlines()
        return _place_of(written, maps).meets(_place_of(read, maps))
    return True


class _FilePlace(NamedTuple):
    """The bytes of a file that an array lies in. Memory with no file behind it has the inode 0."""

    device: bytes
    inode: int
    start: int
    end: int

    def meets(self, other: "_FilePlace") -> bool:
        """Return whether the two have a byte of one file in common."""
        if self.inode == 0 or (self.device, self.inode) != (other.device, other.inode):
            return False
        return self.start < other.end and other.start < self.end


def _place_of(array: Array, maps: list[bytes]) -> _FilePlace:
    """Find an array among the lines of the process's maps, or raise `LookupError`."""
    reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    lowest = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    length = sum(map(abs, reaches)) + array.itemsize
    for line in maps:
        addresses, _, offset, device, inode, *_ = line.split()
        map_start, map_end = (int(address, 16) for address in addresses.split(b"-"))
        if map_start <= lowest < map_end:
            start = int(offset, 16) + lowest - map_start
            return _FilePlace(device, int(inode), start, start + length)
    raise LookupError("the array is in no map")
