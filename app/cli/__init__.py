"""The command line."""

import gc
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

from poolserve.app.cli import start_up
from poolserve.app.cli.commands import backward, check, compare, compile, operators, pool, serve, translate, validate
from poolserve.app.cli.options import NamesTargets
from poolserve.app.cli.terminal import Status, Stop, say

app = typer.Typer(
    help="Pooling exactly as PyTorch, MindSpore, Ascend, ONNX, TensorFlow and Keras define it.",
    epilog="Exit codes: 0 done, 1 invalid, impossible or a mismatch, 2 wrong usage, 3 failed, 4 approximate, "
    "130 interrupted.",
    add_completion=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _say_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        say(f"poolserve {version('poolserve')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_say_version, help="Print the version.")] = False,
) -> None:
    pass


app.command(cls=serve.LazyFlags)(serve.serve)
app.command()(pool.pool)
app.command()(backward.backward)
app.command()(validate.validate)
app.command(cls=NamesTargets)(translate.translate)
app.command()(compare.compare)
app.command()(operators.operators)
app.command(cls=NamesTargets)(check.check)
app.command()(compile.compile)


def run(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        return int(typer.main.get_command(app).main(arguments, "poolserve", standalone_mode=False) or 0)
    except Stop as error:
        say(str(error), "error: ", "red", err=True)
        return error.status
    except typer.TyperException as error:
        if arguments:
            say(f"{error.format_message()} (see --help)", "error: ", "red", err=True)
        else:  # the message is the help
            typer.echo(error.format_message(), err=True)
        return Status.USAGE
    except SystemExit as error:  # Typer's answer to a closed pipe is 1, which would read as "invalid"
        return Status.FAILED if error.code else Status.OK
    except Exception:  # Python's own exit code for this is 1 as well
        traceback.print_exc()
        return Status.FAILED


def main() -> None:
    start_up.skip_what_is_needless()
    _stop_as_on_ctrl_c()
    status = run()
    if status == Status.INTERRUPTED:
        os._exit(status)  # without waiting for threads that are in a kernel or a request
    gc.freeze()  # spares the exit a search of every module for garbage
    sys.exit(status)


def _stop_as_on_ctrl_c() -> None:
    """Treat being killed, or losing the terminal, like Ctrl+C, so that a half-written file is removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # which `nohup` sets
        signal.signal(signal.SIGHUP, signal.default_int_handler)
