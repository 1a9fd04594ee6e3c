"""The kinds of parameter. Each gives its own rules, its JSON schema and its reading of typed text."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Any, TypeVar

from poolserve.kernels.plan import MAX_PARAMETER
from poolserve.schemas.operator.rules import Cause, Fault, Rule, closest, listed, show

Json = dict[str, Any]
Test = Callable[[Any], bool]
Item = TypeVar("Item")
Ints = int | tuple[int, ...]
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}  # JSON has no number for them


def json_number(number: float) -> float | str:
    """Return a number as a parameter holds it: 2 for 2.0, and "Infinity" for infinity."""
    if number in INFINITIES:
        return INFINITIES[number]
    if number.is_integer() and abs(number) <= MAX_PARAMETER:
        return int(number)
    return number


def plain(value: object) -> Any:
    """Return a value as it would arrive in JSON: tuples as lists, and NumPy's and torch's values as Python's."""
    return json.loads(json.dumps(value, default=_as_builtin))


def _as_builtin(value: object) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a parameter cannot be a {type(value).__name__}")


def items(value: object) -> tuple[Any, ...]:
    """Return the entries of a parameter that is a list, or its one value as the only entry."""
    return value if type(value) is tuple else (value,)


def per_axis(value: object, rank: int) -> tuple[Any, ...]:
    """Return an entry for each of `rank` axes. One value, alone or in a list, stands for every axis."""
    values = items(value)
    return values * rank if len(values) == 1 else values


def like(original: object, values: Collection[Item]) -> Item | list[Item]:
    """Write per-axis values in the form of the `original`: [2, 2] becomes 2 if the original was no list."""
    if type(original) is not tuple and len(set(values)) == 1:
        return next(iter(values))
    return list(values)


def span(numbers: Collection[int]) -> str:
    """Write numbers as `1, 2 or 4`, or a long run of them as `3 to 64`."""
    if len(numbers) > 6:
        return f"{min(numbers)} to {max(numbers)}"
    return listed(numbers)


class Aspect(StrEnum):
    """What a rule on one parameter looks at. It ends the rule's name, as in `kernel-size-range`."""

    TYPE = "type"
    CHOICE = "choice"
    LENGTH = "length"
    RANGE = "range"


def _value_rule(
    name: str,
    aspect: Aspect,
    requirement: str,
    holds: Test,
    suggest: Callable[[Any], object],
    still_usable: Test | None = None,
) -> Rule:
    """Return the rule that one parameter "must `requirement`".

    A value that breaks it is discarded, unless `still_usable` says that other rules can make sense of it.
    """

    def check(operator: object, x: object) -> Fault | None:
        value = getattr(operator, name)
        if holds(value):
            return None
        message = f"{name} is {show(value)}, but must {requirement}"
        if aspect is Aspect.RANGE and any(abs(item or 0) > MAX_PARAMETER for item in items(value)):
            message += f"; the bound of {MAX_PARAMETER} is poolserve's own"
        is_usable = still_usable is not None and still_usable(value)
        return Fault(name, message, suggest(value), spoils=not is_usable)

    cause = Cause.TYPE if aspect is Aspect.TYPE else Cause.VALUE
    return Rule(f"{name.replace('_', '-')}-{aspect}", f"`{name}` must {requirement}.", check, (name,), cause=cause)


@dataclass(frozen=True)
class Kind(ABC):
    """What one parameter may be. It is the metadata of the field's annotation: `Annotated[bool, Flag("...")]`."""

    about: str
    _: KW_ONLY
    nullable: bool = False

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        """Yield the parameter's own rules. The one on its type comes first, so the later ones may trust the type."""
        nouns = self.nouns()
        if self.nullable:
            nouns.append("None")
        yield _value_rule(name, Aspect.TYPE, f"be {listed(nouns)}", self.has_type, self.retyped)

    @abstractmethod
    def nouns(self) -> list[str]:
        """Return the words for each form that a value may take, such as "an integer"."""

    @abstractmethod
    def has_type(self, value: Any) -> bool:
        """Return whether a value has one of those forms. Lists have become tuples by now."""

    @abstractmethod
    def schemas(self, rank: int) -> list[Json]:
        """Return the JSON schema of each of those forms, for an operator with `rank` pooled axes."""

    def from_text(self, value: Any) -> Any:
        """Return what a person means by a value that was typed as text, such as True by `yes`."""
        return value

    def retyped(self, value: Any) -> object:
        """Return what was probably meant by a value of the wrong type, or None if there is no telling."""
        return None


@dataclass(frozen=True)
class Flag(Kind):
    """True or false."""

    def nouns(self) -> list[str]:
        return ["a boolean"]

    def has_type(self, value: Any) -> bool:
        return type(value) is bool

    def schemas(self, rank: int) -> list[Json]:
        return [{"type": "boolean"}]

    def from_text(self, value: Any) -> Any:
        if type(value) is str:
            return TRUTH.get(value.lower(), value)
        if type(value) is int and value in (0, 1):
            return bool(value)
        return value

    def retyped(self, value: Any) -> object:
        meant = self.from_text(value)
        return meant if self.has_type(meant) else None


@dataclass(frozen=True)
class Number(Kind):
    """Any number. An infinite one may be given by its name."""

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
    """One of several words."""

    words: tuple[str, ...]
    any_case: bool = False

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, rank)
        requirement = f"be {listed(map(repr, self.words))}"
        if self.any_case:
            requirement += ", in any case"
        yield _value_rule(name, Aspect.CHOICE, requirement, self._is_known, lambda word: closest(word, self.words))

    def _is_known(self, value: object) -> bool:
        if type(value) is not str:
            return True  # it has a form that a subclass adds
        if self.any_case:
            return value.lower() in self.words
        return value in self.words

    def nouns(self) -> list[str]:
        return ["a string"]

    def has_type(self, value: Any) -> bool:
        return type(value) is str

    def schemas(self, rank: int) -> list[Json]:
        words = list(self.words)
        if self.any_case:
            words += [word.upper() for word in self.words]
        return [{"type": "string", "enum": words}]


@dataclass(frozen=True)
class Integers(Kind):
    """One integer, a list of them, or either."""

    low: int
    high: int = MAX_PARAMETER
    lengths: Callable[[int], Collection[int]] | None = None  # those of a list, by pooled axes; None allows no list
    scalar: bool = True  # one integer alone is allowed
    holes: bool = False  # a list may hold None
    limit: int | None = None  # a bound below `high` for the schema to show; the operator's own rules enforce it

    def rules(self, name: str, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, rank)
        if self.lengths:
            yield self._length_rule(name, sorted(set(self.lengths(rank))))
        yield _value_rule(name, Aspect.RANGE, f"be {self.bounds()}", self._in_range, self._clamped, self.is_usable)

    def _length_rule(self, name: str, lengths: list[int]) -> Rule:
        def has_length(value: object) -> bool:
            return type(value) is not tuple or len(value) in lengths

        requirement = f"have length {span(lengths)}"
        if self.scalar:
            requirement += " if it is a list"
        return _value_rule(name, Aspect.LENGTH, requirement, has_length, self._as_one_integer)

    def bounds(self) -> str:
        """Return the legal range in words."""
        if self.low == self.high:
            return str(self.low)
        return f"from {self.low} to {self.high}"

    def is_usable(self, value: Any) -> bool:
        """Return whether other rules can read a value that is out of range. A stride over a limit is still a stride."""
        return type(value) is int and self.low <= value <= MAX_PARAMETER

    def _in_range(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(item is None or self.low <= item <= self.high for item in value)
        return bool(self.low <= value <= self.high)

    def _clamped(self, value: object) -> object:
        """Return the value with each of its integers moved into the legal range."""
        clamped = [None if item is None else min(max(item, self.low), self.high) for item in items(value)]
        return like(value, clamped)

    def _as_one_integer(self, values: tuple[object, ...]) -> object:
        """Return 2 for (2, 2, 2), if one integer is allowed. Return None if the entries differ."""
        if not self.scalar or not values:
            return None
        first = values[0]
        if type(first) is not int or values.count(first) < len(values):
            return None
        return self._clamped(first)

    def nouns(self) -> list[str]:
        nouns = []
        if self.scalar:
            nouns.append("an integer")
        if self.lengths:
            nouns.append("a list of integers and Nones" if self.holes else "a list of integers")
        return nouns

    def has_type(self, value: Any) -> bool:
        if type(value) is tuple and self.lengths:
            return all(type(item) is int or (item is None and self.holes) for item in value)
        return type(value) is int and self.scalar

    def schemas(self, rank: int) -> list[Json]:
        integer: Json = {"type": "integer", "minimum": self.low, "maximum": self.limit or self.high}
        forms = []
        if self.scalar:
            forms.append(integer)
        if self.lengths:
            lengths = self.lengths(rank)
            item = {"anyOf": [integer, {"type": "null"}]} if self.holes else integer
            forms.append({"type": "array", "items": item, "minItems": min(lengths), "maxItems": max(lengths)})
        return forms

    def from_text(self, value: Any) -> Any:
        if type(value) is int and not self.scalar:
            return [value]
        return value

    def retyped(self, value: Any) -> object:
        """Return the nearest integers: 2 for 2.0 or "2", and [2, 3] for [2.0, 3.0]."""
        is_list = type(value) is tuple
        if is_list and not self.lengths:
            return self._as_one_integer(value)
        try:
            integers = tuple(round(float(item)) for item in items(value))
        except (TypeError, ValueError, OverflowError):
            return None
        if len(integers) > 3:
            return None
        if self.scalar and not is_list:
            return self._clamped(integers[0])
        return self._clamped(integers)


@dataclass(frozen=True)
class Switch(Integers):
    """An integer that is 0 or 1. In text, each may also go by its name."""

    low: int = 0
    high: int = 1
    names: tuple[str, str] = ("false", "true")
    boolean: bool = False  # true and false are taken too

    def bounds(self) -> str:
        return f"0 ({self.names[0]}) or 1 ({self.names[1]})"

    def nouns(self) -> list[str]:
        integer = f"the integer {self.bounds()}"
        if self.boolean:
            return ["a boolean", integer]
        return [integer]

    def has_type(self, value: Any) -> bool:
        return type(value) is int or (type(value) is bool and self.boolean)

    def schemas(self, rank: int) -> list[Json]:
        forms = super().schemas(rank)
        if self.boolean:
            forms.insert(0, {"type": "boolean"})
        return forms

    def from_text(self, value: Any) -> Any:
        if type(value) not in (str, bool):
            return value
        word = str(value).lower()
        if word in TRUTH:
            word = "true" if TRUTH[word] else "false"
        names = [name.lower() for name in self.names]
        return names.index(word) if word in names else value

    def is_usable(self, value: Any) -> bool:
        return False

    def retyped(self, value: Any) -> object:
        return super().retyped(self.from_text(value))
