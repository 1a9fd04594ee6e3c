import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from poolserve.app.cli.options import DType, Json, Key, OperatorName, Params, Strict, Url
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.schemas.call import Tensors


def pool(
    operator: OperatorName,
    file: Annotated[Path, Argument(metavar="FILE", help="npy, npz, .pb, .json or raw; - is standard input.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="npy, npz, .pb, .json, raw .bin, or -.")],
    params: Params = None,
    indices: Annotated[Path | None, Option(metavar="FILE", help="Unpooling's indices, unless FILE has them.")] = None,
    shape: Annotated[str | None, Option("--shape", metavar="SHAPE", help="The shape of a raw dump.")] = None,
    dtype: DType = None,
    cast: Annotated[str | None, Option(metavar="DTYPE", help="Convert the input first.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda:0 or auto.")] = "auto",
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """Pool a tensor from a file into a file."""
    from poolserve.app.cli import arguments, backends, files
    from poolserve.schemas.layers import resolve

    with backends.connect(url, api_key, as_json, dtype_option="--cast") as backend:
        operator, given = resolve(operator, arguments.read_params(operator, params))
        x, operands = _read_inputs(operator, file, indices, shape, dtype)
        names = _check_call(operator, given, x, cast or None, strict, operands)
        _check_output(output, names)
        files.check_writable(output)
        with progress_bar(f"pooling {file.name}") as progress:
            options = {"device": device.lower(), "cast": cast or None, "strict": strict, "progress": progress}
            result = backend.pool(operator, x, **operands, **options, **given)
            outputs = dict(zip(names, result if len(names) > 1 else [result], strict=True))
            files.write_tensors(output, outputs)
        if output != files.STANDARD_STREAM:
            _report(output, outputs, as_json)


def _read_inputs(
    operator: str, file: Path, indices: Path | None, shape: str | None, dtype: str | None
) -> tuple[Any, dict[str, Any]]:
    from poolserve.app.cli import arguments, files
    from poolserve.app.cli.formats import Expected
    from poolserve.schemas.layers.names import find_operator, usual_dtype
    from poolserve.schemas.tensors.spelled import dtype_name
    from poolserve.schemas.text import fixed_shape

    sizes = None if shape is None else tuple(arguments.read_shape(shape, fixed_shape))
    tensors = files.read_tensors(file, Expected((usual_dtype(operator),), sizes, dtype_name(dtype) if dtype else None))
    operands = {name: tensors.get(name) for name in find_operator(operator).operands}
    if indices:
        operands |= files.read_tensors(indices, Expected(("int64", "int32"), sizes), "indices")
    return tensors["input"], operands


def _check_call(operator: str, params: Any, x: Any, cast: str | None, strict: bool, operands: Any) -> list[str]:
    """Returns the names of the outputs, and says so if the input looks as if it had the other layout."""
    from poolserve.app.cli import reports
    from poolserve.schemas.call import Call, OperandError
    from poolserve.schemas.layers.names import find_operator
    from poolserve.schemas.operator.common_rules import layout_looks_swapped
    from poolserve.schemas.operator.review import Review

    notes = Review(find_operator(operator), params, x.shape, x.dtype, advice=True).notes
    reports.notes([note for note in notes if layout_looks_swapped.name in note.rule], err=True)
    try:
        return list(Call.from_python(operator, params, x, cast, strict, **operands).plan.outputs)
    except OperandError as error:
        raise Stop(f"{error} (--indices, or a second array of that name in an npz file)", Status.INVALID) from None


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
