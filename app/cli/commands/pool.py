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
from poolserve.app.cli.terminal import progress_bar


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
    from poolserve.app.cli import backends, inputs, results

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        layer = inputs.read_layer(
            operator, params, file, indices=indices, shape=shape, dtype=dtype, cast=cast, strict=strict
        )
        result_file = results.ResultFile(output, list(layer.plan.outputs))
        with progress_bar(f"pooling {file.name}") as progress:
            result = backend.pool(layer.operator, layer.x, device=device.lower(), progress=progress, **layer.options)
            result_file.write(result)
        result_file.report(as_json)
