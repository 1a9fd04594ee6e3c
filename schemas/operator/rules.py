"""What a rule is, and how breaking one is reported."""

import difflib
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from poolserve.kernels import forking
from poolserve.kernels.dtypes import NUMBERS


class DeferredModel(BaseModel):
    """A model whose validator is built on first use, which keeps the command line quick to start."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        with forking.postponed():  # Pydantic holds one lock for all models meanwhile
            return super().model_rebuild(**options)


class Record(DeferredModel):
    """A request or reply."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        with forking.postponed():  # the first validation sets up parts of Pydantic's core, under locks of its own
            return super().model_validate(obj, **options)


class Violation(Record):
    rule: str
    param: str | None
    error_type: str = Field(description="The exception that the framework raises.")
    message: str
    suggestion: Any = Field(None, description="The nearest legal value of `param`, where there is one.")

    @property
    def cast_to(self) -> str | None:
        """The dtype to which a cast of the input would mend this, if there is one."""
        if self.param == "input" and self.suggestion in NUMBERS:
            return str(self.suggestion)
        return None


class Note(Record):
    rule: str
    message: str


class RuleError(ValueError):
    """A call was refused. `violations` holds every rule that it broke."""

    def __init__(self, violations: Sequence[Violation]) -> None:
        super().__init__(violations)
        self.violations = list(violations)

    def __str__(self) -> str:
        return "; ".join(violation.message for violation in self.violations)


class Unusable(Exception):
    """A check read a parameter that is missing or was discarded as broken. `Review` catches this and skips the rule."""


class UnusableInput(Unusable):
    """A check read an input that was not given, or whose shape was discarded as broken."""


# How much a broken rule matters. This is no docstring, because Pydantic would copy that into the JSON schema.
class Level(StrEnum):
    ERROR = "error"
    LIMIT = "limit"  # a violation, or only a note if the call is not strict
    NOTE = "note"
    UNCOMPUTED = "uncomputed"  # the framework allows it and poolserve lacks it: a note, but pooling refuses it


class Cause(Enum):
    """What kind of fault a rule catches. Each framework has its own exception for each."""

    TYPE = auto()
    DTYPE = auto()
    VALUE = auto()
    BUILD = auto()  # the definition allows the call, but the usual CPU build refuses it or computes something else


class Fault(NamedTuple):
    """What a rule's check returns if the rule is broken."""

    param: str | None  # the parameter to blame, or "input"
    message: str
    suggestion: object = None  # the nearest legal value
    spoils: bool = False  # the value makes no sense, so it is discarded, and later rules that read it are skipped


Check = Callable[..., Fault | None]


@dataclass(frozen=True)
class Rule:
    """One requirement on a call, or one note about it. `check(operator, input)` returns a `Fault` or None."""

    name: str
    text: str
    check: Check
    params: tuple[str, ...] = ()  # the parameters whose descriptions show its text
    level: Level = Level.ERROR
    cause: Cause = Cause.VALUE
    per_param: bool = False  # the check runs once for each of `params`, and takes that name as a third argument


def rule(
    text: str, *params: str, level: Level = Level.ERROR, cause: Cause = Cause.VALUE, per_param: bool = False
) -> Callable[[Check], Rule]:
    """Make a rule of the decorated check. Its name gives the public id: `input_rank` is `torch.input-rank` in torch."""

    def declare(check: Check) -> Rule:
        name = check.__name__.replace("_", "-")
        return Rule(name, text, check, params, level, cause, per_param)

    return declare


def gap(text: str, *params: str) -> Callable[[Check], Rule]:
    """Declare a note on a call that the framework's usual build gets wrong. Translation never writes such a call."""
    return rule(text, *params, level=Level.NOTE, cause=Cause.BUILD)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 2
        self.maxstring = 40

    def repr_int(self, x: int, level: int) -> str:
        return str(x) if x.bit_length() < 128 else "a number too long to show"


show = _Brief().repr  # a user's value for a message: shortened, and with lone surrogates escaped


def listed(items: Iterable[object], last: str = "or") -> str:
    """Join items as a sentence does: `1, 2 or 3`."""
    *most, final = map(str, items)
    if not most:
        return final
    return f"{', '.join(most)} {last} {final}"


def closest(word: str, words: Iterable[str]) -> str:
    """Return the one of `words` that is spelt most like `word`, whatever the case."""
    typed = word[:80].lower()
    return max(words, key=lambda known: difflib.SequenceMatcher(None, typed, known.lower()).ratio())
