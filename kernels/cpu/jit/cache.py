"""Keeps compiled code on disk for later starts.

Numba's own cache misses changes in other files, races between processes and raises on a folder it cannot
write. Here a file is named after everything that shapes its code, and one that is damaged is ignored.
"""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from pathlib import Path

import llvmlite
import numba
import platformdirs
from numba.core import config

from poolserve.kernels import forking
from poolserve.kernels.cpu.simd import target

_CHECKSUM_BYTES = 32


@functools.cache
@forking.postponed()  # platformdirs imports its part for this system
def folder() -> Path:
    kernels = Path(__file__).parents[2]
    toolchain = sys.version, sys.platform, numba.__version__, llvmlite.__version__, config.BOUNDSCHECK
    digest = hashlib.sha256(repr(toolchain).encode())
    for source in sorted([*kernels.glob("*.py"), *kernels.glob("cpu/**/*.py")]):
        digest.update(source.relative_to(kernels).as_posix().encode() + source.read_bytes())
    root = os.environ.get("POOLSERVE_CACHE_DIR") or platformdirs.user_cache_dir("poolserve")
    return Path(root, f"{target.LEVEL.name}-{digest.hexdigest()[:24]}")


def is_writable() -> bool:
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True, mode=0o755)
    return os.access(folder(), os.W_OK)


def holds(name: str) -> bool:
    """Return whether the cache has a file of this name, without checking it for damage."""
    return os.path.exists(folder() / name)


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{folder().name}/{name}".encode() + payload).digest()


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (folder() / name).read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(name, payload := stored[_CHECKSUM_BYTES:]):
            return payload
    return None


@forking.postponed()  # or a child would delete the staging folder when it exits
def write(name: str, payload: bytes) -> None:
    """Store a file in the cache, or do nothing if the folder cannot be written."""
    if is_writable():
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder()) as staging:
            staged = Path(staging, name)
            staged.write_bytes(_checksum(name, payload) + payload)
            staged.replace(folder() / name)
