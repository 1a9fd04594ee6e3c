"""Parameters and shapes as text: as people type them into a query, a form or a command line, and back."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.rules import show

LONGEST = 2000  # far above any real value; longer text goes to the rules unread
WORDS = {"true": True, "false": False, "none": None, "null": None}
INTEGER = re.compile(r"[+-]?[0-9]+")
FLOAT = re.compile(r"[+-]?(([0-9]+\.[0-9]*|\.?[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
TOKEN = re.compile(r"[()\[\],]|[^()\[\],\s]+")
TIMES = re.compile(r"(?<=[0-9]) ?[xX\N{MULTIPLICATION SIGN}] ?(?=[0-9])")
LETTERS_TIMES = re.compile(r"(?<=[0-9A-Z?])[x\N{MULTIPLICATION SIGN}](?=[0-9A-Z?-])")  # as in Nx3xHxW
NAME = re.compile(r"\?|[^\W\d]\w*")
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


def parse_shape(text: str) -> list[int | str | None]:
    """Such as `1,3,224,224`, `1x3x224x224` or `torch.Size([1, 3, 224, 224])`. `?`, -1 or a name may vary."""
    bare = re.sub(r"^\s*(torch\.Size|TensorShape)\((.*)\)\s*$", r"\2", text)
    value = _value(LETTERS_TIMES.sub(",", bare))
    shape = value if isinstance(value, list) else [value]
    sizes = [size for size in shape if type(size) is int]
    names = [size for size in shape if size is None or (type(size) is str and NAME.fullmatch(size))]
    if len(sizes) + len(names) < len(shape) or not (sizes or len(names) > 1):
        raise ValueError(f"{show(text)} is not a shape, such as 1,3,224,224 or N,3,H,W")
    return [None if size == "?" else size for size in shape]


def fixed_shape(text: str) -> list[int]:
    shape = parse_shape(text)
    if any(map(varies, shape)):
        raise ValueError(f"{show(text)} has a size that varies, but here each must be a number, such as 1,3,224,224")
    return [int(size or 0) for size in shape]


def value_text(value: Any, nested: bool = False) -> str:
    """A parameter's value as `parse_params` reads it back."""
    if isinstance(value, list | tuple):
        items = ",".join(value_text(item, nested=True) for item in value)
        return items if len(value) > 1 and not nested else f"[{items}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _value(text: str) -> Any:
    if len(text) > LONGEST:
        return text
    if text.isascii() and text.isdigit():
        return int(text)
    # NFKC turns the full-width digits, commas and brackets of Chinese keyboards into ASCII.
    clean = unicodedata.normalize("NFKC", text).strip().strip("'\"")
    if len(clean) > LONGEST:  # one character can become 18
        return text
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
