"""Where commands get their answers: from `poolserve` in this process, or from a service through the client."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import typer

import poolserve
from poolserve.app.cli import reports
from poolserve.app.cli.terminal import Status, Stop, say, say_json
from poolserve.core.call import OperandError
from poolserve.core.devices.errors import DeviceUnavailable, UnknownDevice
from poolserve.core.tensors.elements import CastError, LimitError
from poolserve.kernels.plan import Array, PositionError
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.rules import RuleError

if TYPE_CHECKING:
    from poolserve.porting.models import findings  # slow to import, and only type checkers need the protocol
    from poolserve.schemas.messages.catalog import OperatorInfo, OperatorSummary
    from poolserve.schemas.messages.comparison import Comparison

    class Backend(findings.Backend, Protocol):
        """The calls that the module `poolserve` and a `Client` both have. `validate` and `translate` are inherited."""

        def pool(self, operator: str, /, *tensors: Any, **options: Any) -> Array | tuple[Array, Array]: ...

        def backward(self, operator: str, /, *tensors: Any, **options: Any) -> Array: ...

        def compare(self, operator: str, /, *tensors: Any, **options: Any) -> Comparison: ...

        def operators(self) -> list[OperatorSummary]: ...

        def describe(self, operator: str, /) -> OperatorInfo: ...


@contextlib.contextmanager
def connect(url: str | None, api_key: str | None, as_json: bool, computes: bool = False) -> Iterator["Backend"]:
    """Give the backend for a command, and turn the errors that a user can cause into a message and an exit code."""
    try:
        with _service(url, api_key) if url else _this_process(computes) as backend:
            yield backend
    except RuleError as error:
        if as_json:
            say_json({"error": str(error), "violations": error.violations})
        reports.violations(error.violations, err=True)
        if dtype := advised_cast(error.violations):
            option = "--cast" if computes else "--dtype"
            say(f"try {option} {dtype}", indent=2, err=True)
        raise typer.Exit(Status.INVALID) from None
    except Exception as error:
        stop = _as_stop(error)
        if stop is None:
            raise
        if as_json:
            say_json({"error": str(stop), "violations": []})
        raise stop from None


def _as_stop(error: Exception) -> Stop | None:
    """Return the message and exit code for an error, or None if it is not one to report in a line."""
    match error:
        case Stop():
            return error
        case CastError() | PositionError() | OperandError() | UnknownDevice():
            return Stop(str(error), Status.INVALID)
        case UnknownOperator():
            return Stop(str(error), Status.USAGE)
        case MemoryError():
            return Stop(f"out of memory: {error}")
        case BrokenPipeError():  # the reader, such as `head`, has seen enough; Typer ends quietly
            return None
        case DeviceUnavailable() | LimitError() | OSError():
            return Stop(str(error))
    return None


@contextlib.contextmanager
def _this_process(computes: bool) -> Iterator["Backend"]:
    """Give the library itself. A first job also does the slow part of compiling for every other kind of job."""
    if not computes:
        yield poolserve
        return
    from poolserve.core.devices.cpu import usable_cores
    from poolserve.kernels.cpu.warmup import ForesightedBuilder

    announce_once = functools.cache(_announce_compiling)
    with ForesightedBuilder(usable_cores(), announce_once).as_current():
        yield poolserve


def _announce_compiling() -> None:
    if sys.stderr.isatty():
        say("Compiling for this kind of job. Later runs reuse that; `poolserve compile` does every kind.", err=True)


@contextlib.contextmanager
def _service(url: str, api_key: str | None) -> Iterator["Backend"]:
    from http import HTTPStatus

    from poolserve.client import Client, ServiceError

    try:
        client = Client(url, api_key=api_key)
    except ValueError as error:
        raise Stop(str(error), Status.USAGE) from None
    try:
        with client:
            yield client
    except ServiceError as error:
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise Stop(f"{error}; give it with --api-key or POOLSERVE_API_KEY") from None
        if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise Stop(str(error), Status.INVALID) from None
        raise Stop(str(error)) from None
