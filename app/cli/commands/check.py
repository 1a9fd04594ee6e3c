import importlib.util
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from poolserve.app.cli.options import Json, Key, Url
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json

if TYPE_CHECKING:
    from poolserve.app.core.models.findings import Finding
    from poolserve.app.core.models.onnx_layers import Model


def check(
    model: Annotated[Path, Argument(metavar="MODEL", help="An .onnx file. Its weights are not needed.")],
    target: Annotated[
        str | None, Option("--target", metavar="TARGET", help="A framework or an operator to translate to.")
    ] = None,
    shape: Annotated[list[str] | None, Option(metavar="[INPUT=]SHAPE", help="An input's shape; repeatable.")] = None,
    url: Url = None,
    api_key: Key = None,
    as_json: Json = False,
) -> Status:
    """Validate and translate each pooling layer of an ONNX model."""
    from poolserve.app.cli import backends, reports

    with backends.connect(url, api_key, as_json) as backend:
        if not importlib.util.find_spec("onnx"):
            raise Stop("reading a model needs the onnx package: pip install 'poolserve[onnx]'")
        from poolserve.app.core.models.findings import judge
        from poolserve.schemas.translation.targets import find_target

        target, findings = target and find_target(target).name, []
        with progress_bar(f"checking {model.name}") as progress:
            loaded = _load(model, shape or [])
            for layer in (layers := list(loaded.layers())):
                findings.append(judge(backend, layer, target))
                progress(len(findings) / len(layers))
        counts = Counter(each.verdict for each in findings)
        counts = Counter({verdict: counts[verdict] for verdict in reports.VERDICTS if verdict in counts})
        if as_json:
            say_json({"inputs": loaded.inputs, "assumed_batch": loaded.assumed_batch, "layers": findings})
        else:
            _report(loaded, findings, counts)
    return reports.VERDICTS[["valid", *counts][-1]].status


def _load(path: Path, shapes: list[str]) -> "Model":
    from poolserve.app.cli.arguments import read_shape
    from poolserve.app.cli.files import blamed_on
    from poolserve.app.core.models.onnx_layers import Model, ModelError, ShapeError
    from poolserve.schemas.text import fixed_shape

    given = [(name, read_shape(sizes, fixed_shape)) for name, _, sizes in (text.rpartition("=") for text in shapes)]
    try:
        with blamed_on(path, "read"):
            return Model(path, given)
    except ShapeError as error:
        raise Stop(f"--shape must be [INPUT=]SHAPE, and {error}", Status.USAGE) from None
    except ModelError as error:
        raise Stop(f"cannot read {path}: {error}") from None


def _report(model: "Model", findings: list["Finding"], counts: Counter[str]) -> None:
    from poolserve.app.cli import reports
    from poolserve.app.core.models.onnx_layers import dims_text

    for name, dims in model.inputs.items():
        say(dims_text(dims) + " (a dynamic batch, taken as 1)" * (name in model.assumed_batch), f"input {name}: ")
    for each in findings:
        say()
        shapes = " -> ".join(reports.spec_text(spec) for spec in (each.input, each.output) if spec)
        reports.headline(each.verdict, f"{each.name}  {shapes}".rstrip())
        written_as = f" (written as {each.op_type})" * (not each.operator.endswith(f".{each.op_type}"))
        say(reports.call_text(each.operator, each.params) + written_as, indent=2)
        reports.steps(each.steps)
        if each.reason:
            say(each.reason, indent=2)
        if each.verdict == "unknown" and each.input is None:
            say("try --shape", indent=4)
        reports.violations(each.violations, indent=2)
        reports.caveats(each.caveats)
        reports.notes(each.notes)
    say()
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "none", "pooling layers: ")
