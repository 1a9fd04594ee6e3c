"""The command line. Commands import what they need when they run, so that the quick ones start quickly."""

import contextlib
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from poolserve.app.cli.terminal import Status, Stop, say, say_json

app = typer.Typer(
    help="Pooling exactly as PyTorch, MindSpore, Ascend, ONNX and TensorFlow define it.",
    epilog="Exit codes: 0 done, 1 invalid or impossible, 2 wrong usage, 3 failed, 4 approximate, 130 interrupted.",
    add_completion=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

Operator = Annotated[str, Argument(metavar="OPERATOR", help="Such as torch.nn.MaxPool2d; see `poolserve operators`.")]
Params = Annotated[list[str] | None, Argument(metavar="NAME=VALUE", help="Such as kernel_size=3,3 stride=2.")]
Shape = Annotated[str | None, Option("--shape", metavar="SHAPE", help="The input's shape, such as 1,3,224,224.")]
DType = Annotated[str | None, Option("--dtype", metavar="DTYPE", help="By default float32, or float16 for Ascend.")]
Like = Annotated[Path | None, Option("--like", metavar="FILE", help="Take the shape and dtype from an npy file.")]
Url = Annotated[str | None, Option("--url", metavar="URL", envvar="POOLSERVE_URL", help="Use this service.")]
Key = Annotated[str | None, Option("--api-key", metavar="KEY", envvar="POOLSERVE_API_KEY", help="The service's key.")]
Strict = Annotated[bool, Option(help="Hold Ascend's limits also where its document states them conditionally.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]


class _Serve(TyperCommand):
    """Stands in for the real command, whose flags come from a slow import."""

    def make_context(self, *args: Any, **options: Any) -> Any:
        from poolserve.app.cli.serving import command

        return command(self.help).make_context(*args, **options)


@app.command(cls=_Serve)
def serve() -> None:
    """Run the HTTP service. A flag wins over its variable."""


@app.command()
def pool(
    operator: Operator,
    file: Annotated[Path, Argument(metavar="FILE", help="An npy or npz file, or - for standard input.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="An npy file, npz with indices, or -.")],
    params: Params = None,
    indices: Annotated[Path | None, Option(metavar="FILE", help="Unpooling's indices, unless FILE has them.")] = None,
    cast: Annotated[str | None, Option(metavar="DTYPE", help="Convert the input first.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda:0 or auto.")] = "auto",
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """Pool a tensor from a file into a file."""
    from poolserve.app.cli import backends, pooling

    with _explained(as_json), backends.connect(url, api_key) as backend:
        pooling.run(backend, operator, params or [], file, indices, output, cast, device.lower(), strict, as_json)


@app.command()
def validate(
    operator: Operator,
    params: Params = None,
    shape: Shape = None,
    dtype: DType = None,
    like: Like = None,
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Say whether parameters are legal, and what they give."""
    from poolserve.app.cli import arguments, backends, reports

    with _explained(as_json), backends.connect(url, api_key) as backend:
        spec = arguments.read_spec(operator, shape, dtype, like)
        verdict = backend.validate(operator, arguments.read_params(operator, params or []), spec, strict)
        say_json(verdict) if as_json else reports.verdict(verdict, spec)
    return Status.OK if verdict.valid else Status.INVALID


@app.command()
def translate(
    source: Annotated[str, Argument(metavar="SOURCE", help="The operator that the parameters are for.")],
    target: Annotated[str, Argument(metavar="TARGET", help="The operator to do the same with.")],
    params: Params = None,
    shape: Shape = None,
    dtype: DType = None,
    like: Like = None,
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Give the same layer as another operator."""
    from poolserve.app.cli import arguments, backends, reports

    with _explained(as_json), backends.connect(url, api_key) as backend:
        if not (spec := arguments.read_spec(source, shape, dtype, like)):
            raise Stop("a translation depends on the input's size: give --shape or --like", Status.USAGE)
        found = backend.translate(source, target, arguments.read_params(source, params or []), spec, strict)
        say_json(found) if as_json else reports.translation(found)
    return reports.VERDICTS[found.verdict].status


@app.command()
def operators(
    operator: Annotated[str | None, Argument(metavar="OPERATOR", help="Show its parameters and rules.")] = None,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """List the operators, or describe one."""
    from poolserve.app.cli import backends, reports

    with _explained(as_json), backends.connect(url, api_key) as backend:
        if operator is None:
            say_json({"operators": backend.operators()}) if as_json else reports.operators(backend.operators())
        else:
            say_json(backend.describe(operator)) if as_json else reports.operator(backend.describe(operator))


@app.command()
def check(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx file. Its weights are not needed.")],
    target: Annotated[
        str | None, Option(metavar="OPERATOR", help="Translate to it, or to any of a framework's.")
    ] = None,
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]SHAPE", help="An input's shape; repeatable.")] = None,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Validate and translate each pooling layer of an ONNX model."""
    from poolserve.app.cli import backends, checking

    with _explained(as_json), backends.connect(url, api_key) as backend:
        return checking.run(backend, model, target, shape or [], as_json)


@contextlib.contextmanager
def _explained(as_json: bool) -> Iterator[None]:
    """Turns what users can cause into a message and an exit code."""
    from poolserve.app.cli import reports

    try:
        yield
    except Exception as error:
        if (stop := reports.as_stop(error)) is None:
            raise
        violations = getattr(error, "violations", [])
        if as_json:
            say_json({"error": str(stop), "violations": violations})
        if not violations:
            raise stop from None
        reports.violations(violations, err=True)
        raise typer.Exit(stop.status) from None


def run(arguments: list[str] | None = None) -> int:
    """The exit code of one command."""
    try:
        return int(typer.main.get_command(app).main(arguments, "poolserve", standalone_mode=False) or 0)
    except Stop as error:
        say(str(error), "error: ", "red", err=True)
        return error.status
    except typer.TyperException as error:
        if sys.argv[1:] if arguments is None else arguments:
            say(f"{error.format_message()} (see --help)", "error: ", "red", err=True)
        else:
            typer.echo(error.format_message(), err=True)
        return Status.USAGE
    except SystemExit as error:  # Typer's answer to a closed pipe is 1, which would read as "invalid"
        return Status.FAILED if error.code else Status.OK
    except Exception:  # Python's own exit code for this is 1 as well
        traceback.print_exc()
        return Status.FAILED


def main() -> None:
    _skip_needless_start_up()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it also removes a half-written file
    if (status := run()) == 130:
        os._exit(status)  # without waiting for threads that are in a kernel or a request
    gc.freeze()  # spares the exit a search of every module for garbage
    sys.exit(status)


def _skip_needless_start_up() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Pydantic would read every package's metadata
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # httpx would load its own command line
    if sys.argv[1:2] not in (["serve"], ["pool"], ["check"]):
        gc.disable()  # the others are little more than their imports, which make no garbage
