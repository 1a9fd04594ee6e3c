"""Run an operator's rules on a call, and report all that are broken at once."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from poolserve.kernels.plan import Plan
from poolserve.schemas.operator.common_rules import (
    INPUT_RULES,
    dtype_missing_on_cpu,
    dtype_not_computed,
    empty_batch_refused,
    known_parameters,
    output_fits_memory,
    required_parameters,
)
from poolserve.schemas.operator.declaration import Declaration
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.rules import Cause, Level, Note, Rule, RuleError, Unusable, Violation

MOST_UNKNOWN_NAMES = 16


class Review:
    """Builds the model unchecked, and deletes each invalid field. Reading one raises `Unusable`, which skips that rule.

    Without `advice`, rules that could only give a note are not run. Without `strict`, a limit is only a note.
    """

    def __init__(
        self,
        model: type[Declaration],
        params: Mapping[str, Any],
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        advice: bool = False,
        strict: bool = True,
        as_source: bool = False,
    ) -> None:
        self.violations: list[Violation] = []
        self.notes: list[Note] = []
        self.gaps: list[Note] = []  # the notes which say that the usual build gets this call wrong
        self.uncomputed: list[Violation] = []
        self.unchecked: list[str] = []
        self.operator = _unchecked(model, params)
        self.x = Input(self.operator, shape, dtype)
        self._strict, self._has_input = strict, shape is not None
        self._check_each_parameter(params)
        for rule in joint_rules(model, advice):
            for name in zip(rule.params) if rule.each else [()]:
                self._run(rule, *name)
        for rule in model.source_rules if as_source else ():
            self._run(rule)

    @property
    def runs(self) -> bool:
        """Whether the call is legal, and both poolserve and the usual build get it right. It needs `advice`."""
        return not (self.violations or self.uncomputed or self.gaps)

    def notes_of(self, rule: Rule) -> list[Note]:
        """Return the notes that this rule gave."""
        rule_id = self.operator.id_of(rule)
        return [note for note in self.notes if note.rule == rule_id]

    def plan(self) -> Plan:
        if self.violations or self.uncomputed:
            raise RuleError(self.violations or self.uncomputed)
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
        except Unusable as missing:
            if not self._has_input and missing.args == ("input",) and operator.id_of(rule) not in self.unchecked:
                self.unchecked.append(operator.id_of(rule))
            return
        if fault is None:
            return
        is_broken = rule.level is Level.ERROR or (self._strict and rule.level is Level.LIMIT)
        if is_broken or rule.level is Level.UNCOMPUTED:
            details = {"param": fault.param, "message": fault.message, "suggestion": fault.suggestion}
            found = Violation(rule=operator.id_of(rule), error_type=operator.error_of(rule), **details)
            (self.violations if is_broken else self.uncomputed).append(found)
        if not is_broken:
            self.notes.append(note := Note(rule=operator.id_of(rule), message=fault.message))
            self.gaps += [note] * (rule.cause is Cause.BUILD)
        if fault.spoils and fault.param == "input":
            del self.x.shape
        elif fault.spoils:
            del vars(operator)[str(fault.param)]


@cache
def joint_rules(model: type[Declaration], advice: bool) -> list[Rule]:
    """The rules on the input or on several parameters, in the order in which they run."""
    rules = [*INPUT_RULES, *[dtype_not_computed] * bool(model.uncomputed_dtypes), *model.rules, output_fits_memory]
    rules += [dtype_missing_on_cpu] * (model.cpu_dtypes is not Declaration.cpu_dtypes)
    rules += [empty_batch_refused] * (model.takes_empty_batch is not Declaration.takes_empty_batch)
    # Notes come last, so that they read nothing that another rule has yet to find broken.
    notes = [rule for rule in rules if rule.level is Level.NOTE]
    return [rule for rule in rules if rule not in notes] + notes * advice


@cache
def _with_defaults(model: type[Declaration]) -> Declaration:
    return model.model_construct()


def _unchecked(model: type[Declaration], params: Mapping[str, Any]) -> Declaration:
    """A copy of a kept instance, which is several times quicker than `model_construct`."""
    given = {name: _plain(params[name]) for name in model.parameters() if name in params}
    return _with_defaults(model).model_copy(update=given)


def _plain(value: Any, depth: int = 2) -> Any:
    """Lists as tuples, and NumPy's scalars as Python's."""
    if isinstance(value, list | tuple) and depth:
        return tuple([item if type(item) is int else _plain(item, depth - 1) for item in value])
    return value.item() if isinstance(value, np.generic) else value
