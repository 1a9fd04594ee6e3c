"""`poolserve check`: reports on an ONNX model's pooling layers, and can write the model mended for a target."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from poolserve.app.cli.options import Json, Key, Url
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.porting.models.onnx.model import Model
    from poolserve.schemas.messages.findings import Report
    from poolserve.schemas.targets import Target


@dataclass
class _Outcome:
    """What came of `-o`. The fields follow the report's own in the JSON."""

    written: str | None = None
    replaced: int | None = None
    not_written: str | None = None


def check(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx file. Its weights are not needed.")],
    target_name: Annotated[
        str | None, Option("--target", metavar="TARGET", help="A framework or an operator to translate to.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write the model for {onnx_targets}.")
    ] = None,
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]SHAPE", help="An input's shape; repeatable.")] = None,
    with_code: Annotated[bool, Option("--code", help="Print each port's code too.")] = False,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Validate and port each pooling layer of an ONNX model."""
    from poolserve.app.cli import backends, findings
    from poolserve.porting.models.checking import report_on
    from poolserve.porting.models.onnx.reader import NEEDS_EXTRA, lacks_extra
    from poolserve.schemas.targets import find_target

    with backends.connect(url, api_key, as_json) as backend:
        if lacks_extra():
            raise Stop(f"reading a model {NEEDS_EXTRA}")
        target = find_target(target_name) if target_name else None
        if output:
            _check_output(model, output, target)
        with progress_bar(f"checking {model.name}") as progress:
            read_model = _read(model, shape or [])
            report = report_on(read_model, backend, target, progress)
    if not as_json:
        findings.show(report, with_code)

    status = _status_of(read_model, report, target)
    outcome = _Outcome()
    if output and target:
        try:
            outcome = _Outcome(written=str(output), replaced=_write(read_model, report, target, output))
            status = Status.OK
        except Stop as refusal:
            outcome = _Outcome(not_written=str(refusal))
            status = refusal.status
            say(str(refusal), "error: ", "red", err=True)
    if as_json:
        say_json(dict(report) | asdict(outcome))
    elif outcome.written:
        say(f"wrote {output}, with {outcome.replaced} of {len(report.layers)} pooling nodes replaced", err=True)
    return status


def _status_of(model: "Model", report: "Report", target: "Target | None") -> Status:
    """Return the exit code for a model as it is: that of its worst layer, unless the target objects to something."""
    from poolserve.app.cli.reports import VERDICTS
    from poolserve.schemas.messages.findings import LayerVerdict

    if report.needs_rewriting:
        return Status.INVALID
    verdicts = [layer.verdict for layer in report.layers]
    # Pooling in plain nodes gets no port. Only a target that reads those nodes itself needs none.
    if model.decomposed.certain and target and target.reads is not model.format:
        verdicts.append(LayerVerdict.UNKNOWN)
    best_first = list(LayerVerdict)
    worst = max(verdicts, key=best_first.index, default=LayerVerdict.VALID)
    return VERDICTS[worst].status


def _check_output(model: Path, output: Path, target: "Target | None") -> None:
    """Refuse a wrong `-o` before the model is read."""
    from poolserve.app.cli.files import STANDARD_STREAM, blamed_on
    from poolserve.porting.models.onnx import writing
    from poolserve.schemas.operator.rules import listed
    from poolserve.schemas.targets import ModelFormat, targets_that_read

    if target is None or target.reads is not ModelFormat.ONNX:
        names = listed(targets_that_read(ModelFormat.ONNX))
        raise Stop(f"a model is written only with --target {names}", Status.USAGE)
    if output == STANDARD_STREAM:
        raise Stop("a model is not written to standard output, where the report goes; name a file", Status.USAGE)
    try:
        with blamed_on(output, "write"):
            writing.check_output(model, output)
    except writing.OutputError as error:
        raise Stop(str(error), Status.USAGE) from None


def _read(path: Path, shape_options: list[str]) -> "Model":
    from poolserve.app.cli.arguments import read_shape
    from poolserve.app.cli.files import blamed_on
    from poolserve.core.text import fixed_shape
    from poolserve.porting.models.onnx.file import ModelError
    from poolserve.porting.models.onnx.model import Model
    from poolserve.porting.models.onnx.reading.stated import ShapeError

    shapes = []
    for option in shape_options:
        input_name, _, sizes = option.rpartition("=")
        shapes.append((input_name, read_shape(sizes, fixed_shape)))
    try:
        with blamed_on(path, "read"):
            return Model(path, shapes)
    except ShapeError as error:
        raise Stop(f"--shape must be [INPUT=]SHAPE, and {error}", Status.USAGE) from None
    except ModelError as error:
        raise Stop(f"cannot read {path}: {error}") from None


def _write(model: "Model", report: "Report", target: "Target", output: Path) -> int:
    """Write the mended model, and return how many nodes were replaced. Each refusal becomes a `Stop`."""
    from poolserve.app.cli.files import blamed_on
    from poolserve.porting.models.onnx import writing
    from poolserve.porting.models.onnx.file import ModelError, WriteError

    try:
        with blamed_on(output, "write"):
            return writing.write_model(model, report, target, output)
    except writing.OutputError as error:
        raise Stop(str(error), Status.USAGE) from None
    except ModelError as error:
        raise Stop(f"cannot read {model.path}: {error}") from None
    except writing.NotExactError as error:
        raise Stop(f"{output} is not written, as {error}", _status_of(model, report, target)) from None
    except writing.TooLargeError as error:
        raise Stop(str(error)) from None
    except WriteError as error:
        raise Stop(f"{output} is not written: {error}", Status.INVALID) from None
