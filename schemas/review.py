"""Run an operator's rules on a call, and report all that are broken at once."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from poolserve.kernels.plan import Plan
from poolserve.schemas.common_rules import known_parameters, required_parameters
from poolserve.schemas.inputs import Input
from poolserve.schemas.rules import Level, Note, Rule, RuleError, Unavailable, Violation

if TYPE_CHECKING:
    from poolserve.schemas.base import Operator

MOST_UNKNOWN_NAMES = 16


class Review:
    """The model is built unchecked and loses each field that proves unusable, which skips just the rules that read it.

    Without `advice`, rules that could only give a note are not run. Without `strict`, a limit is only a note.
    """

    def __init__(
        self,
        model: type["Operator"],
        params: Mapping[str, Any],
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        advice: bool = False,
        strict: bool = True,
    ) -> None:
        self.violations: list[Violation] = []
        self.notes: list[Note] = []
        self.unchecked: list[str] = []
        self.operator = _unchecked(model, params)
        self.x = Input(self.operator, shape, dtype)
        self._strict, self._has_input = strict, shape is not None
        self._check_each_parameter(params)
        for rule in model.joint_rules(advice):
            for name in zip(rule.params) if rule.each else [()]:
                self._run(rule, *name)

    def plan(self) -> Plan:
        if self.violations:
            raise RuleError(self.violations)
        return self.operator.lower(self.x)

    def _check_each_parameter(self, params: Mapping[str, Any]) -> None:
        parameters, values = self.operator.parameters(), vars(self.operator)
        for name in islice((name for name in params if name not in parameters), MOST_UNKNOWN_NAMES):
            self._run(known_parameters, name)
        for name, (kind, rules) in parameters.items():
            if name not in values:
                self._run(required_parameters, name)
            elif name in params and not (kind.nullable and values[name] is None):
                for rule in rules:
                    self._run(rule)

    def _run(self, rule: Rule, *name: str) -> None:
        operator = self.operator
        try:
            fault = rule.check(operator, self.x, *name)
        except Unavailable as missing:
            if not self._has_input and missing.args == ("input",) and operator.id_of(rule) not in self.unchecked:
                self.unchecked.append(operator.id_of(rule))
            return
        if fault is None:
            return
        if rule.level is Level.ERROR or (self._strict and rule.level is Level.LIMIT):
            details = {"param": fault.param, "message": fault.message, "suggestion": fault.suggestion}
            self.violations.append(Violation(rule=operator.id_of(rule), error_type=operator.error_of(rule), **details))
        else:
            self.notes.append(Note(rule=operator.id_of(rule), message=fault.message))
        if fault.spoils and fault.param == "input":
            del self.x.shape
        elif fault.spoils:
            del vars(operator)[str(fault.param)]


def _unchecked(model: type["Operator"], params: Mapping[str, Any]) -> "Operator":
    """As `model_construct`, which alone would take a third of a small request's time."""
    operator = model.__new__(model)
    given = {name: _plain(params[name]) for name in model.parameters() if name in params}
    object.__setattr__(operator, "__dict__", model.defaults() | given)
    object.__setattr__(operator, "__pydantic_fields_set__", set(given))
    return operator


def _plain(value: Any, depth: int = 2) -> Any:
    """Lists as tuples, and NumPy's scalars as Python's."""
    if isinstance(value, list | tuple) and depth:
        return tuple([item if type(item) is int else _plain(item, depth - 1) for item in value])
    return value.item() if isinstance(value, np.generic) else value
