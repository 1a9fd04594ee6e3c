"""A line of code as a syntax tree. It is parsed and never evaluated, and reading it takes time linear in its length."""

import ast
import itertools

from poolserve.core.tensors.npy import PARSER_LOCK

_Located = ast.expr | ast.stmt | ast.keyword  # the nodes that know where in the text they lie


class Source:
    """A syntax tree that knows each node's parent and text. Making one raises whatever `ast.parse` does."""

    def __init__(self, code: str) -> None:
        self._bytes = code.encode()  # the tree counts columns in UTF-8
        lines = self._bytes.splitlines(keepends=True)
        self._line_starts = [0, *itertools.accumulate(map(len, lines))]
        with PARSER_LOCK:
            self.tree = ast.parse(code)
        self.nodes = list(ast.walk(self.tree))  # outer ones first
        self.parents: dict[ast.AST, ast.AST] = {}
        for node in self.nodes:
            for child in ast.iter_child_nodes(node):
                self.parents[child] = node

    def text_of(self, node: _Located) -> str:
        """Return the node as it was written. It is cut from the line, as `ast.unparse` would visit all below it."""
        start, end = self._span(node)
        return self._bytes[start:end].decode()

    def text_around(self, inner: ast.expr, outer: ast.expr | ast.stmt) -> str:
        """Return the text of `outer` with `inner` cut out: `F.relu(...)` for `F.relu(F.max_pool2d(x, 2))`."""
        start, end = self._span(outer)
        cut_start, cut_end = self._span(inner)
        return (self._bytes[start:cut_start] + b"..." + self._bytes[cut_end:end]).decode()

    def statement_of(self, node: ast.AST) -> ast.stmt:
        """Return the outermost statement that holds the node."""
        while self.parents[node] is not self.tree:
            node = self.parents[node]
        assert isinstance(node, ast.stmt)
        return node

    def _span(self, node: _Located) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        return start, end


def dotted_name(node: ast.AST) -> str | None:
    """Return a name such as `torch.nn.MaxPool2d`, or None if the node is any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return None
    return ".".join([node.id, *reversed(parts)])
