"""Parameters as people type them into a query, a form or a command line."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from poolserve.schemas.validation import find_operator

LONGEST = 2000  # far above any real value; longer text goes to the rules unread
WORDS = {"true": True, "false": False, "none": None, "null": None}
INTEGER = re.compile(r"[+-]?[0-9]+")
FLOAT = re.compile(r"[+-]?(([0-9]+\.[0-9]*|\.?[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
TOKEN = re.compile(r"[()\[\],]|[^()\[\],\s]+")
TIMES = re.compile(r"(?<=[0-9]) ?[xX\N{MULTIPLICATION SIGN}] ?(?=[0-9])")
CLOSERS = {"(": ")", "[": "]"}


def parse_params(operator: str, pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Text as JSON-typed parameters. Empty text is left out, and odd text is kept for the rules to refuse."""
    parameters = find_operator(operator).parameters()
    grouped: dict[str, list[Any]] = {}
    for name, text in pairs:
        if text.strip() or name not in parameters:
            grouped.setdefault(name.strip().removesuffix("[]"), []).append(_value(text))
    params = {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}
    return {
        name: parameters[name].kind.from_text(value) if name in parameters else value for name, value in params.items()
    }


def _value(text: str) -> Any:
    if len(text) > LONGEST:
        return text
    if text.isascii() and text.isdigit():
        return int(text)
    # NFKC turns the full-width digits, commas and brackets of Chinese keyboards into ASCII.
    clean = unicodedata.normalize("NFKC", text).strip().strip("'\"")
    tokens = TOKEN.findall(TIMES.sub(",", clean))
    try:
        values = _sequence(tokens[::-1], None, depth=3)
    except ValueError:
        return text
    return values[0] if len(values) == 1 and tokens[-1] != "," else values


def _sequence(tokens: list[str], closer: str | None, depth: int) -> list[Any]:
    """Pop the items of one list, which commas or spaces separate, up to its closing bracket."""
    values: list[Any] = []
    while (token := tokens.pop() if tokens else None) != closer:
        if token in (None, ",", ")", "]") or (token in CLOSERS and not depth):
            raise ValueError("unbalanced brackets or a missing item")
        values.append(_sequence(tokens, CLOSERS[token], depth - 1) if token in CLOSERS else _word(str(token)))
        if tokens and tokens[-1] == ",":
            tokens.pop()
    return values


def _word(word: str) -> Any:
    if INTEGER.fullmatch(word):
        return int(word)
    return float(word) if FLOAT.fullmatch(word) else WORDS.get(word.lower(), word)
