from typing import Annotated

from typer import Argument

from poolserve.app.cli.options import DType, Json, Key, Like, Params, Shape, Strict, Url
from poolserve.app.cli.terminal import Status, Stop, say_json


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

    with backends.connect(url, api_key, as_json) as backend:
        if not (spec := arguments.read_spec(source, shape, dtype, like)):
            raise Stop("a translation depends on the input's size: give --shape or --like", Status.USAGE)
        found = backend.translate(source, target, **dict(spec), strict=strict, **arguments.read_params(source, params))
        say_json(found) if as_json else reports.translation(found)
    return reports.VERDICTS[found.verdict].status
