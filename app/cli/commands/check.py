from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from poolserve.app.cli.options import Json, Key, Url
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.porting.models.onnx.layers import Model
    from poolserve.schemas.messages.findings import Report


def check(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx file. Its weights are not needed.")],
    target: Annotated[
        str | None, Option("--target", metavar="TARGET", help="A framework or an operator to translate to.")
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write the model for onnx or ascend.onnx.")
    ] = None,
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]SHAPE", help="An input's shape; repeatable.")] = None,
    with_code: Annotated[bool, Option("--code", help="Print each port's code too.")] = False,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Validate and port each pooling layer of an ONNX model."""
    from poolserve.app.cli import backends, findings
    from poolserve.porting.models.checking import NEEDS_EXTRA, lacks_extra, report_on
    from poolserve.schemas.targets import find_target

    with backends.connect(url, api_key, as_json) as backend:
        if lacks_extra():
            raise Stop(f"reading a model {NEEDS_EXTRA}")
        target = target and find_target(target).name
        if output:
            _check_output(model, output, target)
        with progress_bar(f"checking {model.name}") as progress:
            loaded = _load(model, shape or [])
            report = report_on(loaded, backend, target, progress)
    if not as_json:
        findings.show(report, with_code)
    outcome: dict[str, object] = {"written": None, "replaced": None, "not_written": None}
    status = _status(report, target)
    if output:
        try:
            replaced = _write(loaded, report, str(target), output)
        except Stop as refusal:
            outcome["not_written"] = str(refusal)
            status = refusal.status
            say(str(refusal), "error: ", "red", err=True)
        else:
            outcome |= {"written": str(output), "replaced": replaced}
            status = Status.OK
            if not as_json:
                say(f"wrote {output}, with {replaced} of {len(report.layers)} pooling nodes replaced", err=True)
    if as_json:
        say_json(dict(report) | outcome)
    return status


def _status(report: "Report", target: str | None) -> Status:
    from poolserve.app.cli.reports import VERDICTS
    from poolserve.porting.models.findings import GRAPH_TARGETS
    from poolserve.porting.models.onnx.decomposed import is_certain

    if report.needs_rewriting:
        return Status.INVALID
    found = {"valid", *(each.verdict for each in report.layers)}
    # In ONNX, plain nodes need no port.
    if any(map(is_certain, report.unexamined)) and target and target not in GRAPH_TARGETS:
        found.add("unknown")
    return next(outcome.status for verdict, outcome in reversed(VERDICTS.items()) if verdict in found)


def _check_output(model: Path, output: Path, target: str | None) -> None:
    from poolserve.app.cli import files
    from poolserve.porting.models.findings import GRAPH_TARGETS
    from poolserve.porting.models.onnx import writing

    if target not in GRAPH_TARGETS:
        raise Stop(f"a model is written only with --target {' or '.join(GRAPH_TARGETS)}", Status.USAGE)
    if output == files.STANDARD_STREAM:
        raise Stop("a model is not written to standard output, where the report goes; name a file", Status.USAGE)
    try:
        with files.blamed_on(output, "write"):
            writing.check_output(model, output)
    except writing.OutputError as error:
        raise Stop(str(error), Status.USAGE) from None


def _load(path: Path, shapes: list[str]) -> "Model":
    from poolserve.app.cli.arguments import read_shape
    from poolserve.app.cli.files import blamed_on
    from poolserve.core.text import fixed_shape
    from poolserve.porting.models.onnx.file import ModelError
    from poolserve.porting.models.onnx.layers import Model, ShapeError

    given = [(name, read_shape(sizes, fixed_shape)) for name, _, sizes in (text.rpartition("=") for text in shapes)]
    try:
        with blamed_on(path, "read"):
            return Model(path, given)
    except ShapeError as error:
        raise Stop(f"--shape must be [INPUT=]SHAPE, and {error}", Status.USAGE) from None
    except ModelError as error:
        raise Stop(f"cannot read {path}: {error}") from None


def _write(model: "Model", report: "Report", target: str, output: Path) -> int:
    """Write the mended model, and return how many nodes were replaced."""
    from poolserve.app.cli.files import blamed_on
    from poolserve.porting.models.onnx import writing
    from poolserve.porting.models.onnx.file import ModelError, WriteError
    from poolserve.schemas.targets import find_target

    try:
        with blamed_on(output, "write"):
            return writing.write_model(model, report, find_target(target), output)
    except writing.OutputError as error:
        raise Stop(str(error), Status.USAGE) from None
    except ModelError as error:
        raise Stop(f"cannot read {model.path}: {error}") from None
    except writing.NotExactError as error:
        raise Stop(f"{output} is not written, as {error}", _status(report, target)) from None
    except writing.TooLargeError as error:
        raise Stop(str(error)) from None
    except WriteError as error:
        raise Stop(f"{output} is not written: {error}", Status.INVALID) from None
