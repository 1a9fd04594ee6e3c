import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from poolserve.app.cli.options import (
    Cast,
    DType,
    Indices,
    InputFile,
    Json,
    Key,
    OperatorName,
    Params,
    RawShape,
    Strict,
    Url,
)
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.schemas.call import Tensors


def pool(
    operator: OperatorName,
    file: InputFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="npy, npz, .pb, .json, raw .bin, or -.")],
    params: Params = None,
    indices: Indices = None,
    shape: RawShape = None,
    dtype: DType = None,
    cast: Cast = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda:0 or auto.")] = "auto",
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """Pool a tensor from a file into a file."""
    from poolserve.app.cli import arguments, backends, files, inputs
    from poolserve.schemas.layers import resolve

    with backends.connect(url, api_key, as_json, dtype_option="--cast") as backend:
        operator, given = resolve(operator, arguments.read_params(operator, params))
        x, operands = inputs.read(operator, file, indices, shape, dtype)
        names = list(inputs.checked_plan(operator, given, x, cast or None, strict, operands).outputs)
        _check_output(output, names)
        files.check_writable(output)
        with progress_bar(f"pooling {file.name}") as progress:
            options = {"device": device.lower(), "cast": cast or None, "strict": strict, "progress": progress}
            result = backend.pool(operator, x, **operands, **options, **given)
            outputs = dict(zip(names, result if len(names) > 1 else [result], strict=True))
            files.write_tensors(output, outputs)
        if output != files.STANDARD_STREAM:
            _report(output, outputs, as_json)


def _check_output(output: Path, names: list[str]) -> None:
    from poolserve.app.cli.formats import ONE_TENSOR

    if len(names) > 1 and (suffix := output.suffix.lower()) in ONE_TENSOR:
        raise Stop(f"a {suffix} file cannot hold {names[1]} too: use -o {output.with_suffix('.npz')}", Status.USAGE)
    if str(output) == "-" and sys.stdout.isatty():
        raise Stop("a tensor is not written to a terminal: redirect it, or name a file", Status.USAGE)


def _report(path: Path, outputs: "Tensors", as_json: bool) -> None:
    from poolserve.app.cli.reports import spec_text
    from poolserve.schemas.sizes import TensorSpec

    specs = {name: TensorSpec(shape=list(array.shape), dtype=array.dtype.name) for name, array in outputs.items()}
    if as_json:
        say_json({"path": str(path), "output": None, "indices": None} | specs)
    else:
        say(", ".join(f"{name} {spec_text(spec)}" for name, spec in specs.items()), f"{path}: ")
