"""A call's arguments as they were written, and the parameters that they are to one operator."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from poolserve.core.layers.conventions import TENSOR_KEYWORDS, UNQUOTED_WORDS, conventions_of
from poolserve.core.layers.literals import Variable
from poolserve.core.layers.refusals import unclear
from poolserve.schemas.names import Spelling
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import listed, show

_NamedValues = list[tuple[str, Any]]


class WrittenCall(NamedTuple):
    """A call whose values are as in JSON, or are a `Variable`."""

    name: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}

    def params(self, spelling: Spelling, further_params: Mapping[str, Any]) -> Json:
        """Return the parameters by name, as this spelling of an operator reads them, or raise `RuleError`.

        Further parameters add to them, and give the values of variables. `F.max_pool2d(x, k, 2)` with a further
        `kernel_size=3` gives `{"kernel_size": 3, "stride": 2}`.
        """
        params: Json = {}
        for name, value in [*self._by_position(spelling), *self._by_keyword(spelling), *further_params.items()]:
            is_known = name in params and not isinstance(params[name], Variable)
            if is_known and params[name] != value:
                raise unclear(f"{name} is given twice: as {show(params[name])} and {show(value)}", name)
            params[name] = copy.deepcopy(value)  # this call is cached, so callers must not get its own lists
        _check_nothing_is_hidden(params, spelling)
        return {name: _known_value(name, value) for name, value in params.items()}

    def _by_position(self, spelling: Spelling) -> _NamedValues:
        """Name the positional arguments. The variables that stand for a function's tensors are skipped."""
        values = list(self.arguments)
        for _ in range(spelling.tensors):
            if values and isinstance(values[0], Variable):
                del values[0]
        names = _order_of(spelling, values)
        if len(values) > len(names):
            takes = f"only {listed(names, 'and')}" if names else "its parameters by name only"
            raise unclear(f"{spelling.name} is given {len(values)} values, but takes {takes}")
        return list(zip(names, values, strict=False))

    def _by_keyword(self, spelling: Spelling) -> _NamedValues:
        """Return the keyword arguments that are parameters."""
        ignored = conventions_of(spelling.model).ignored_keywords
        if spelling.tensors:
            ignored |= TENSOR_KEYWORDS
        return [(name, value) for name, value in self.keywords.items() if name not in ignored]


def _order_of(spelling: Spelling, values: list[Any]) -> tuple[str, ...]:
    """Return the names of the positional arguments: today's, unless the values only fit an earlier release's."""
    older = conventions_of(spelling.model).older_orders.get(spelling.name)
    if older and len(values) > older.string_position and not isinstance(values[older.string_position], str):
        return older.names
    return spelling.order


def _check_nothing_is_hidden(params: Json, spelling: Spelling) -> None:
    """Refuse a print that shows that an option was set, but not to what: `pad_mode=PAD` without any `padding`."""
    style = conventions_of(spelling.model).print_style
    if not style or not style.hiding_word:
        return
    hiding = style.hiding_word
    if params.get(hiding.keyword) == Variable(hiding.word) and hiding.hidden_option not in params:
        raise unclear(hiding.advice.format(name=spelling.name), hiding.hidden_option)


def _known_value(name: str, value: Any) -> Any:
    """Return a literal as it is, and a printed word such as `SAME` as a string. Any other variable is refused."""
    if not isinstance(value, Variable):
        return value
    if value.text in UNQUOTED_WORDS:
        return value.text
    raise unclear(f"{name} is {show(value.text)}, which is not evaluated; write its value, such as {name}=2", name)
