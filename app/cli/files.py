"""Tensors in files. An input is mapped rather than loaded, and an output is replaced only once it is whole."""

import contextlib
import mmap
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from poolserve.app.cli import formats
from poolserve.app.cli.terminal import Stop
from poolserve.core import files
from poolserve.core.roles import Role
from poolserve.core.tensors import elements
from poolserve.kernels.plan import Array

STANDARD_STREAM = Path("-")


@contextlib.contextmanager
def blamed_on(path: Path, verb: str) -> Iterator[None]:
    """Turn a file's errors into a message, such as "cannot read x.npy: it is empty"."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Stop(f"cannot {verb} {path}: {error.strerror or error}") from None
    except elements.TensorError as error:
        raise Stop(f"cannot {verb} {path}: {error}") from None


def read_tensors(path: Path, expected: formats.Expected, role: str = Role.INPUT) -> dict[str, Array]:
    """Read the tensor for a role, and any indices that the file holds beside it, as max pooling's result does."""
    with blamed_on(path, "read"):
        tensors = formats.read(_content(path), path.suffix.lower(), role, expected)
        x = tensors[role]
        if expected.shape not in (None, x.shape) or expected.dtype not in (None, x.dtype.name):
            holds = f"it holds {x.dtype.name} {list(x.shape)}"
            raise elements.TensorError(f"{holds}; --shape and --dtype describe a raw dump, and --cast converts")
        return tensors


def _content(path: Path) -> elements.Piece:
    if path == STANDARD_STREAM:
        content = sys.stdin.buffer.read()
    elif path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    else:  # a pipe or an empty file cannot be mapped
        content = path.read_bytes()
    if not content:
        raise elements.TensorError("it is empty")
    return content


def check_writable(path: Path) -> None:
    """Stop if the path cannot be written, so that a mistyped folder is found before the work."""
    if path != STANDARD_STREAM:
        with blamed_on(path, "write"):
            files.check_writable(path)


def write_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    opening = contextlib.nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else files.replacing(path)
    with blamed_on(path, "write"), opening as file:
        formats.write(file, path.suffix.lower(), arrays)
        file.flush()
