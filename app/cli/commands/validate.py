from poolserve.app.cli.options import DType, Json, Key, Like, OperatorName, Params, Shape, Strict, Url
from poolserve.app.cli.terminal import Status, say_json


def validate(
    operator: OperatorName,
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

    with backends.connect(url, api_key, as_json) as backend:
        spec, given = arguments.read_spec(operator, shape, dtype, like), arguments.read_params(operator, params)
        verdict = backend.validate(operator, **dict(spec or {}), strict=strict, **given)
        say_json(verdict) if as_json else reports.verdict(verdict, spec)
    return Status.OK if verdict.valid else Status.INVALID
