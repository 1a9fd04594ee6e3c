"""How commands speak: plain lines, exit codes and the progress bar."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import typer

_PATIENCE_SECONDS = 0.5  # quicker work shows no bar


class Status(IntEnum):
    OK = 0
    INVALID = 1
    USAGE = 2
    FAILED = 3
    APPROXIMATE = 4


class Stop(Exception):
    """Ends the command with a one-line message."""

    def __init__(self, message: str, status: Status = Status.FAILED) -> None:
        super().__init__(message)
        self.status = status


def printable(text: str) -> str:
    """Names from arguments, models and servers may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def styled(text: str, **style: Any) -> str:
    return typer.style(printable(text), **style) if style else printable(text)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction done. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, due = bar.add_task(printable(label), total=None, visible=False), time.monotonic() + _PATIENCE_SECONDS
    with bar:
        yield lambda done: bar.update(task, total=1, completed=done, visible=time.monotonic() > due)
