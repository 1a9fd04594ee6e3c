import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from poolserve.app.cli.options import Json, Key, OperatorName, Params, Strict, Url
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.schemas.call import Tensors


def pool(
    operator: OperatorName,
    file: Annotated[Path, Argument(metavar="FILE", help="An npy or npz file, or - for standard input.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="An npy file, npz with indices, or -.")],
    params: Params = None,
    indices: Annotated[Path | None, Option(metavar="FILE", help="Unpooling's indices, unless FILE has them.")] = None,
    cast: Annotated[str | None, Option(metavar="DTYPE", help="Convert the input first.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda:0 or auto.")] = "auto",
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> None:
    """Pool a tensor from a file into a file."""
    from poolserve.app.cli import arguments, backends, files
    from poolserve.schemas.validation import find_operator

    with backends.connect(url, api_key, as_json) as backend:
        given, tensors = arguments.read_params(operator, params), files.read_tensors(file)
        x, operands = tensors["input"], {name: tensors.get(name) for name in find_operator(operator).operands}
        operands |= files.read_tensors(indices, "indices") if indices else {}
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


def _check_call(operator: str, params: Any, x: Any, cast: str | None, strict: bool, operands: Any) -> list[str]:
    """Returns the names of the outputs. Its errors name this command's own options."""
    from poolserve.schemas.call import Call, OperandError
    from poolserve.schemas.operator.common_rules import advised_cast
    from poolserve.schemas.operator.rules import RuleError

    try:
        return list(Call.from_python(operator, params, x, cast, strict, **operands).plan.outputs)
    except OperandError as error:
        raise Stop(f"{error} (--indices, or a second array of that name in an npz file)", Status.INVALID) from None
    except RuleError as error:
        if dtype := advised_cast(error):
            error.add_note(f"try --cast {dtype}")
        raise


def _check_output(output: Path, names: list[str]) -> None:
    if len(names) > 1 and output.suffix.lower() == ".npy":
        raise Stop(f"an npy file cannot hold {names[1]} too: use -o {output.with_suffix('.npz')}", Status.USAGE)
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
