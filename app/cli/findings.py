"""A model's findings as text: alike layers together, each remark once, and a table last."""

from collections import Counter
from collections.abc import Iterable

from poolserve.app.cli import reports
from poolserve.app.cli.terminal import say, say_code
from poolserve.core.sizes import dims_text
from poolserve.schemas.messages.findings import Finding, Report
from poolserve.schemas.operator.rules import Note

_MOST_NAMES = 3


def show(report: Report, with_code: bool) -> None:
    for name, dims in report.inputs.items():
        say(dims_text(dims) + " (a dynamic batch, taken as 1)" * (name in report.assumed_batch), f"input {name}: ")
    groups: dict[str, list[Finding]] = {}
    for each in report.layers:
        groups.setdefault(each.model_dump_json(exclude={"name", "input", "output", "code", "reason"}), []).append(each)
    sizes_vary = any(dims is None or None in dims for dims in report.inputs.values())
    for group in groups.values():
        _show_group(group, with_code, sizes_vary)
    caveats = list({each.message: each for layer in report.layers for each in layer.caveats}.values())
    if caveats or report.unexamined or report.objections:
        say()
    _show_objections(report.objections)
    reports.caveats(caveats)
    if report.unexamined:
        say(f"{_some(report.unexamined)}.", "not looked at: ", "yellow")
        say("torch exports some pooling as plain nodes; poolserve.check(module, x) in Python sees it.", indent=2)
    say()
    _show_table(list(groups.values()))
    say(_summary(report), "pooling layers: ")


def _summary(report: Report) -> str:
    """Return the last line, such as "14 exact; 9 can stay, 5 need rewriting; the opset must change"."""
    counts = Counter(each.verdict for each in report.layers)
    parts = [", ".join(f"{counts[verdict]} {verdict}" for verdict in reports.VERDICTS if verdict in counts) or "none"]
    if report.objections is not None and report.layers:
        staying = sum(each.objections == [] for each in report.layers)
        offending = sum(bool(each.objections) for each in report.layers)
        parts.append(f"{staying} can stay, {offending} {'needs' if offending == 1 else 'need'} rewriting")
    if report.objections:
        parts.append("the opset must change")
    if report.unexamined:
        parts.append("some pooling was not looked at")
    return "; ".join(parts)


def _show_objections(objections: list[Note] | None, indent: int = 0) -> None:
    for objection in objections or ():
        say(f"{objection.message} [{objection.rule}]", "cannot stay: ", "yellow", indent=indent)


def _some(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)


def _shapes(each: Finding) -> str:
    return " -> ".join(reports.spec_text(spec) for spec in (each.input, each.output) if spec)


def _show_group(group: list[Finding], with_code: bool, sizes_vary: bool) -> None:
    first = group[0]
    say()
    reports.headline(first.verdict, f"{_some(each.name for each in group)}  {_some(map(_shapes, group))}".rstrip())
    written_as = f" (written as {first.op_type})" * (not first.operator.endswith(f".{first.op_type}"))
    say(reports.call_text(first.operator, first.params) + written_as, indent=2)
    _show_objections(first.objections, indent=2)
    reports.steps(first.steps)
    for reason in list(dict.fromkeys(each.reason for each in group if each.reason))[:_MOST_NAMES]:
        say(reason, indent=2)
    if first.verdict == "unknown" and sizes_vary and "size" in first.reason:
        say("try --shape", indent=4)
    reports.violations(first.violations, indent=2)
    reports.notes(first.notes)
    for code in dict.fromkeys(each.code for each in group if each.code and with_code):
        say_code(f"\n{code}")


def _show_table(groups: list[list[Finding]]) -> None:
    def outcome(each: Finding) -> str:
        if each.objections is None or each.verdict != "exact":
            return each.verdict
        return "exact, by its port" if each.objections else "exact, as it is"

    rows = [
        (str(len(group)), outcome(group[0]), reports.call_text(group[0].operator, group[0].params)) for group in groups
    ]
    rows = [("layers", "verdict", "operator"), *rows] if rows else []
    width = max((len(verdict) for _, verdict, _ in rows), default=0)
    for count, verdict, call in rows:
        say(f"{count:>6}  {verdict:<{width}}  {call}")
