from pathlib import Path
from typing import Annotated

from typer import Argument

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


def backward(
    operator: OperatorName,
    file: InputFile,
    grad_output: Annotated[Path, Argument(metavar="GRAD_OUTPUT", help="The gradient of the layer's output.")],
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
    """Write the gradient of a layer's input, given that of its output."""
    from poolserve.app.cli import backends, files, inputs, results
    from poolserve.app.cli.formats import Expected
    from poolserve.core.roles import Role

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        layer = inputs.read_layer(
            operator, params, file, indices=indices, shape=shape, dtype=dtype, cast=cast, strict=strict
        )
        expected = Expected((layer.x.dtype.name,), flat_cells=layer.plan.output_size)
        gradient = files.read_tensors(grad_output, expected, Role.GRAD_OUTPUT)[Role.GRAD_OUTPUT]
        if gradient.shape == (layer.plan.output_size,):  # a raw dump has no shape of its own
            gradient = gradient.reshape(layer.plan.output_shape)
        result_file = results.ResultFile(output, [Role.OUTPUT])
        with progress_bar(f"gradient of {file.name}") as progress:
            result = backend.backward(
                layer.operator, layer.x, gradient, device=device.lower(), progress=progress, **layer.options
            )
            result_file.write(result)
        result_file.report(as_json)
