"""A line of code as a syntax tree. It is parsed and never evaluated, and reading it takes time linear in its length."""

import ast
import itertools
import reprlib

from poolserve.core.tensors.npy import PARSER_LOCK
from poolserve.schemas.operator.rules import RuleError, Violation

_QUOTED = reprlib.Repr()
_QUOTED.maxstring = 100


def refusal(rule: str, message: str, param: str | None = None) -> RuleError:
    return RuleError([Violation(rule=f"poolserve.{rule}", param=param, error_type="ValueError", message=message)])


def quoted(code: str) -> str:
    """Return a piece of the user's code for a message: on one line, shortened and escaped."""
    return _QUOTED.repr(" ".join(code.split()))


def dotted_name(node: ast.AST) -> str | None:
    """Return a name such as `torch.nn.MaxPool2d`, or None if the node is any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return None
    return ".".join([node.id, *reversed(parts)])


class Source:
    """Raises what `ast.parse` does. A node's text is cut from the line, as `ast.unparse` would visit all below it."""

    def __init__(self, code: str) -> None:
        self._bytes = code.encode()  # the tree counts columns in UTF-8
        lines = self._bytes.splitlines(keepends=True)
        self._line_starts = [0, *itertools.accumulate(map(len, lines))]
        with PARSER_LOCK:
            self.tree = ast.parse(code)
        self.nodes: list[ast.AST] = [self.tree]  # outer ones first
        self.parents: dict[ast.AST, ast.AST] = {}
        for node in self.nodes:
            for child in ast.iter_child_nodes(node):
                self.nodes.append(child)
                self.parents[child] = node

    def text_of(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        start, end = self._span(node)
        return self._bytes[start:end].decode()

    def text_around(self, inner: ast.expr, outer: ast.expr | ast.stmt) -> str:
        """Return the text of `outer` with `inner` cut out: `F.relu(...)` for `F.relu(F.max_pool2d(x, 2))`."""
        start, end = self._span(outer)
        cut_start, cut_end = self._span(inner)
        return (self._bytes[start:cut_start] + b"..." + self._bytes[cut_end:end]).decode()

    def _span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        return start, end
