from poolserve.app.cli.options import (
    Cast,
    DeviceName,
    DType,
    Indices,
    InputFile,
    Json,
    Key,
    OperatorName,
    OutputFile,
    Params,
    RawShape,
    Strict,
    Url,
)


def pool(
    operator: OperatorName,
    file: InputFile,
    output: OutputFile,
    params: Params = None,
    indices: Indices = None,
    shape: RawShape = None,
    dtype: DType = None,
    cast: Cast = None,
    device: DeviceName = "auto",
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """Pool a tensor from a file into a file."""
    from poolserve.app.cli import arguments, backends, inputs, reports, results
    from poolserve.core.layers import resolve

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        operator, given, notes_for = resolve(operator, arguments.read_params(operator, params))
        x, operands = inputs.read(operator, file, indices, shape, dtype)
        reports.notes(notes_for(x.shape), err=True)
        names = list(inputs.checked_plan(operator, given, x, cast or None, strict, operands).outputs)
        options = operands | given | {"device": device.lower(), "cast": cast or None, "strict": strict}
        with results.writing(output, names, f"pooling {file.name}", as_json) as (progress, write):
            write(backend.pool(operator, x, progress=progress, **options))
