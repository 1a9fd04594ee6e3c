"""The errors for a layer's text that cannot be read."""

import reprlib

from poolserve.schemas.operator.rules import RuleError, Violation

_SHORTENER = reprlib.Repr()
_SHORTENER.maxstring = 100


def unclear(message: str, param: str | None = None) -> RuleError:
    """Return the error for text that does not describe one pooling call completely."""
    return _error("poolserve.layer-text", message, param)


def ambiguous(message: str) -> RuleError:
    """Return the error for text that several frameworks take, with different results."""
    return _error("poolserve.layer-ambiguous", message, None)


def _error(rule: str, message: str, param: str | None) -> RuleError:
    return RuleError([Violation(rule=rule, param=param, error_type="ValueError", message=message)])


def quoted(code: str) -> str:
    """Return a piece of the user's code for a message: on one line, shortened and escaped."""
    return _SHORTENER.repr(" ".join(code.split()))
