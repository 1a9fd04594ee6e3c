"""`poolserve compare`. What is slow to import is imported late, so that `--help` stays quick."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    from poolserve.core.call import Tensors
    from poolserve.kernels.plan import Plan
    from poolserve.schemas.messages.comparison import Comparison, Errors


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
    from poolserve.app.cli import backends, inputs
    from poolserve.core.roles import Role

    with backends.connect(url, api_key, as_json, computes=True) as backend:
        layer = inputs.read_layer(
            operator, params, file, indices=indices, shape=shape, dtype=dtype, cast=cast, strict=strict
        )
        tensors = _read_observed(layer.plan, observed, observed_indices, observed_shape, observed_dtype)
        readings = [tensors] if observed_dtype else _possible_readings(tensors, layer.plan.dtype.name)
        compare_with = partial(backend.compare, layer.operator, layer.x, rtol=rtol, atol=atol, **layer.options)
        reading, comparison = _first_explained(readings, compare_with)
        if len(readings) > 1:
            say(f"{observed} is read as {reading[Role.OBSERVED].dtype.name}; --observed-dtype sets that", err=True)

        if as_json:
            say_json(comparison)
        else:
            _report(comparison)
    return Status.OK if comparison.match else Status.INVALID


def _read_observed(plan: "Plan", values: Path, indices: Path | None, shape: str | None, dtype: str | None) -> "Tensors":
    """Read the observed tensors. A raw dump with no shape is read flat, if possible to the layer's size."""
    from poolserve.app.cli import files, inputs
    from poolserve.core.roles import Role

    usual_dtypes = (plan.dtype.name, "float16", "float32", "float64")
    of_values = inputs.expected(usual_dtypes, shape, dtype)._replace(flat_cells=plan.output_size)
    tensors = files.read_tensors(values, of_values, Role.OBSERVED)
    if indices:
        of_indices = of_values._replace(usual=("int64", "int32"), dtype=None, flat_cells=tensors[Role.OBSERVED].size)
        tensors |= files.read_tensors(indices, of_indices, Role.OBSERVED_INDICES)
    return tensors


def _possible_readings(tensors: "Tensors", layer_dtype: str) -> list["Tensors"]:
    """Return a raw dump in each dtype that fits its length, the likeliest first. Any other file has one reading.

    A dump of 96 bytes may hold 24 cells of float32, or 48 of float16 from a layer with a larger output.
    """
    from poolserve.app.cli.formats import FlatDump
    from poolserve.core.roles import Role
    from poolserve.kernels.dtypes import DTYPES

    if not isinstance(tensors, FlatDump) or Role.OBSERVED_INDICES in tensors:
        return [tensors]
    dump = tensors[Role.OBSERVED]
    readings: list[Tensors] = []
    for name in dict.fromkeys((dump.dtype.name, layer_dtype, "float16", "float32")):
        if dump.nbytes % DTYPES[name].itemsize == 0:
            readings.append({Role.OBSERVED: dump.view(DTYPES[name])})
    return readings


def _first_explained(
    readings: list["Tensors"], compare_with: Callable[..., "Comparison"]
) -> tuple["Tensors", "Comparison"]:
    """Return the first reading that matches or has a cause, as only the right dtype can. Failing that, the first."""
    unexplained = []
    for reading in readings:
        comparison = compare_with(**reading)
        if comparison.match or comparison.causes:
            return reading, comparison
        unexplained.append((reading, comparison))
    return unexplained[0]


def _report(comparison: "Comparison") -> None:
    if comparison.match:
        say(head="match", colour="green")
    else:
        say(comparison.where or "", head="mismatch: ", colour="red")
    if comparison.errors:
        _report_errors(comparison.errors)
    head = "cause: "
    for cause in comparison.causes:
        say(f"{cause.message} [{', '.join(cause.kinds)}]", head=head, colour="yellow", indent=2)
        say(cause.fix, head="fix: ", indent=4)
        head = "or: "
    if comparison.timed_out:
        say("The service's time limit ended the search. Without --url there is no limit.", indent=2)
    elif not comparison.match and not comparison.causes:
        say("No convention, nor any two together, gives this output.", indent=2)


def _report_errors(errors: "Errors") -> None:
    summary = f"{errors.cells} cells differ"
    summary += f"; largest error {errors.max_absolute:.3g}, or {errors.max_relative:.3g} of the value"
    if errors.cosine is not None:
        summary += f", cosine {errors.cosine:.6g}"
    say(summary, indent=2)
    if errors.nan_cells:
        say(f"{errors.nan_cells} of them by a NaN", indent=4)
    if errors.infinite_cells:
        say(f"{errors.infinite_cells} of them by an infinity", indent=4)
    if errors.index_cells:
        say(f"{errors.index_cells} of them in the index alone", indent=4)
