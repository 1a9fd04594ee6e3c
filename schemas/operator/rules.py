"""What a rule is, and how breaking one is reported."""

import difflib
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from poolserve.kernels import forking
from poolserve.kernels.dtypes import NUMBERS


class DeferredModel(BaseModel):
    """Its validator is built on first use, which keeps the command line quick to start."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        with forking.postponed():  # Pydantic holds one lock for all models meanwhile
            return super().model_rebuild(**options)


class Record(DeferredModel):
    """A request or reply."""

    model_config = ConfigDict(extra="forbid")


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
    def __init__(self, violations: Sequence[Violation]) -> None:
        super().__init__(violations)
        self.violations = list(violations)

    def __str__(self) -> str:
        return "; ".join(violation.message for violation in self.violations)


class Unusable(Exception):
    """A check read a parameter that is broken, or an input that is broken or absent, so it cannot run."""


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
    param: str | None
    message: str
    suggestion: Any = None
    spoils: bool = False  # `param` is unusable, so later checks that read it are skipped


Check = Callable[..., Fault | None]


@dataclass(frozen=True)
class Rule:
    """`check(operator, input)` finds the fault. With `each`, it runs for each of `params` and also takes the name."""

    name: str
    text: str
    check: Check
    params: tuple[str, ...] = ()
    level: Level = Level.ERROR
    cause: Cause = Cause.VALUE
    each: bool = False


def rule(text: str, *params: str, **options: Any) -> Callable[[Check], Rule]:
    """Declare a rule. The check's name, after the framework's prefix, is its public id."""
    return lambda check: Rule(check.__name__.replace("_", "-"), text, check, params, **options)


def gap(text: str, *params: str) -> Callable[[Check], Rule]:
    """Declare a note on a call that the framework's usual build gets wrong. Translation never writes such a call."""
    return rule(text, *params, level=Level.NOTE, cause=Cause.BUILD)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring = 2, 40

    def repr_int(self, x: int, level: int) -> str:
        return str(x) if x.bit_length() < 128 else "a number too long to show"


show = _Brief().repr  # a user's value for a message: shortened, and with lone surrogates escaped


def listed(items: Iterable[object], last: str = "or") -> str:
    *most, final = map(str, items)
    return f"{', '.join(most)} {last} {final}" if most else final


def closest(word: str, words: Iterable[str]) -> str:
    typed = word[:80].lower()
    return max(words, key=lambda known: difflib.SequenceMatcher(None, typed, known.lower()).ratio())
