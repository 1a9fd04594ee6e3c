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
    from poolserve.app.cli import arguments, backends, files, inputs, reports, results
    from poolserve.app.cli.formats import Expected
    from poolserve.core.layers import resolve

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        operator, given, notes_for = resolve(operator, arguments.read_params(operator, params))
        x, operands = inputs.read(operator, file, indices, shape, dtype)
        reports.notes(notes_for(x.shape), err=True)
        plan = inputs.checked_plan(operator, given, x, cast or None, strict, operands)
        raw = Expected((x.dtype.name,), flat_cells=plan.output_size)
        gradient = files.read_tensors(grad_output, raw, "grad_output")["grad_output"]
        if gradient.shape == (plan.output_size,):  # a raw dump has no shape of its own
            gradient = gradient.reshape(plan.output_shape)
        options = operands | given | {"device": device.lower(), "cast": cast or None, "strict": strict}
        with results.writing(output, ["output"], f"gradient of {file.name}", as_json) as (progress, write):
            write(backend.backward(operator, x, gradient, progress=progress, **options))
