from typing import Annotated

from typer import Argument, Option

from poolserve.app.cli.options import DType, Json, Key, Like, Params, Shape, Strict, Url
from poolserve.app.cli.terminal import Status, Stop, say_json


def translate(
    source: Annotated[str, Argument(metavar="SOURCE", help="The operator that the parameters are for.")],
    target: Annotated[
        str, Argument(metavar="TARGET", help="torch, mindspore, tf, keras, onnx, ascend.onnx or an operator.")
    ],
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

    with backends.connect(url, api_key, as_json) as backend:
        if not (spec := arguments.read_spec(source, shape, dtype, like)):
            raise Stop(
                "a translation depends on the input: give --like, or --shape such as 1,3,224,224 or N,3,H,W",
                Status.USAGE,
            )
        found = backend.translate(source, target, **dict(spec), strict=strict, **arguments.read_params(source, params))
        say_json(found) if as_json else reports.translation(found, only_code)
    return reports.VERDICTS[found.verdict].status
