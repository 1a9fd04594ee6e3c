"""Prints the service's replies as text for people. Each function is named after what it prints."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from poolserve.app.cli.terminal import Status, say, say_code
from poolserve.core.sizes import dims_text
from poolserve.core.text import value_text
from poolserve.schemas.messages.explanation import ResolvedAxis
from poolserve.schemas.messages.findings import LayerVerdict
from poolserve.schemas.messages.steps import OperatorStep, Step
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import Verdict
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.parameters import span
from poolserve.schemas.operator.rules import Level, Note, Violation, listed

if TYPE_CHECKING:
    from poolserve.schemas.messages.catalog import OperatorInfo, OperatorSummary
    from poolserve.schemas.messages.caveats import Caveat
    from poolserve.schemas.messages.translation import Translation

_MOST_RANGES = 6


class Outcome(NamedTuple):
    colour: str
    status: Status


VERDICTS = {
    LayerVerdict.VALID: Outcome("green", Status.OK),
    LayerVerdict.EXACT: Outcome("green", Status.OK),
    LayerVerdict.APPROXIMATE: Outcome("yellow", Status.APPROXIMATE),
    LayerVerdict.UNKNOWN: Outcome("yellow", Status.FAILED),
    LayerVerdict.IMPOSSIBLE: Outcome("red", Status.INVALID),
    LayerVerdict.INVALID: Outcome("red", Status.INVALID),
}


def call_text(operator: str, params: Mapping[str, object]) -> str:
    """Write a call as the command line reads it, such as `torch.nn.MaxPool2d kernel_size=3,2`."""
    words = [f"{name}={value_text(value)}" for name, value in params.items()]
    return " ".join([operator, *words])


def spec_text(spec: TensorSpec) -> str:
    """Write a tensor's dtype and shape, such as `float32 1x3x8x8`."""
    return f"{spec.dtype} {dims_text(spec.shape)}"


def headline(word: LayerVerdict, text: str, err: bool = False) -> None:
    """Print a verdict in its colour, and then `text`."""
    head = f"{word}: " if text else word
    say(text, head, VERDICTS[word].colour, err=err)


def verdict(answer: Verdict, x: TensorSpec | None) -> None:
    """Print the answer of `validate` for the input `x`."""
    shapes = ""
    if x and answer.output:
        shapes = f"{spec_text(x)} -> {spec_text(answer.output)}"
    headline(LayerVerdict.VALID if answer.valid else LayerVerdict.INVALID, shapes)
    violations(answer.violations, indent=2)
    if dtype := advised_cast(answer.violations):
        say(f"try --dtype {dtype}", indent=4)
    if answer.resolved:
        for axis in answer.resolved.axes:
            say(axis.formula, f"{axis.name}: ", indent=2)
            for remark in _remarks_on(axis):
                say(remark, indent=4 + len(axis.name))
        if answer.resolved.indices:
            say(answer.resolved.indices, "indices: ", indent=2)
    notes(answer.notes)
    if answer.unchecked:
        say(", ".join(answer.unchecked), "unchecked without --shape: ", "yellow", indent=2)


def _remarks_on(axis: ResolvedAxis) -> Iterator[str]:
    if axis.pad_before or axis.pad_after:
        yield f"padding is {axis.pad_before} before and {axis.pad_after} after"
    if axis.overhang:
        yield f"the last window hangs {axis.overhang} beyond the padding"
    if axis.unread.ranges:
        yield f"cells that no window reads: {_ranges_text(axis.unread.ranges)}"


def _ranges_text(ranges: Sequence[tuple[int, int]]) -> str:
    """Write the first few ranges with both ends included. [(2, 3), (6, 9)] gives `2, 6-8`."""
    words = []
    for start, stop in ranges[:_MOST_RANGES]:
        last = stop - 1
        words.append(f"{start}-{last}" if last > start else str(start))
    if len(ranges) > _MOST_RANGES:
        words.append("...")
    return ", ".join(words)


def violations(violations: Sequence[Violation], indent: int = 0, err: bool = False) -> None:
    for violation in violations:
        say(f"{violation.message} [{violation.rule}]", f"{violation.error_type}: ", "red", indent, err)
        if violation.suggestion is not None and violation.param != "input":
            say(f"try {violation.param}={value_text(violation.suggestion)}", indent=indent + 2, err=err)


def notes(notes: Sequence[Note], err: bool = False) -> None:
    for note in notes:
        say(f"{note.message} [{note.rule}]", "note: ", "yellow", indent=2, err=err)


def caveats(caveats: Sequence["Caveat"], err: bool = False) -> None:
    for caveat in caveats:
        say(f"{caveat.message} [{caveat.id}]", "caveat: ", "yellow", indent=2, err=err)


def translation(port: "Translation", only_code: bool) -> None:
    """Print a port. With `only_code`, all but its code goes to stderr, so that stdout can be saved as a script."""
    headline(LayerVerdict(port.verdict), port.reason, err=only_code)
    if not only_code:
        steps(port.steps)
    caveats(port.caveats, err=only_code)
    notes(port.notes, err=only_code)
    if port.code:
        if not only_code:
            say()
        say_code(port.code)


def steps(steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps, 1):
        say(_step_text(step), f"{number}. ", indent=2)


def _step_text(step: Step) -> str:
    """Write a step on one line. Its first field names it, as in `pad [0,0],[1,1] value=0`."""
    if isinstance(step, OperatorStep):
        return call_text(step.operator, step.params)
    (kind, first_value), *others = step.model_dump(exclude_defaults=True).items()
    return call_text(f"{kind} {_compact(first_value)}", {name: _compact(value) for name, value in others})


def _compact(value: object, nested: bool = False) -> str:
    """Write a value without spaces. {"kernel": 3, "stride": 2} gives `(kernel=3,stride=2)`."""
    if isinstance(value, dict):
        fields = [f"{name}={_compact(item, nested=True)}" for name, item in value.items()]
        return f"({','.join(fields)})"
    if isinstance(value, list | tuple):
        value = [_compact(item, nested=True) for item in value]
    return value_text(value, nested)


def operators(summaries: Sequence["OperatorSummary"]) -> None:
    width = max(len(summary.name) for summary in summaries) + 2
    for summary in summaries:
        say(summary.summary, summary.name.ljust(width))


def operator(info: "OperatorInfo") -> None:
    say(info.summary, f"{info.name}: ")
    say(f"rank {span(info.ranks)}; {listed(info.dtypes)}", "input:   ")
    say(f"{call_text(info.name, info.example.params)} --shape {value_text(info.example.shape)}", "example: ")
    say(info.source, "source:  ")
    say()
    _parameters(info)
    say()
    say(head="Rules")
    for rule in info.rules:
        consequence = rule.error_type if rule.level is Level.ERROR else rule.level
        say(f"({consequence})", f"{rule.id} ", indent=2)
        say(rule.description, indent=6)


def _parameters(info: "OperatorInfo") -> None:
    say(head="Parameters")
    declared = find_operator(info.name).parameters()
    for name, schema in info.parameters["properties"].items():
        if "default" in schema:
            say(head=f"{name}={value_text(schema['default'])}", indent=2)
        else:
            say(head=f"{name} (required)", indent=2)
        if name in declared:
            # The schema's description would repeat the rules, which are listed below.
            say(declared[name].kind.about, indent=6)
        else:  # the service is of another version
            say(schema["description"], indent=6)
