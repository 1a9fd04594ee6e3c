"""How commands speak: plain lines, JSON, exit codes and the progress bar."""

import contextlib
import json
import os
import shutil
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum

import typer

_PATIENCE_SECONDS = 0.7  # quicker work shows no bar
_DEEPEST_HANG = 44  # columns
_NARROWEST_TEXT = 20


class Status(IntEnum):
    """A command's exit code."""

    OK = 0
    INVALID = 1
    USAGE = 2
    FAILED = 3
    APPROXIMATE = 4
    INTERRUPTED = 130


class Stop(Exception):
    """Ends the command with a one-line message."""

    def __init__(self, message: str, status: Status = Status.FAILED) -> None:
        super().__init__(message)
        self.status = status


def printable(text: str) -> str:
    """Escape control characters. Text from arguments, models and servers may hold some, and a terminal obeys them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str = "", head: str = "", colour: str | None = None, indent: int = 0, err: bool = False) -> None:
    """Print `head` in bold and then `text`, as one line. On a terminal, a long one is wrapped."""
    head = " " * indent + printable(head)
    text = printable(text)
    stream = sys.stderr if err else sys.stdout
    if stream.isatty():
        text = _wrap(text, start=len(head))
    if head.strip() and not os.environ.get("NO_COLOR"):
        head = typer.style(head, fg=colour, bold=True)
    typer.echo(head + text, err=err)


def _wrap(text: str, start: int) -> str:
    """Wrap text that begins at the column `start`, so that its further lines hang under its first."""
    hang = min(start, _DEEPEST_HANG)
    lines = textwrap.wrap(
        text,
        width=max(shutil.get_terminal_size().columns, hang + _NARROWEST_TEXT),
        initial_indent=" " * start,
        subsequent_indent=" " * hang,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return "\n".join(lines).lstrip(" ")


def say_code(code: str) -> None:
    """Print code without wrapping it, so that it can be pasted."""
    lines = code.rstrip().split("\n")
    typer.echo("\n".join(map(printable, lines)))


def say_json(value: object) -> None:
    """Print plain values and Pydantic models as JSON."""
    typer.echo(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Give a function to call with the fraction done. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()]
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(printable(label), total=None)
    timer = threading.Timer(_PATIENCE_SECONDS, bar.start)
    try:
        timer.start()
        yield lambda done: bar.update(task, total=1, completed=done)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
