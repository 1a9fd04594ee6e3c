"""Tensors in files. An input is mapped rather than loaded, and an output is replaced only once it is whole."""

import contextlib
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from poolserve.app.cli.terminal import Stop
from poolserve.kernels.plan import Array
from poolserve.schemas.tensors import elements, npy, npz

STANDARD_STREAM = Path("-")


@contextlib.contextmanager
def blamed_on(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, elements.TensorError) as error:
        raise Stop(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from None


def read_tensors(path: Path, role: str = "input") -> dict[str, Array]:
    """The tensor for this role and, beside an input, any indices: max pooling's file can be read to unpool it."""
    with blamed_on(path, "read"):
        content = _content(path)
        if not npz.is_npz(content):
            return {role: npy.read(content)}
        archive = npz.Archive(content)
        return {found: archive.read(name) for found, name in archive.roles(role).items()}


def _content(path: Path) -> elements.Piece:
    if path != STANDARD_STREAM and path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    if content := sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes():
        return content
    raise elements.TensorError("it is empty")


def check_writable(path: Path) -> None:
    """So that a mistyped folder is found before the work rather than after it."""
    with blamed_on(path, "write"):
        if path.is_dir() or path.is_file():
            path.open("ab").close()
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    with blamed_on(path, "write"), _replacing(path) as file:
        if len(arrays) > 1 or path.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            file.writelines(npy.write(arrays["output"]))
        file.flush()


def _is_stream(path: Path) -> bool:
    return path == STANDARD_STREAM or (path.exists() and not path.is_file())


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if _is_stream(path):
        with contextlib.nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".poolserve-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            yield file
            if path.exists():
                shutil.copymode(path, staged)
                os.fsync(file.fileno())  # or a crash could lose the old file and the new one
        staged.replace(path)
