"""Which of several translations of one layer is the best."""

from collections.abc import Mapping

from poolserve.schemas.translation import Translation
from poolserve.schemas.validation import find_operator

_VERDICTS = ("exact", "approximate", "impossible")


def best(source: str, by_target: Mapping[str, Translation]) -> Translation:
    """The most exact, then the shortest, then one of the source's own kind: a lucky match fails at another shape."""
    own = find_operator(source)

    def distance(name: str) -> tuple[int, ...]:
        target, found = find_operator(name), by_target[name]
        other_reduction = set(own.reductions).isdisjoint(target.reductions)
        other_windows = (None in own.roundings) != (None in target.roundings)
        return _VERDICTS.index(found.verdict), len(found.steps), other_reduction, other_windows

    return by_target[min(by_target, key=distance)]
