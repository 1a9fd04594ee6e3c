from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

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
from poolserve.app.cli.terminal import Status, say, say_json

if TYPE_CHECKING:
    from poolserve.kernels.plan import Plan
    from poolserve.schemas.messages.comparison import Comparison


def compare(
    operator: OperatorName,
    file: InputFile,
    observed: Annotated[Path, Argument(metavar="OBSERVED", help="What the other implementation gave.")],
    params: Params = None,
    observed_indices: Annotated[Path | None, Option(metavar="FILE", help="Unless OBSERVED has them.")] = None,
    observed_shape: Annotated[str | None, Option(metavar="SHAPE", help="Of a raw dump; else it is sought.")] = None,
    observed_dtype: Annotated[str | None, Option(metavar="DTYPE", help="Of a raw dump; else the input's.")] = None,
    rtol: Annotated[float | None, Option(metavar="SHARE", help="The relative tolerance.")] = None,
    atol: Annotated[float | None, Option(metavar="AMOUNT", help="The absolute tolerance.")] = None,
    indices: Indices = None,
    shape: RawShape = None,
    dtype: DType = None,
    cast: Cast = None,
    strict: Strict = True,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Say why another implementation's output differs. It exits with 0 only for a match."""
    from poolserve.app.cli import arguments, backends, inputs, reports
    from poolserve.core.layers import resolve

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        operator, given, notes_for = resolve(operator, arguments.read_params(operator, params))
        x, operands = inputs.read(operator, file, indices, shape, dtype)
        reports.notes(notes_for(x.shape), err=True)
        plan = inputs.checked_plan(operator, given, x, cast or None, strict, operands)
        tensors = _read_observed(plan, observed, observed_indices, observed_shape, observed_dtype)
        options = {"rtol": rtol, "atol": atol, "cast": cast or None, "strict": strict}
        readings = [tensors] if observed_dtype else _readings(tensors, plan.dtype.name)
        answers = ((each, backend.compare(operator, x, **each, **operands, **options, **given)) for each in readings)
        read, found = first = next(answers)
        if not (found.match or found.causes):
            read, found = next((each for each in answers if each[1].match or each[1].causes), first)
        if len(readings) > 1:
            say(f"{observed} is read as {read['observed'].dtype.name}; --observed-dtype sets that", err=True)
        say_json(found) if as_json else _report(found)
    return Status.OK if found.match else Status.INVALID


def _read_observed(
    plan: "Plan", values: Path, indices: Path | None, shape: str | None, dtype: str | None
) -> dict[str, Any]:
    """A raw dump with no shape is read flat: in a dtype that gives the layer's number of cells, if one does."""
    from poolserve.app.cli import files, inputs

    usual = (plan.dtype.name, "float16", "float32", "float64")
    expected = inputs.expected(usual, shape, dtype)._replace(flat_cells=plan.output_size)
    tensors = files.read_tensors(values, expected, "observed")
    if indices:
        as_values = expected._replace(usual=("int64", "int32"), dtype=None, flat_cells=tensors["observed"].size)
        tensors |= files.read_tensors(indices, as_values, "observed_indices")
    return tensors


def _readings(tensors: dict[str, Any], dtype: str) -> list[dict[str, Any]]:
    """A dump's length may fit several dtypes. Only the right one can reproduce a pooling."""
    from poolserve.app.cli.formats import FlatDump

    if not isinstance(tensors, FlatDump) or len(tensors) > 1:
        return [tensors]
    flat = tensors["observed"]
    names = dict.fromkeys((flat.dtype.name, dtype, "float16", "float32"))
    return [{"observed": flat.view(name)} for name in names if flat.nbytes % flat[:0].view(name).itemsize == 0]


def _report(found: "Comparison") -> None:
    say(found.where or "", "match" if found.match else "mismatch: ", "green" if found.match else "red")
    if errors := found.errors:
        cosine = "" if errors.cosine is None else f", cosine {errors.cosine:.6g}"
        largest = f"largest error {errors.max_absolute:.3g}, or {errors.max_relative:.3g} of the value"
        say(f"{errors.cells} cells differ; {largest}{cosine}", indent=2)
        ways = {
            "by a NaN": errors.nan_cells,
            "by an infinity": errors.infinite_cells,
            "in the index alone": errors.index_cells,
        }
        for way, count in ways.items():
            if count:
                say(f"{count} of them {way}", indent=4)
    for number, cause in enumerate(found.causes):
        say(f"{cause.message} [{', '.join(cause.kinds)}]", "or: " if number else "cause: ", "yellow", indent=2)
        say(cause.fix, "fix: ", indent=4)
    if not found.match and not found.causes:
        say("No convention, nor any two together, gives this output.", indent=2)
