"""Parameters and shapes as text: as people type them into a query, a form or a command line, and back."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from poolserve.schemas.messages.tensors import varies
from poolserve.schemas.names import find_operator
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import show

LONGEST = 2000  # far above any real value; longer text goes to the rules unread
WORDS = {"true": True, "false": False, "none": None, "null": None}

_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.[0-9]*|\.?[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_TOKEN = re.compile(r"[()\[\],]|[^()\[\],\s]+")  # a bracket, a comma, or a word
_TIMES_BETWEEN_DIGITS = re.compile(r"(?<=[0-9]) ?[xX\N{MULTIPLICATION SIGN}] ?(?=[0-9])")  # as in 3 x 3
_TIMES_BETWEEN_SIZES = re.compile(r"(?<=[0-9A-Z?])[x\N{MULTIPLICATION SIGN}](?=[0-9A-Z?-])")  # as in Nx3xHxW
_SHAPE_CLASS = re.compile(r"^\s*(?:torch\.Size|TensorShape)\((.*)\)\s*$")
_SIZE_NAME = re.compile(r"\?|[^\W\d]\w*")
_CLOSERS = {"(": ")", "[": "]"}
_DEEPEST = 3  # brackets within brackets


def parse_params(operator: str, pairs: Iterable[tuple[str, str]]) -> Json:
    """Turn names and texts into parameters with JSON's types. A name that is repeated gives a list.

    `("kernel_size", "3x2")` gives `{"kernel_size": [3, 2]}`. A parameter whose text is empty is left out, and text
    that makes no sense is kept as it is, for the rules to refuse.
    """
    parameters = find_operator(operator).parameters()
    values_by_name: dict[str, list[Any]] = {}
    for written_name, text in pairs:
        if written_name in parameters and not text.strip():
            continue
        name = written_name.strip().removesuffix("[]")
        values_by_name.setdefault(name, []).append(_parse_value(text))

    params = {}
    for name, values in values_by_name.items():
        value = values[0] if len(values) == 1 else values
        if name in parameters:
            value = parameters[name].kind.from_text(value)
        params[name] = value
    return params


def parse_shape(text: str) -> list[int | str | None]:
    """Read a shape such as `1,3,224,224`, `1x3x224x224` or `torch.Size([1, 3, 224, 224])`, or raise `ValueError`.

    A size that varies is `?`, -1 or a name: `N,3,?` gives `["N", 3, None]`.
    """
    bare_text = _SHAPE_CLASS.sub(r"\1", text)
    value = _parse_value(_TIMES_BETWEEN_SIZES.sub(",", bare_text))
    sizes = value if isinstance(value, list) else [value]
    # A single word is more likely a mistake than the name of a shape's only size.
    is_enough = len(sizes) > 1 or any(type(size) is int for size in sizes)
    if not is_enough or not all(map(_is_size, sizes)):
        raise ValueError(f"{show(text)} is not a shape, such as 1,3,224,224 or N,3,H,W")
    return [None if size == "?" else size for size in sizes]


def _is_size(value: object) -> bool:
    if type(value) is str:
        return _SIZE_NAME.fullmatch(value) is not None
    return value is None or type(value) is int


def fixed_shape(text: str) -> list[int]:
    """Read a shape as `parse_shape` does, but refuse a size that varies."""
    shape = parse_shape(text)
    if any(map(varies, shape)):
        raise ValueError(f"{show(text)} has a size that varies, but here each must be a number, such as 1,3,224,224")
    return [int(size or 0) for size in shape]


def value_text(value: object, nested: bool = False) -> str:
    """Write a parameter's value so that `parse_params` reads it back: `[3, None]` as `3,none`, and `[3]` as `[3]`."""
    if isinstance(value, list | tuple):
        items = ",".join(value_text(item, nested=True) for item in value)
        needs_brackets = nested or len(value) < 2
        return f"[{items}]" if needs_brackets else items
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _parse_value(text: str) -> Any:
    """Return a number, a word or a list of them. Text that is none of these is returned as it is."""
    if len(text) > LONGEST:
        return text
    if text.isascii() and text.isdigit():
        return int(text)
    # NFKC turns the full-width digits, commas and brackets of Chinese keyboards into ASCII.
    clean = unicodedata.normalize("NFKC", text).strip().strip("'\"")
    if len(clean) > LONGEST:  # one character can become 18
        return text
    tokens = _TOKEN.findall(_TIMES_BETWEEN_DIGITS.sub(",", clean))
    try:
        values = _pop_list(tokens[::-1], closer=None, depth=0)
    except ValueError:
        return text
    if len(values) == 1 and tokens[-1] != ",":  # as in Python, `3,` is a list
        return values[0]
    return values


def _pop_list(stack: list[str], closer: str | None, depth: int) -> list[Any]:
    """Pop the items of one list, which commas or spaces separate, up to its closing bracket.

    The next token is the last of `stack`. The outermost list has no brackets, so its `closer` is None.
    """
    values: list[Any] = []
    while stack:
        token = stack.pop()
        if token == closer:
            return values
        if token in (",", ")", "]"):
            raise ValueError("an item is missing, or the brackets do not match")
        if token not in _CLOSERS:
            values.append(_parse_word(token))
        elif depth < _DEEPEST:
            values.append(_pop_list(stack, _CLOSERS[token], depth + 1))
        else:
            raise ValueError("the lists are nested too deeply")
        if stack and stack[-1] == ",":
            stack.pop()
    if closer is not None:
        raise ValueError("a bracket is not closed")
    return values


def _parse_word(word: str) -> int | float | str | None:
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    return WORDS.get(word.lower(), word)
