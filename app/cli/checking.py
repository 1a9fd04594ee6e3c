"""`poolserve check`."""

import importlib.util
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from poolserve.app.cli import reports
from poolserve.app.cli.backends import Backend
from poolserve.app.cli.terminal import Status, Stop, progress_bar, say, say_json
from poolserve.schemas import OPERATORS
from poolserve.schemas.rules import Note, Record, Violation
from poolserve.schemas.translation import Step
from poolserve.schemas.validation import TensorSpec, find_operator

if TYPE_CHECKING:
    from poolserve.app.cli.onnx_layers import Layer

_rank = list(reports.VERDICTS).index


class Finding(Record):
    name: str
    op_type: str
    operator: str
    params: dict[str, Any]
    input: TensorSpec | None
    output: TensorSpec | None = None
    verdict: str = "unknown"
    steps: list[Step] = Field(default_factory=list)
    reason: str = ""
    violations: list[Violation] = Field(default_factory=list)
    notes: list[Note] = Field(default_factory=list)


def run(backend: Backend, path: Path, target: str | None, shapes: list[str], as_json: bool) -> Status:
    if not importlib.util.find_spec("onnx"):
        raise Stop("reading a model needs the onnx package: pip install 'poolserve[onnx]'")
    from poolserve.app.cli.onnx_layers import Model, dims_text

    targets = [name for name in OPERATORS if target and name.startswith(f"{target}.")]
    targets = [find_operator(target).name] if target is not None and not targets else targets
    with progress_bar(f"checking {path.name}") as progress:
        model = Model(path, shapes)
        layers, findings = list(model.layers()), []
        for layer in layers:
            findings.append(_judge(backend, layer, targets))
            progress(len(findings) / len(layers))
    if as_json:
        say_json({"inputs": model.inputs, "assumed_batch": model.assumed_batch, "layers": findings})
    else:
        for name, dims in model.inputs.items():
            say(dims_text(dims) + " (a dynamic batch, taken as 1)" * (name in model.assumed_batch), f"input {name}: ")
        _report(findings)
    return reports.VERDICTS[max((each.verdict for each in findings), key=_rank, default="valid")].status


def _judge(backend: Backend, layer: "Layer", targets: list[str]) -> Finding:
    operator, params, x = layer.operator, layer.params, layer.input
    found = Finding(name=layer.name, op_type=layer.op_type, operator=operator, params=params, input=x)
    if operator not in OPERATORS:
        found.reason = f"poolserve has no operator {operator}."
        return found
    verdict = backend.validate(operator, params, x)
    found.output, found.violations, found.notes = verdict.output, verdict.violations, verdict.notes
    if not verdict.valid:
        found.verdict = "invalid"
    elif x is None:
        found.reason = "Its shapes are not known. Give any input that has a ? in its shape with --shape."
    elif targets:
        ways = [backend.translate(operator, target, params, x) for target in targets]
        best = min(ways, key=lambda way: (_rank(way.verdict), len(way.steps)))
        found.verdict, found.steps, found.reason = best.verdict, best.steps, best.reason
    else:
        found.verdict = "valid"
    return found


def _report(findings: list[Finding]) -> None:
    for each in findings:
        say()
        shapes = " -> ".join(reports.spec_text(spec) for spec in (each.input, each.output) if spec)
        reports.headline(each.verdict, f"{each.name}  {shapes}".rstrip())
        written_as = f" (written as {each.op_type})" * (not each.operator.endswith(f".{each.op_type}"))
        say(reports.call_text(each.operator, each.params) + written_as, indent=2)
        reports.steps(each.steps)
        if each.reason:
            say(each.reason, indent=2)
        reports.violations(each.violations, indent=2)
        reports.notes(each.notes)
    counts = Counter(sorted((each.verdict for each in findings), key=_rank))
    say()
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "none", "pooling layers: ")
