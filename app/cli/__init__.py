"""The command line. A command imports what it needs when it runs, so that the quick ones start quickly."""

import sys
from typing import Any

import typer
from typer.core import TyperCommand

from poolserve.app.cli.terminal import Stop, printable

app = typer.Typer(add_completion=False, rich_markup_mode=None, no_args_is_help=True)


@app.callback()
def poolserve() -> None:
    """Pooling exactly as PyTorch, MindSpore, Ascend, ONNX and TensorFlow define it."""


class _Serve(TyperCommand):
    """Stands in for the real command, whose flags come from a slow import."""

    def make_context(self, *args: Any, **options: Any) -> Any:
        from poolserve.app.cli.serve import command

        return command(self.help).make_context(*args, **options)


@app.command(cls=_Serve)
def serve() -> None:
    """Run the HTTP service. A flag wins over its variable."""


def main() -> None:
    try:
        app(prog_name="poolserve")
    except Stop as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        sys.exit(error.status)
