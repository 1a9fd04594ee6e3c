from typing import Annotated

from typer import Argument

from poolserve.app.cli.options import Json, Key, Url
from poolserve.app.cli.terminal import say_json


def operators(
    operator: Annotated[str | None, Argument(metavar="OPERATOR", help="Show its parameters and rules.")] = None,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """List the operators, or describe one."""
    from poolserve.app.cli import backends, reports

    with backends.connect(url, api_key, as_json) as backend:
        if operator is None and as_json:
            say_json({"operators": backend.operators()})
        elif operator is None:
            reports.operators(backend.operators())
        elif as_json:
            say_json(backend.describe(operator))
        else:
            reports.operator(backend.describe(operator))
