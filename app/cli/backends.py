"""Where commands get their answers: `poolserve` in this process, or a client, which has the same calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

import typer

import poolserve
from poolserve.app.cli import compiling, reports
from poolserve.app.cli.terminal import Status, Stop, say_json
from poolserve.schemas.operator.common_rules import advised_cast


@contextlib.contextmanager
def connect(url: str | None, api_key: str | None, as_json: bool, computes: bool = False) -> Iterator[Any]:
    """Also turns the errors that users can cause into a message and an exit code."""
    try:
        with (
            _client(url, api_key) if url else contextlib.nullcontext(poolserve) as backend,
            compiling.explained(computes and not url),
        ):
            yield backend
    except Exception as error:
        if (stop := reports.as_stop(error)) is None:
            raise
        violations = getattr(error, "violations", [])
        if as_json:
            say_json({"error": str(stop), "violations": violations})
        if not violations:
            raise stop from None
        reports.violations(violations, err=True)
        if dtype := advised_cast(violations):
            reports.hint(f"try {'--cast' if computes else '--dtype'} {dtype}")
        raise typer.Exit(stop.status) from None


@contextlib.contextmanager
def _client(url: str, api_key: str | None) -> Iterator[Any]:
    from poolserve.client import Client, ServiceError

    try:
        client = Client(url, api_key=api_key)
    except ValueError as error:
        raise Stop(str(error), Status.USAGE) from None
    try:
        with client:
            yield client
    except ServiceError as error:
        hint = "; give it with --api-key or POOLSERVE_API_KEY" * (error.status == 401)
        raise Stop(f"{error}{hint}", Status.INVALID if error.status == 422 else Status.FAILED) from None
