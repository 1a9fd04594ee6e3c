"""`poolserve serve`, with a flag for each field of `Settings`."""

import inspect
from typing import Any

import typer
from pydantic import ByteSize, ValidationError
from pydantic.fields import FieldInfo

from poolserve.app.cli.terminal import Status, Stop
from poolserve.app.settings import Settings


def command(about: str | None) -> Any:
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
        faults = {str(fault["loc"][0]): fault["msg"].removeprefix("Value error, ") for fault in error.errors()}
        lines = (f"{_flag(name) if name in flags else _variable(name)}: {why}" for name, why in faults.items())
        raise Stop("; ".join(lines), Status.USAGE) from None


def serve(settings: Settings) -> None:
    from poolserve.app import server

    try:
        server.serve(settings)
    except SystemExit as error:
        if isinstance(error.code, str):
            raise Stop(error.code) from None
        raise


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Flags stay text, so that `Settings` reads them exactly as it reads variables."""
    default = field.default.human_readable().replace(".0", "") if isinstance(field.default, ByteSize) else field.default
    facts = f"env: {_variable(name)}" + f"; default: {default}" * (default is not None)
    metavar = "SIZE" if name.endswith("bytes") else name.rpartition("_")[2].upper()
    option = typer.Option(None, _flag(name), metavar=metavar, help=f"{field.description} [{facts}]")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=str | None)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _variable(name: str) -> str:
    return f"{Settings.model_config['env_prefix']}{name.upper()}"
