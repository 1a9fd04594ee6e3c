"""What a line holds beside its pooling call. A pad or a negation next to the call is refused, and the rest is noted."""

import ast
import re
from collections.abc import Iterator, Sequence

from poolserve.core.layers.source import Source, dotted_name, quoted, refusal
from poolserve.schemas.operator.rules import listed

_NEGATIONS = {"neg", "neg_", "negative", "negative_"}
_COLLECTING = {"add", "append", "add_module"}
# A word of a name: `ZeroPad2d` has Zero, Pad and d.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PAD_WORD = re.compile(r"(zero|constant|reflect|reflection|replication|circular|mirror|same)?pad(s|ding|der)?")
# Beside one of these, the name is of something else: `conv_pad` convolves, and `remove_padding` crops.
_NOT_PADDING = {"conv", "un", "no", "without", "remove", "strip", "crop", "trim"}
_ABOUT_PAD = (
    "pads next to the pooling, which no single call describes: a pad's cells count as input, unlike the layer's own"
    " padding. Give the pooling call alone, and pad the tensor yourself"
)
_ABOUT_NEGATION = (
    "negates next to the pooling, which no single call describes: between two negations, a maximum is a minimum."
    " Give the pooling call alone, and negate the tensor yourself"
)


def left_out(source: Source, pooling: ast.expr, inputs: Sequence[ast.expr]) -> list[str]:
    """Describe each part of the line that is not read. Raises `RuleError` for one that belongs to the pooling.

    `pooling` is the call with any application, as in `MaxPool2d(2)(x)`, and `inputs` are the tensors that it is given.
    """
    for neighbour in [*_before(source, pooling, inputs), *_after(source, pooling)]:
        if _is_pad(neighbour):
            raise refusal("layer-text", f"{quoted(source.text_of(neighbour))} {_ABOUT_PAD}")
        if _is_negation(neighbour):
            raise refusal("layer-text", f"{quoted(source.text_of(neighbour))} {_ABOUT_NEGATION}")
    parts = [f"{quoted(source.text_of(node))} before it" for node in inputs if dotted_name(node) is None]
    statement = _statement_of(source, pooling)
    whole = _computed_by(statement)
    if whole is not pooling and not _only_holds(whole, pooling, is_applied=bool(inputs)):
        parts.append(f"{quoted(source.text_around(pooling, whole))} around it")
    if others := [source.text_of(each) for each in source.tree.body if each is not statement]:
        parts.append(f"{quoted('; '.join(others))} beside it")
    return parts


def summary(parts: Sequence[str]) -> str:
    return (
        f"only the pooling call is read, so the input is what goes straight into it. Left out: {listed(parts, 'and')}"
    )


def _statement_of(source: Source, node: ast.AST) -> ast.stmt:
    """Return the outermost statement that holds the node."""
    while source.parents[node] is not source.tree:
        node = source.parents[node]
    assert isinstance(node, ast.stmt)
    return node


def _computed_by(statement: ast.stmt) -> ast.expr | ast.stmt:
    """Return the value that a statement assigns or returns, or the statement if it does more than that."""
    if isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return) and statement.value:
        return statement.value
    return statement


def _only_holds(whole: ast.AST, pooling: ast.expr, is_applied: bool) -> bool:
    """Return whether `whole` computes nothing: a comma after the call, or `model.add(layer)`."""
    if isinstance(whole, ast.Tuple):
        return whole.elts == [pooling]
    if isinstance(whole, ast.Call) and not is_applied:
        return _function_name(whole).lower() in _COLLECTING and whole.args[-1:] == [pooling]
    return False


def _before(source: Source, pooling: ast.expr, inputs: Sequence[ast.expr]) -> Iterator[ast.expr]:
    """Yield the steps that lead straight into the pooling: its input, and the layer or statement just before it."""
    for node in inputs[:1]:
        yield node
        while receiver := _receiver(node):  # as in F.pad(x, pads).float()
            node = receiver
            yield node
    if not inputs:
        yield from _previous_layer(source, pooling)
    statements = source.tree.body
    place = statements.index(_statement_of(source, pooling))
    if place and inputs and isinstance(previous := statements[place - 1], ast.Assign):
        assigned = [source.text_of(target) for target in previous.targets]
        if source.text_of(inputs[0]) in assigned:
            yield previous.value


def _previous_layer(source: Source, layer: ast.expr) -> list[ast.expr]:
    """Return the one before it in `Sequential(ZeroPad2d(1), MaxPool2d(3))` or in a list, if there is one."""
    parent = source.parents[layer]
    if isinstance(parent, ast.Call):
        row = parent.args
    elif isinstance(parent, ast.List | ast.Tuple):
        row = parent.elts
    else:
        return []
    if layer not in row:
        return []
    return row[: row.index(layer)][-1:]


def _after(source: Source, pooling: ast.expr) -> Iterator[ast.expr]:
    """Yield the steps that take the pooling's result straight: its indexing and methods, and then one more."""
    node = pooling
    while isinstance(parent := source.parents[node], ast.expr | ast.keyword):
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
    """Return what a method is called on, or what is indexed."""
    if isinstance(node, ast.Subscript):
        return node.value
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.value
    return None


def _function_name(node: ast.expr) -> str:
    """Return the last part of what is called: `ZeroPad2d` for `nn.ZeroPad2d(1)(x)`. Else it is empty."""
    if not isinstance(node, ast.Call):
        return ""
    function = node.func
    if isinstance(function, ast.Call):
        function = function.func
    if isinstance(function, ast.Attribute):
        return function.attr
    return dotted_name(function) or ""


def _is_pad(node: ast.expr) -> bool:
    words = [word.lower() for word in _WORD.findall(_function_name(node))]
    return any(map(_PAD_WORD.fullmatch, words)) and _NOT_PADDING.isdisjoint(words)


def _is_negation(node: ast.expr) -> bool:
    """Also `torch.neg(x)`, `x * -1` and `1 - x`."""
    match node:
        case ast.UnaryOp(op=ast.USub()) | ast.BinOp(left=ast.Constant(), op=ast.Sub()):
            return True
        case ast.BinOp(op=ast.Mult() | ast.Div()):
            return any(isinstance(side, ast.UnaryOp) and _is_negation(side) for side in (node.left, node.right))
    return _function_name(node).lower() in _NEGATIONS
