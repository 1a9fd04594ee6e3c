from typing import Annotated

from typer import Argument, Option

from poolserve.app.cli.options import DType, Json, Key, Like, Params, Shape, Strict, Url
from poolserve.app.cli.terminal import Status, Stop, say_json


def translate(
    source: Annotated[str, Argument(metavar="SOURCE", help="The operator that the parameters are for.")],
    target: Annotated[str, Argument(metavar="TARGET", help="{frameworks} or an operator.")],
    params: Params = None,
    shape: Shape = None,
    dtype: DType = None,
    like: Like = None,
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
    only_code: Annotated[bool, Option("--code", help="Print only the code; the rest goes to stderr.")] = False,
) -> Status:
    """Give the same layer in another framework, as code."""
    from poolserve.app.cli import arguments, backends, reports
    from poolserve.schemas.messages.findings import LayerVerdict

    with backends.connect(url, api_key, as_json) as backend:
        spec = arguments.read_spec(source, shape, dtype, like)
        if spec is None:
            raise Stop(
                "a translation depends on the input: give --like, or --shape such as 1,3,224,224 or N,3,H,W",
                Status.USAGE,
            )
        values = arguments.read_params(source, params)
        port = backend.translate(source, target, spec.shape, spec.dtype, strict=strict, **values)
        if as_json:
            say_json(port)
        else:
            reports.translation(port, only_code)
    return reports.VERDICTS[LayerVerdict(port.verdict)].status
