"""A model's findings as text: alike layers together, each remark once, and a table last."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from poolserve.app.cli import reports
from poolserve.app.cli.terminal import say, say_code
from poolserve.core.sizes import dims_text
from poolserve.schemas.messages.findings import Finding, LayerVerdict, Report, Unknown
from poolserve.schemas.operator.rules import Note

Group = list[Finding]  # layers that are alike, and are shown as one

_MAY_DIFFER_IN_GROUP = {"name", "input", "output", "code", "reason"}
_MOST_LISTED = 3  # of a group's names, shapes or reasons


class _Row(NamedTuple):
    layers: str
    verdict: str
    operator: str


def show(report: Report, with_code: bool) -> None:
    """Print the whole report. `with_code` adds the code of each port."""
    _show_inputs(report)
    groups = _grouped(report.layers)
    sizes_vary = any(dims is None or None in dims for dims in report.inputs.values())
    for group in groups:
        say()
        _show_group(group, sizes_vary)
        if with_code:
            _show_code(group)
    _show_remarks_on_model(report)
    say()
    _show_table(groups)
    say(_summary(report), "pooling layers: ")


def _show_inputs(report: Report) -> None:
    for name, dims in report.inputs.items():
        text = dims_text(dims)
        if name in report.assumed_batch:
            text += " (a dynamic batch, taken as 1)"
        say(text, f"input {name}: ")


def _grouped(findings: list[Finding]) -> list[Group]:
    groups: dict[str, Group] = {}
    for finding in findings:
        key = finding.model_dump_json(exclude=_MAY_DIFFER_IN_GROUP)
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def _show_group(group: Group, sizes_vary: bool) -> None:
    first = group[0]
    names = _first_few(finding.name for finding in group)
    shapes = _first_few(_shapes_text(finding) for finding in group)
    reports.headline(first.verdict, f"{names}  {shapes}".rstrip())
    say(_call_text(first), indent=2)
    _show_objections(first.objections, indent=2)
    reports.steps(first.steps)
    reasons = _distinct(finding.reason for finding in group if finding.reason)
    for reason in reasons[:_MOST_LISTED]:
        say(reason, indent=2)
    if first.unknown_because is Unknown.INPUT_SIZE and sizes_vary:
        say("try --shape", indent=4)
    reports.violations(first.violations, indent=2)
    reports.notes(first.notes)


def _shapes_text(finding: Finding) -> str:
    return " -> ".join(reports.spec_text(spec) for spec in (finding.input, finding.output) if spec)


def _call_text(finding: Finding) -> str:
    """Return the call, and the model's word for the layer if the call does not show it, as for a ReduceMean."""
    text = reports.call_text(finding.operator, finding.params)
    if finding.op_type != finding.operator.rpartition(".")[2]:
        text += f" (written as {finding.op_type})"
    return text


def _show_objections(objections: list[Note] | None, indent: int = 0) -> None:
    for objection in objections or ():
        say(f"{objection.message} [{objection.rule}]", "cannot stay: ", "yellow", indent=indent)


def _show_code(group: Group) -> None:
    for code in _distinct(finding.code for finding in group if finding.code):
        say_code(f"\n{code}")


def _show_remarks_on_model(report: Report) -> None:
    """Print what concerns no single layer, and each caveat once."""
    caveats = {}
    for finding in report.layers:
        for caveat in finding.caveats:
            caveats[caveat.message] = caveat
    if caveats or report.unexamined or report.objections:
        say()
    _show_objections(report.objections)
    reports.caveats(list(caveats.values()))
    if report.unexamined:
        say(f"{_first_few(report.unexamined)}.", "not looked at: ", "yellow")
        say("torch exports some pooling as plain nodes; poolserve.check(module, x) in Python sees it.", indent=2)


def _show_table(groups: list[Group]) -> None:
    if not groups:
        return
    rows = [_Row("layers", "verdict", "operator")]
    for group in groups:
        first = group[0]
        rows.append(_Row(str(len(group)), _verdict_text(first), reports.call_text(first.operator, first.params)))
    width = max(len(row.verdict) for row in rows)
    for row in rows:
        say(f"{row.layers:>6}  {row.verdict:<{width}}  {row.operator}")


def _verdict_text(finding: Finding) -> str:
    """Return a layer's verdict. Its `objections` are None unless the target reads the model's own format."""
    if finding.verdict is not LayerVerdict.EXACT or finding.objections is None:
        return finding.verdict
    if finding.objections:
        return "exact, by its port"
    return "exact, as it is"


def _summary(report: Report) -> str:
    """Return the last line, such as "14 exact; 9 can stay, 5 need rewriting; the opset must change"."""
    counts = Counter(finding.verdict for finding in report.layers)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in LayerVerdict if verdict in counts)
    parts = [tally or "none"]
    if report.objections is not None and report.layers:
        staying = [finding for finding in report.layers if finding.objections == []]
        refused = [finding for finding in report.layers if finding.objections]
        verb = "needs" if len(refused) == 1 else "need"
        parts.append(f"{len(staying)} can stay, {len(refused)} {verb} rewriting")
    if report.objections:  # all objections to a whole model are about its opset
        parts.append("the opset must change")
    if report.unexamined:
        parts.append("some pooling was not looked at")
    return "; ".join(parts)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _first_few(texts: Iterable[str]) -> str:
    """Return a text such as "a, b, c and 2 more". Texts that repeat count once."""
    distinct = _distinct(texts)
    listed = ", ".join(distinct[:_MOST_LISTED])
    if len(distinct) > _MOST_LISTED:
        listed += f" and {len(distinct) - _MOST_LISTED} more"
    return listed
