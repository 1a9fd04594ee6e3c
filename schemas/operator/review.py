"""Check one call against all of its operator's rules. Validation, pooling and the Pydantic models all come here."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from poolserve.kernels.plan import Plan
from poolserve.schemas.operator.common_rules import (
    INPUT_RULES,
    dtype_not_computed,
    known_parameters,
    output_fits_memory,
    required_parameters,
)
from poolserve.schemas.operator.declaration import Declaration
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.rules import (
    Cause,
    Fault,
    Level,
    Note,
    Rule,
    RuleError,
    Unusable,
    UnusableInput,
    Violation,
)

MOST_UNKNOWN_NAMES = 16  # so that a request with thousands of them gets a short answer


class Review:
    """The outcome of running an operator's rules on one call.

    The parameters go into an instance of the operator's model without Pydantic's validation, and the rules read them
    there. Each parameter's own rules run first, and then those on the input or on several parameters.

    A broken rule does not end the review. If its fault `spoils` a parameter or the input's shape, that is discarded,
    and any later rule that reads it is stopped by `Unusable` and skipped. So each mistake is reported once.
    Without a shape, the rules that read the input are skipped in the same way, and listed in `unchecked`.
    """

    def __init__(
        self,
        model: type[Declaration],
        params: Mapping[str, object],
        shape: Iterable[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        advice: bool = False,
        strict: bool = True,
        as_source: bool = False,
    ) -> None:
        """Run the rules.

        `advice` also runs those that can only give a note, and `as_source` those for the source of a translation.
        Without `strict`, a limit gives a note and not a violation.
        """
        self.violations: list[Violation] = []
        self.notes: list[Note] = []
        self.gaps: list[Note] = []  # those of the notes which say that the usual build gets this call wrong
        self.uncomputed: list[Violation] = []  # why poolserve cannot compute a call that the framework takes
        self.unchecked: list[str] = []  # the ids of the rules that need an input, if none was given

        values = {name: _normalise(params[name]) for name in model.parameters() if name in params}
        self.operator = model.unchecked(values)
        self.x = Input(self.operator, shape, dtype)
        self._strict = strict

        self._check_each_parameter(params)
        for rule in joint_rules(model, advice):
            if rule.per_param:
                for name in rule.params:
                    self._run(rule, name)
            else:
                self._run(rule)
        if as_source:
            for rule in model.source_rules:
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
        """Return the call's plan, or raise `RuleError` if it is illegal or poolserve cannot compute it."""
        if self.violations or self.uncomputed:
            raise RuleError(self.violations or self.uncomputed)
        return self.operator.lower(self.x)

    def _check_each_parameter(self, params: Mapping[str, object]) -> None:
        parameters = self.operator.parameters()
        defaults = self.operator.defaults()
        unknown_names = (name for name in params if name not in parameters)
        for name in islice(unknown_names, MOST_UNKNOWN_NAMES):
            self._run(known_parameters, name)
        for name, (kind, rules) in parameters.items():
            if name not in params:
                if name not in defaults:
                    self._run(required_parameters, name)
            elif params[name] is not None or not kind.nullable:
                for rule in rules:
                    self._run(rule)

    def _run(self, rule: Rule, *param_name: str) -> None:
        """Run one rule's check, and record its fault. Some checks take the name of the parameter to look at."""
        try:
            fault = rule.check(self.operator, self.x, *param_name)
        except UnusableInput:
            self._record_unchecked(rule)
            return
        except Unusable:
            return  # an earlier rule has reported the parameter that this one needs
        if fault is None:
            return
        self._record(rule, fault)
        if fault.spoils:
            self._discard(str(fault.param))

    def _record_unchecked(self, rule: Rule) -> None:
        rule_id = self.operator.id_of(rule)
        if not self.x.exists and rule_id not in self.unchecked:
            self.unchecked.append(rule_id)

    def _record(self, rule: Rule, fault: Fault) -> None:
        if rule.level is Level.ERROR or (rule.level is Level.LIMIT and self._strict):
            self.violations.append(self._violation(rule, fault))
            return
        note = Note(rule=self.operator.id_of(rule), message=fault.message)
        self.notes.append(note)
        if rule.cause is Cause.BUILD:
            self.gaps.append(note)
        if rule.level is Level.UNCOMPUTED:
            self.uncomputed.append(self._violation(rule, fault))

    def _violation(self, rule: Rule, fault: Fault) -> Violation:
        return Violation(
            rule=self.operator.id_of(rule),
            param=fault.param,
            error_type=self.operator.error_of(rule),
            message=fault.message,
            suggestion=fault.suggestion,
        )

    def _discard(self, param: str) -> None:
        if param == "input":
            self.x.discard_shape()
        else:
            self.operator.discard(param)


@cache
def joint_rules(model: type[Declaration], advice: bool) -> list[Rule]:
    """Return the rules on the input or on several parameters, in the order in which they run.

    Those that can only give a note need `advice`. They come last, when all that is unusable has been discarded.
    """
    rules = list(INPUT_RULES)
    if model.uncomputed_dtypes:
        rules.append(dtype_not_computed)
    rules += [*model.rules, output_fits_memory, *model.build_rules]

    ordered = [rule for rule in rules if rule.level is not Level.NOTE]
    if advice:
        ordered += [rule for rule in rules if rule.level is Level.NOTE]
    return ordered


def _normalise(value: object, depth: int = 2) -> object:
    """Turn lists into tuples, and NumPy's scalars into Python's. No parameter has lists more than two deep."""
    if type(value) is int:
        return value
    if isinstance(value, list | tuple) and depth:
        return tuple([_normalise(item, depth - 1) for item in value])
    if isinstance(value, np.generic):
        return value.item()
    return value
