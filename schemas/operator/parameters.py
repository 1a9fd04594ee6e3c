"""The kinds of parameter. Each gives its own rules, its JSON schema and its reading of typed text."""

import contextlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from poolserve.kernels.plan import MAX_PARAMETER
from poolserve.schemas.operator.rules import Cause, Fault, Rule, closest, listed, show

Json = dict[str, Any]
Test = Callable[[Any], bool]
Ints = int | tuple[int, ...]
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}  # JSON has no number for them


def json_number(number: float) -> float | str:
    return INFINITIES.get(number) or (int(number) if number.is_integer() and abs(number) <= MAX_PARAMETER else number)


def plain(value: Any) -> Any:
    """As it would arrive in JSON: tuples become lists, and NumPy's and torch's values become Python's."""
    return json.loads(json.dumps(value, default=_as_builtin))


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a parameter cannot be a {type(value).__name__}")


def items(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple else (value,)


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """One value, alone or in a list, stands for every axis."""
    values = items(value)
    return values * rank if len(values) == 1 else values


def like(given: Any, values: Collection[Any]) -> Any:
    """A suggestion of per-axis values, as one number if one was given and will do."""
    return next(iter(values)) if type(given) is not tuple and len(set(values)) == 1 else list(values)


def value_rule(
    name: str, aspect: str, wanted: str, holds: Test, fix: Callable[[Any], Any], usable: Test | None = None
) -> Rule:
    """The rule that a parameter, on its own, is what `wanted` says. Other rules may read it if it is still `usable`."""

    def check(operator: Any, _: object) -> Fault | None:
        value = getattr(operator, name)
        if holds(value):
            return None
        message = f"{name} is {show(value)}, but must {wanted}"
        if aspect == "range" and any(item is not None and abs(item) > MAX_PARAMETER for item in items(value)):
            message += f"; the bound of {MAX_PARAMETER} is poolserve's own"
        return Fault(name, message, fix(value), not (usable and usable(value)))

    cause = Cause.TYPE if aspect == "type" else Cause.VALUE
    return Rule(f"{name.replace('_', '-')}-{aspect}", f"`{name}` must {wanted}.", check, (name,), cause=cause)


@dataclass(frozen=True)
class Kind(ABC):
    about: str
    _: KW_ONLY
    nullable: bool = False

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        wanted = listed([*self.nouns(), *["None"] * self.nullable])
        yield value_rule(name, "type", f"be {wanted}", self.has_type, self.retyped)

    @abstractmethod
    def nouns(self) -> list[str]: ...

    @abstractmethod
    def has_type(self, value: Any) -> bool: ...

    @abstractmethod
    def schemas(self, rank: int) -> list[Json]:
        """The JSON schema of each form that it may take."""

    def from_text(self, value: Any) -> Any:
        """What a person means by a value that was typed as text."""
        return value

    def retyped(self, value: Any) -> Any:
        """What was probably meant by a value of the wrong type."""
        return None


@dataclass(frozen=True)
class Flag(Kind):
    def nouns(self) -> list[str]:
        return ["a boolean"]

    def has_type(self, value: Any) -> bool:
        return type(value) is bool

    def schemas(self, rank: int) -> list[Json]:
        return [{"type": "boolean"}]

    def from_text(self, value: Any) -> Any:
        if type(value) is str:
            return TRUTH.get(value.lower(), value)
        return bool(value) if type(value) is int and value in (0, 1) else value

    def retyped(self, value: Any) -> Any:
        return meant if self.has_type(meant := self.from_text(value)) else None


@dataclass(frozen=True)
class Number(Kind):
    def nouns(self) -> list[str]:
        return ["a number", *map(repr, INFINITIES.values())]

    def has_type(self, value: Any) -> bool:
        return type(value) in (int, float) or (type(value) is str and value in INFINITIES.values())

    def schemas(self, rank: int) -> list[Json]:
        return [{"type": "number"}, {"type": "string", "enum": list(INFINITIES.values())}]

    def from_text(self, value: Any) -> Any:
        return INFINITIES.get(value, value) if type(value) is float else value


@dataclass(frozen=True)
class Choice(Kind):
    words: tuple[str, ...]
    any_case: bool = False

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, rank)
        wanted = f"be {listed(map(repr, self.words))}{', in any case' * self.any_case}"
        yield value_rule(name, "choice", wanted, self._is_known, lambda word: closest(word, self.words))

    def _is_known(self, value: Any) -> bool:
        return type(value) is not str or (value.lower() if self.any_case else value) in self.words

    def nouns(self) -> list[str]:
        return ["a string"]

    def has_type(self, value: Any) -> bool:
        return type(value) is str

    def schemas(self, rank: int) -> list[Json]:
        return [{"type": "string", "enum": [*self.words, *(word.upper() for word in self.words if self.any_case)]}]


@dataclass(frozen=True)
class Integers(Kind):
    """One integer if `scalar`, and a list of them if `lengths` says how long it may be at a given rank."""

    low: int
    high: int = MAX_PARAMETER
    lengths: Callable[[int], Collection[int]] | None = None
    scalar: bool = True
    holes: bool = False  # a list may hold None
    limit: int | None = None  # a bound below `high`, which the operator's own rules hold it to

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, rank)
        if self.lengths:
            lengths = sorted(set(self.lengths(rank)))
            yield value_rule(
                name,
                "length",
                f"have length {span(lengths)}{' if it is a list' * self.scalar}",
                lambda value: type(value) is not tuple or len(value) in lengths,
                self._single,
            )
        yield value_rule(name, "range", self.bounds(), self._in_range, self._clamped, self.is_usable)

    def bounds(self) -> str:
        return f"be {self.low}" if self.low == self.high else f"be from {self.low} to {self.high}"

    def is_usable(self, value: Any) -> bool:
        """Past a framework's own limit, a size still means something."""
        return type(value) is int and self.low <= value <= MAX_PARAMETER

    def _in_range(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(item is None or self.low <= item <= self.high for item in value)
        return bool(self.low <= value <= self.high)

    def _clamped(self, value: Any) -> Any:
        return like(value, [None if item is None else min(max(item, self.low), self.high) for item in items(value)])

    def _single(self, value: tuple[Any, ...]) -> Any:
        same = self.scalar and value and value.count(value[0]) == len(value) and type(value[0]) is int
        return self._clamped(value[0]) if same else None

    def nouns(self) -> list[str]:
        return ["an integer"] * self.scalar + [f"a list of integers{' and Nones' * self.holes}"] * bool(self.lengths)

    def has_type(self, value: Any) -> bool:
        if type(value) is tuple and self.lengths:
            return all(type(item) is int or (item is None and self.holes) for item in value)
        return type(value) is int and self.scalar

    def schemas(self, rank: int) -> list[Json]:
        integer = {"type": "integer", "minimum": self.low, "maximum": self.limit or self.high}
        if not self.lengths:
            return [integer]
        item, lengths = {"anyOf": [integer, {"type": "null"}]} if self.holes else integer, self.lengths(rank)
        array = {"type": "array", "items": item, "minItems": min(lengths), "maxItems": max(lengths)}
        return [integer, array] if self.scalar else [array]

    def from_text(self, value: Any) -> Any:
        return [value] if type(value) is int and not self.scalar else value

    def retyped(self, value: Any) -> Any:
        if type(value) is tuple and not self.lengths:
            return self._single(value)
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            meant = tuple(round(float(item)) for item in items(value))
            if len(meant) == 1 or (self.lengths and len(meant) <= 3):
                return self._clamped(meant[0] if type(value) is not tuple and self.scalar else meant)
        return None


@dataclass(frozen=True)
class Switch(Integers):
    """An integer that is 0 or 1. In text, each may also go by its name."""

    low: int = 0
    high: int = 1
    names: tuple[str, str] = ("false", "true")
    boolean: bool = False  # true and false are taken too

    def bounds(self) -> str:
        return f"be 0 ({self.names[0]}) or 1 ({self.names[1]})"

    def nouns(self) -> list[str]:
        return [*["a boolean"] * self.boolean, f"the integer {self.bounds().removeprefix('be ')}"]

    def has_type(self, value: Any) -> bool:
        return type(value) is int or (type(value) is bool and self.boolean)

    def schemas(self, rank: int) -> list[Json]:
        return [*[{"type": "boolean"}] * self.boolean, *super().schemas(rank)]

    def from_text(self, value: Any) -> Any:
        names = [name.lower() for name in self.names]
        word = str(TRUTH.get(str(value).lower(), value)).lower() if type(value) in (str, bool) else None
        return names.index(word) if word in names else value

    def is_usable(self, value: Any) -> bool:
        return False

    def retyped(self, value: Any) -> Any:
        return super().retyped(self.from_text(value))


def span(numbers: Collection[int]) -> str:
    """`1, 2 or 4`, or `3 to 64` for a long run."""
    return f"{min(numbers)} to {max(numbers)}" if len(numbers) > 6 else listed(numbers)
