"""Lays out Python source: literals, calls, lists and whole files."""

import itertools
import re
from collections.abc import Sequence

from poolserve.porting.codegen.expressions import Expression

INDENT = "    "
_LINE_LENGTH = 110
_LONGEST_INLINE_ITEM = 89
_INFINITIES = {"Infinity": 'float("inf")', "-Infinity": 'float("-inf")'}  # steps hold them as JSON does
_PLAIN_WORD = re.compile(r"[\w.]+", re.ASCII)


def literal(value: object) -> str:
    """Return a value as Python source. Lists become tuples, which every framework takes: `[3]` gives `(3,)`."""
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, list | tuple):
        if len(value) == 1:
            return f"({literal(value[0])},)"
        return f"({', '.join(map(literal, value))})"
    if isinstance(value, str):
        if value in _INFINITIES:
            return _INFINITIES[value]
        if _PLAIN_WORD.fullmatch(value):
            return f'"{value}"'
    # This escapes any other text. A size's name comes from the user, and must stay within its quotes.
    return ascii(value)


def call_text(start: str, arguments: Sequence[str], indent: str = "") -> str:
    """Return `start(arguments)`, with the arguments on a line of their own if it would be long.

    `indent` is that of the line on which the caller puts the text.
    """
    joined = ", ".join(arguments)
    line = f"{start}({joined})"
    if len(indent) + len(line) <= _LINE_LENGTH:
        return line
    return f"{start}(\n{indent}{INDENT}{joined}\n{indent})"


def collection_text(start: str, items: Sequence[str], end: str) -> str:
    """Return a list or a dict with one item to a line. A lone short item stays on the first line."""
    if len(items) == 1 and "\n" not in items[0] and len(items[0]) <= _LONGEST_INLINE_ITEM:
        return f"{start}{items[0]}{end}"
    lines = [f"{INDENT}{item}," for item in items]
    return "\n".join([start, *lines, end])


def file_text(import_line: str, blocks: Sequence[str]) -> str:
    """Return a file of statements and functions. It imports NumPy too, if they use it."""
    text = import_line
    if any("np." in block for block in blocks):
        text = f"import numpy as np\n{import_line}"
    for previous, block in itertools.pairwise([import_line, *blocks]):
        if _is_function(block) or _is_function(previous):
            blank_lines = 2
        elif previous == import_line:
            blank_lines = 1
        else:
            blank_lines = 0
        text += "\n" * (blank_lines + 1) + block
    return text + "\n"


def _is_function(block: str) -> bool:
    return block.startswith("def ")
