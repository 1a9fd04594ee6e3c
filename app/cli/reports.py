"""Replies and errors as text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from poolserve.app.cli.terminal import Status, Stop, say, say_code
from poolserve.core.call import OperandError
from poolserve.core.devices.errors import DeviceUnavailable, UnknownDevice
from poolserve.core.sizes import dims_text
from poolserve.core.tensors.elements import CastError, LimitError
from poolserve.core.text import value_text
from poolserve.kernels.plan import PositionError
from poolserve.schemas.messages.explanation import ResolvedAxis
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import Verdict
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.common_rules import advised_cast
from poolserve.schemas.operator.parameters import span
from poolserve.schemas.operator.rules import Level, Note, RuleError, Violation, listed

if TYPE_CHECKING:
    from poolserve.schemas.messages.catalog import OperatorInfo, OperatorSummary
    from poolserve.schemas.messages.caveats import Caveat
    from poolserve.schemas.messages.steps import Step
    from poolserve.schemas.messages.translation import Translation

_MOST_RANGES = 6


class Outcome(NamedTuple):
    colour: str
    status: Status


VERDICTS = {  # from the best to the worst
    "valid": Outcome("green", Status.OK),
    "exact": Outcome("green", Status.OK),
    "approximate": Outcome("yellow", Status.APPROXIMATE),
    "unknown": Outcome("yellow", Status.FAILED),
    "impossible": Outcome("red", Status.INVALID),
    "invalid": Outcome("red", Status.INVALID),
}


def as_stop(error: Exception) -> Stop | None:
    match error:
        case Stop():
            return error
        case RuleError() | CastError() | PositionError() | OperandError():
            return Stop(str(error), Status.INVALID)
        case UnknownDevice():
            return Stop(str(error), Status.INVALID)
        case DeviceUnavailable() | LimitError():
            return Stop(str(error))
        case UnknownOperator():
            return Stop(str(error), Status.USAGE)
        case MemoryError():
            return Stop(f"out of memory: {error}")
        case BrokenPipeError():  # the reader, such as `head`, has seen enough; Typer ends quietly
            return None
        case OSError():
            return Stop(str(error))
    return None


def call_text(operator: str, params: Mapping[str, Any]) -> str:
    return " ".join([operator, *(f"{name}={value_text(value)}" for name, value in params.items())])


def spec_text(spec: TensorSpec) -> str:
    return f"{spec.dtype} {dims_text(spec.shape)}"


def headline(word: str, text: str, err: bool = False) -> None:
    say(text, f"{word}{': ' * bool(text)}", VERDICTS[word].colour, err=err)


def verdict(found: Verdict, given: TensorSpec | None) -> None:
    shapes = f"{spec_text(given)} -> {spec_text(found.output)}" if given and found.output else ""
    headline("valid" if found.valid else "invalid", shapes)
    violations(found.violations, indent=2)
    if dtype := advised_cast(found.violations):
        say(f"try --dtype {dtype}", indent=4)
    if resolved := found.resolved:
        for axis in resolved.axes:
            say(axis.formula, f"{axis.name}: ", indent=2)
            for remark in _remarks(axis):
                say(remark, indent=4 + len(axis.name))
        if resolved.indices:
            say(resolved.indices, "indices: ", indent=2)
    notes(found.notes)
    if found.unchecked:
        say(", ".join(found.unchecked), "unchecked without --shape: ", "yellow", indent=2)


def _remarks(axis: ResolvedAxis) -> Iterable[str]:
    if axis.pad_before or axis.pad_after:
        yield f"padding is {axis.pad_before} before and {axis.pad_after} after"
    if axis.overhang:
        yield f"the last window hangs {axis.overhang} beyond the padding"
    if ranges := axis.unread.ranges:
        runs = [str(start) + f"-{stop - 1}" * (stop - start > 1) for start, stop in ranges[:_MOST_RANGES]]
        yield f"cells that no window reads: {', '.join(runs)}{', ...' * (len(ranges) > _MOST_RANGES)}"


def violations(broken: Sequence[Violation], indent: int = 0, err: bool = False) -> None:
    for each in broken:
        say(f"{each.message} [{each.rule}]", f"{each.error_type}: ", "red", indent, err)
        if each.suggestion is not None and each.param != "input":
            say(f"try {each.param}={value_text(each.suggestion)}", indent=indent + 2, err=err)


def hint(text: str) -> None:
    say(text, indent=2, err=True)


def notes(advice: Sequence[Note], err: bool = False) -> None:
    for note in advice:
        say(f"{note.message} [{note.rule}]", "note: ", "yellow", 2, err)


def caveats(found: Sequence["Caveat"], err: bool = False) -> None:
    for caveat in found:
        say(f"{caveat.message} [{caveat.id}]", "caveat: ", "yellow", 2, err)


def translation(found: "Translation", only_code: bool) -> None:
    headline(found.verdict, found.reason, err=only_code)
    steps([] if only_code else found.steps)
    caveats(found.caveats, err=only_code)
    notes(found.notes, err=only_code)
    if found.code:
        say_code("\n" * (not only_code) + found.code)


def steps(found: Sequence["Step"]) -> None:
    for number, step in enumerate(found, 1):
        (kind, value), *others = step.model_dump(exclude_defaults=True).items()
        text = (
            call_text(value, others[0][1])
            if kind == "operator"
            else call_text(f"{kind} {_flat(value)}", {name: _flat(each) for name, each in others})
        )
        say(text, f"{number}. ", indent=2)


def _flat(value: Any, nested: bool = False) -> str:
    """A step's value on one line, with no spaces."""
    if isinstance(value, dict):
        return f"({','.join(f'{name}={_flat(each, True)}' for name, each in value.items())})"
    return value_text([_flat(each, True) for each in value] if isinstance(value, list | tuple) else value, nested)


def operators(found: Sequence["OperatorSummary"]) -> None:
    width = max(len(each.name) for each in found) + 2
    for each in found:
        say(each.summary, each.name.ljust(width))


def operator(info: "OperatorInfo") -> None:
    say(info.summary, f"{info.name}: ")
    say(f"rank {span(info.ranks)}; {listed(info.dtypes)}", "input:   ")
    say(f"{call_text(info.name, info.example.params)} --shape {value_text(info.example.shape)}", "example: ")
    say(info.source, "source:  ")
    say()
    say(head="Parameters")
    for name, schema in info.parameters["properties"].items():
        say(head=f"{name}={value_text(schema['default'])}" if "default" in schema else f"{name} (required)", indent=2)
        about = schema["description"]
        for rule in info.rules:  # they are listed below, each once
            about = about.replace(f" {rule.description}", "")
        say(about, indent=6)
    say()
    say(head="Rules")
    for rule in info.rules:
        say(f"({rule.error_type if rule.level is Level.ERROR else rule.level})", f"{rule.id} ", indent=2)
        say(rule.description, indent=6)
