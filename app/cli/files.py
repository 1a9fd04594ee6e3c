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

from poolserve.app.cli import formats
from poolserve.app.cli.terminal import Stop
from poolserve.core.tensors import elements
from poolserve.kernels.plan import Array

STANDARD_STREAM = Path("-")


@contextlib.contextmanager
def blamed_on(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, elements.TensorError) as error:
        raise Stop(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from None


def read_tensors(path: Path, expected: formats.Expected, role: str = "input") -> dict[str, Array]:
    """The tensor for this role and, beside an input, any indices: max pooling's file can be read to unpool it."""
    with blamed_on(path, "read"):
        tensors = formats.read(_content(path), path.suffix.lower(), role, expected)
        x = tensors[role]
        if expected.shape not in (None, x.shape) or expected.dtype not in (None, x.dtype.name):
            found = f"it holds {x.dtype.name} {list(x.shape)}"
            raise elements.TensorError(f"{found}; --shape and --dtype describe a raw dump, and --cast converts")
        return tensors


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
        if not is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    with blamed_on(path, "write"), replacing(path) as file:
        formats.write(file, path.suffix.lower(), arrays)
        file.flush()


def is_stream(path: Path) -> bool:
    return path == STANDARD_STREAM or (path.exists() and not path.is_file())


@contextlib.contextmanager
def replacing(path: Path, through_link: bool = True) -> Iterator[BinaryIO]:
    """Without `through_link`, a symbolic link is itself replaced, and the file that it names is left alone."""
    if is_stream(path):
        with contextlib.nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else path.open("wb") as file:
            yield file
        return
    if through_link:
        path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".poolserve-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            yield file
            if path.exists():
                shutil.copymode(path, staged)
                os.fsync(file.fileno())  # or a crash could lose the old file and the new one
        staged.replace(path)
