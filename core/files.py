"""Writes a file so that its old content stays until the new content is whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def is_stream(path: Path) -> bool:
    """Return whether the path names something other than a regular file, such as a pipe or /dev/null."""
    return path.exists() and not path.is_file()


def check_writable(path: Path) -> None:
    """Raise the `OSError` that writing would, so that a mistyped folder is found before the work is done."""
    if path.is_dir() or path.is_file():
        path.open("ab").close()
    if not is_stream(path):
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


@contextlib.contextmanager
def replacing(path: Path, through_link: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the path's place if the block ends without an error.

    A stream cannot be replaced, so it is written directly. Without `through_link`, a symbolic link is itself
    replaced, and the file that it names is left alone.
    """
    if is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    if through_link:
        path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".poolserve-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            yield file
            if path.exists():
                shutil.copymode(path, staged)
                file.flush()
                os.fsync(file.fileno())  # or a crash could lose the old file and the new one
        staged.replace(path)
