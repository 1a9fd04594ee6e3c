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
from typing import Any

import typer

_PATIENCE_SECONDS = 0.7  # quicker work shows no bar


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
    """Text from arguments, models and servers may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str = "", head: str = "", colour: str | None = None, indent: int = 0, err: bool = False) -> None:
    """One line that starts with `head` in bold. On a terminal it is wrapped, hanging under `text`."""
    head, text = " " * indent + printable(head), printable(text)
    if (sys.stderr if err else sys.stdout).isatty():
        hang = min(len(head), 44)
        lines = textwrap.wrap(
            text,
            max(shutil.get_terminal_size().columns, hang + 20),
            initial_indent=" " * len(head),
            subsequent_indent=" " * hang,
            break_on_hyphens=False,
            break_long_words=False,
        )
        text = "\n".join(lines).lstrip(" ")
    if head.strip() and not os.environ.get("NO_COLOR"):
        head = typer.style(head, fg=colour, bold=True)
    typer.echo(head + text, err=err)


def say_code(code: str) -> None:
    """Never wrapped, so that it can be pasted."""
    typer.echo("\n".join(map(printable, code.rstrip().split("\n"))))


def say_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction done. The bar is on stderr, and only if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, timer = bar.add_task(printable(label), total=None), threading.Timer(_PATIENCE_SECONDS, bar.start)
    try:
        timer.start()
        yield lambda done: bar.update(task, total=1, completed=done)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
