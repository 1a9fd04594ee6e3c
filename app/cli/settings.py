"""`poolserve serve`, with a flag for each field of `Settings`."""

import inspect
from typing import Any, get_args

import typer
from pydantic import ByteSize, ValidationError
from pydantic.fields import FieldInfo

from poolserve.app.cli.terminal import Status, Stop
from poolserve.app.settings import MIB, Settings


def command(about: str | None) -> Any:
    """Build the command. Typer reads its flags from a function's signature, so that is made from `Settings`."""

    def run(**flags: str | None) -> None:
        serve(read_settings({name: value for name, value in flags.items() if value is not None}))

    options = [_option(name, field) for name, field in Settings.model_fields.items()]
    vars(run)["__signature__"] = inspect.Signature(options)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command("serve", help=about)(run)
    return typer.main.get_command(app)


def read_settings(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        reasons = {}
        for fault in error.errors():
            name = str(fault["loc"][0])
            source = _flag(name) if name in flags else _variable(name)
            # Our own validator's error is shown without the words that Pydantic puts before it.
            reasons[source] = fault["ctx"]["error"] if fault["type"] == "value_error" else fault["msg"]
        raise Stop("; ".join(f"{source}: {reason}" for source, reason in reasons.items()), Status.USAGE) from None


def serve(settings: Settings) -> None:
    from poolserve.app import server

    try:
        server.serve(settings)
    except server.ListenError as error:
        raise Stop(str(error)) from None


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Make a setting's flag. Its value stays text, so that `Settings` reads it exactly as it reads a variable."""
    facts = f"env: {_variable(name)}"
    if isinstance(field.default, ByteSize):
        facts += f"; default: {field.default / MIB:g}MiB"
    elif field.default is not None:
        facts += f"; default: {field.default}"
    is_size = ByteSize in (field.annotation, *get_args(field.annotation))
    metavar = "SIZE" if is_size else name.rpartition("_")[2].upper()
    option = typer.Option(None, _flag(name), metavar=metavar, help=f"{field.description} [{facts}]")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=str | None)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _variable(name: str) -> str:
    return f"{Settings.model_config['env_prefix']}{name.upper()}"
