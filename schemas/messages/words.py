"""The base of the enums in replies."""

from enum import StrEnum


class Word(StrEnum):
    """A member equals its word in the JSON, and also prints as that: a list of kinds shows as `['divisor']`."""

    def __repr__(self) -> str:
        return repr(self.value)
