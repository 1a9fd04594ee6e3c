"""The value of one written argument, as far as it can be known without evaluating anything."""

import ast
import re
from typing import Any, NamedTuple

from poolserve.core.layers.refusals import unclear
from poolserve.core.layers.source import Source
from poolserve.core.text import WORDS
from poolserve.schemas.operator.rules import show

# Such as `inf`, `math.inf` or `float("-inf")`.
_INFINITY = re.compile(r"(?:\w+\.)?inf|float\(\s*['\"]\+?(?P<minus>-?)inf(?:inity)?['\"]\s*\)", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Variable(NamedTuple):
    """An argument that is not a literal, such as `x` or `size // 2`."""

    text: str


def read_literal(source: Source, node: ast.expr) -> Any:
    """Return an argument's value as it would be in JSON, or a `Variable`.

    `(3, -1)` gives `[3, -1]`, and `(3, k)` gives `Variable("(3, k)")`.
    """
    text = source.text_of(node)
    if isinstance(node, ast.Tuple | ast.List):
        items = [read_literal(source, item) for item in node.elts]
        if any(isinstance(item, Variable) for item in items):
            return Variable(text)
        return items
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        if _SURROGATE.search(node.value):
            raise unclear(f"{show(node.value)} holds a lone surrogate, which is not a character")
        return node.value
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float | None):
        return node.value
    number = _signed_number(source, node)
    if number is not None:
        return number
    return WORDS.get(text, Variable(text))


def _signed_number(source: Source, node: ast.expr) -> float | str | None:
    """Return a number or an infinity after any minus signs, else None. `-math.inf` gives "-Infinity", as in JSON."""
    sign = 1
    while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        sign = -sign
        node = node.operand
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and not isinstance(node.value, bool):
        return sign * node.value
    infinity = _INFINITY.fullmatch(source.text_of(node))
    if not infinity:
        return None
    if infinity["minus"]:
        sign = -sign
    return "Infinity" if sign > 0 else "-Infinity"
