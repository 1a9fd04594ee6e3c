"""What a line holds beside its pooling call. A pad or a negation next to the call is refused, and the rest is noted."""

import ast
import re
from collections.abc import Iterator, Sequence

from poolserve.core.layers.refusals import quoted, unclear
from poolserve.core.layers.source import Source, dotted_name
from poolserve.schemas.operator.rules import Note, listed

_NEGATING_FUNCTIONS = {"neg", "neg_", "negative", "negative_"}
_COLLECTING_METHODS = {"add", "append", "add_module"}
# A word of a name: `ZeroPad2d` has Zero, Pad and d.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PAD_WORD = re.compile(r"(zero|constant|reflect|reflection|replication|circular|mirror|same)?pad(s|ding|der)?")
# Beside one of these words, the name is of something else: `conv_pad` convolves, and `remove_padding` crops.
_NOT_PADDING = {"conv", "un", "no", "without", "remove", "strip", "crop", "trim"}
_ABOUT_PAD = (
    "pads next to the pooling, which no single call describes: a pad's cells count as input, unlike the layer's own"
    " padding. Give the pooling call alone, and pad the tensor yourself"
)
_ABOUT_NEGATION = (
    "negates next to the pooling, which no single call describes: between two negations, a maximum is a minimum."
    " Give the pooling call alone, and negate the tensor yourself"
)


def left_out(source: Source, pooling: ast.expr, tensors: Sequence[ast.expr]) -> list[str]:
    """Describe each part of the line that is not read. Raises `RuleError` for one that belongs to the pooling.

    `pooling` is the call with any application, as in `MaxPool2d(2)(x)`, and `tensors` are what it is given.
    `F.relu(F.max_pool2d(x[1:], 2))` gives "'x[1:]' before it" and "'F.relu(...)' around it".
    """
    _check_neighbours(source, pooling, tensors)
    parts = []
    for tensor in tensors:
        if dotted_name(tensor) is None:
            parts.append(f"{quoted(source.text_of(tensor))} before it")

    statement = source.statement_of(pooling)
    computed = _computed_by(statement)
    if not _computes_only(computed, pooling, is_applied=bool(tensors)):
        parts.append(f"{quoted(source.text_around(pooling, computed))} around it")

    other_statements = [source.text_of(other) for other in source.tree.body if other is not statement]
    if other_statements:
        parts.append(f"{quoted('; '.join(other_statements))} beside it")
    return parts


def note_on(parts: Sequence[str]) -> Note:
    """Return the note that tells the user which parts of a line were left out."""
    opening = "only the pooling call is read, so the input is what goes straight into it"
    return Note(rule="poolserve.left-out", message=f"{opening}. Left out: {listed(parts, 'and')}")


def _computed_by(statement: ast.stmt) -> ast.expr | ast.stmt:
    """Return the value that a statement assigns or returns, or the statement if it does more than that."""
    if isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return) and statement.value:
        return statement.value
    return statement


def _computes_only(node: ast.AST, pooling: ast.expr, is_applied: bool) -> bool:
    """Return whether the node is the pooling, or merely holds it: as `layer,` and `model.add(layer)` do."""
    if node is pooling:
        return True
    if isinstance(node, ast.Tuple):
        return node.elts == [pooling]
    if isinstance(node, ast.Call) and not is_applied:
        return _function_name(node).lower() in _COLLECTING_METHODS and node.args[-1:] == [pooling]
    return False


def _check_neighbours(source: Source, pooling: ast.expr, tensors: Sequence[ast.expr]) -> None:
    """Refuse a pad or a negation just before or after the pooling. People mean those as a part of it."""
    before = _steps_to_input(source, tensors[0]) if tensors else _previous_layer(source, pooling)
    for neighbour in [*before, *_steps_after(source, pooling)]:
        if _is_pad(neighbour):
            raise unclear(f"{quoted(source.text_of(neighbour))} {_ABOUT_PAD}")
        if _is_negation(neighbour):
            raise unclear(f"{quoted(source.text_of(neighbour))} {_ABOUT_NEGATION}")


def _steps_to_input(source: Source, tensor: ast.expr) -> Iterator[ast.expr]:
    """Yield the expressions that lead straight to the pooling's input.

    For `F.pad(x, pads).float()` they are that, `F.pad(x, pads)` and `F`. For `x`, they are that and the value that the
    statement before assigns to it.
    """
    step: ast.expr | None = tensor
    while step is not None:
        yield step
        step = _receiver(step)

    statements = source.tree.body
    position = statements.index(source.statement_of(tensor))
    if position == 0:
        return
    previous = statements[position - 1]
    if isinstance(previous, ast.Assign) and source.text_of(tensor) in map(source.text_of, previous.targets):
        yield previous.value


def _previous_layer(source: Source, layer: ast.expr) -> Iterator[ast.expr]:
    """Yield the layer before this one, if there is one: `ZeroPad2d(1)` in `Sequential(ZeroPad2d(1), layer)`."""
    parent = source.parents[layer]
    if isinstance(parent, ast.Call):
        siblings = parent.args
    elif isinstance(parent, ast.List | ast.Tuple):
        siblings = parent.elts
    else:
        return
    if layer in siblings[1:]:
        yield siblings[siblings.index(layer) - 1]


def _steps_after(source: Source, pooling: ast.expr) -> Iterator[ast.expr]:
    """Yield the expressions that take the pooling's result: its indexing and its methods, and then one more.

    For `conv(-pool(x)[0])` they are `pool(x)[0]` and `-pool(x)[0]`.
    """
    node = pooling
    while True:
        parent = source.parents[node]
        if isinstance(parent, ast.keyword):
            parent = source.parents[parent]
        if not isinstance(parent, ast.expr):
            return
        yield parent
        is_called = isinstance(parent, ast.Call) and parent.func is node
        if not is_called and not isinstance(parent, ast.Attribute | ast.Subscript):
            return
        node = parent


def _receiver(node: ast.expr) -> ast.expr | None:
    """Return what a method is called on, or what is indexed: `x` for `x.float()` and for `x[0]`."""
    if isinstance(node, ast.Subscript):
        return node.value
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value
    return None


def _function_name(node: ast.expr) -> str:
    """Return the last part of what is called: `ZeroPad2d` for `nn.ZeroPad2d(1)(x)`. It is empty if nothing is."""
    if not isinstance(node, ast.Call):
        return ""
    function = node.func
    if isinstance(function, ast.Call):
        function = function.func
    if isinstance(function, ast.Attribute):
        return function.attr
    return dotted_name(function) or ""


def _is_pad(node: ast.expr) -> bool:
    """Return whether the node calls something whose name says that it pads, such as `self.pad` or `ZeroPad2d`."""
    words = [word.lower() for word in _WORD.findall(_function_name(node))]
    return any(map(_PAD_WORD.fullmatch, words)) and _NOT_PADDING.isdisjoint(words)


def _is_negation(node: ast.expr) -> bool:
    """Return whether the node turns the order of values around, as `-x`, `1 - x`, `x * -1` and `x.neg()` do."""
    match node:
        case ast.UnaryOp(op=ast.USub()) | ast.BinOp(left=ast.Constant(), op=ast.Sub()):
            return True
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            return any(isinstance(side, ast.UnaryOp) and _is_negation(side) for side in (node.left, node.right))
    return _function_name(node).lower() in _NEGATING_FUNCTIONS
