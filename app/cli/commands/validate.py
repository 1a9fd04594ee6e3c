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
        spec = arguments.read_spec(operator, shape, dtype, like)
        options = arguments.read_params(operator, params)
        if spec:
            options |= {"shape": spec.shape, "dtype": spec.dtype}
        verdict = backend.validate(operator, strict=strict, **options)
        if as_json:
            say_json(verdict)
        else:
            reports.verdict(verdict, spec)
    return Status.OK if verdict.valid else Status.INVALID
