"""A call as people write or print it. It is parsed, and never evaluated."""

import ast
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from poolserve.schemas.layers.names import Spelling
from poolserve.schemas.operator.rules import RuleError, Violation, listed, show
from poolserve.schemas.tensors.npy import PARSER_LOCK
from poolserve.schemas.text import LONGEST, WORDS

_PRINTED = re.compile(r"^\s*(?:\(\w+\):)?\s*(?:([\w.]+)<(.*)>\s*$)?", re.DOTALL)  # older MindSpore prints <...>
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_INFINITY = re.compile(r"(-?)(?:(?:\w+\.)?inf|float\('\+?(-?)inf(?:inity)?'\))", re.IGNORECASE)
_PRINTED_WORDS = ("VALID", "SAME", "PAD", "NCHW", "NHWC")
_NOT_PARAMETERS = {"name", "dtype", "trainable", "input_shape"}  # Keras and TensorFlow take these too
_TENSOR_NAMES = {"x", "input", "inputs", "input_x", "value", "indices"}
_NAME = re.compile(r"[\w.]+")
_EXAMPLE = "torch.nn.MaxPool2d(3, 2)"
_ALPHA_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")


def refusal(rule: str, message: str, param: str | None = None) -> RuleError:
    return RuleError([Violation(rule=f"poolserve.{rule}", param=param, error_type="ValueError", message=message)])


class Variable(NamedTuple):
    """An argument that is no literal."""

    text: str


class WrittenCall(NamedTuple):
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}

    def params(self, spelling: Spelling, more: Mapping[str, Any]) -> dict[str, Any]:
        """By name, as this spelling reads them. `more` adds to them, and gives the values of variables."""
        arguments, order = list(self.arguments), spelling.order
        for _ in range(spelling.tensors):
            arguments = arguments[isinstance(next(iter(arguments), None), Variable) :]
        if spelling.name == "mindspore.nn.MaxPool3d" and not isinstance([*arguments, "", "", ""][2], str):
            order = _ALPHA_ORDER  # where the third argument is not `pad_mode`
        if len(arguments) > len(order):
            takes = f"only {listed(order, 'and')}" if order else "its parameters by name only"
            raise refusal("layer-text", f"{spelling.name} is given {len(arguments)} values, but takes {takes}")
        ignored = _TENSOR_NAMES if spelling.tensors else set()
        ignored = ignored | _NOT_PARAMETERS if spelling.model.framework.prefix in ("tf", "keras") else ignored
        keywords = [pair for pair in self.keywords.items() if pair[0] not in ignored]
        params: dict[str, Any] = {}
        for name, value in [*zip(order, arguments, strict=False), *keywords, *more.items()]:
            if not isinstance(params.get(name, Variable("")), Variable) and params[name] != value:
                raise refusal("layer-text", f"{name} is given twice: as {show(params[name])} and {show(value)}", name)
            params[name] = value
        return _without_variables(params, spelling)


def _without_variables(params: dict[str, Any], spelling: Spelling) -> dict[str, Any]:
    if params.get("pad_mode") == Variable("PAD") and "padding" not in params:
        example = f"{spelling.name}(3, 2, 'pad', padding=1)"
        message = f"MindSpore does not print a layer's padding and its other options; write the call, such as {example}"
        raise refusal("layer-text", message, "padding")
    for name, value in params.items():
        if isinstance(value, Variable) and value.text not in _PRINTED_WORDS:
            message = f"{name} is {show(value.text)}, which is not evaluated; write its value, such as {name}=2"
            raise refusal("layer-text", message, name)
    return {name: value.text if isinstance(value, Variable) else value for name, value in params.items()}


def parse(text: str) -> WrittenCall:
    """A name, or a line that holds one pooling call: `self.pool = nn.MaxPool2d(2)` or `(pool): MaxPool2d(...)`."""
    if len(text) > LONGEST or not re.search("[(<]", text := unicodedata.normalize("NFKC", text)):
        return WrittenCall(text.strip())
    source = _PRINTED.sub(lambda found: f"{found[1]}({found[2]})" if found[1] else "", text.translate(_QUOTES), 1)
    try:
        with PARSER_LOCK:
            tree = ast.parse(source)
        every = [
            node for node in ast.walk(tree) if isinstance(node, ast.Call) and _NAME.fullmatch(ast.unparse(node.func))
        ]
        # A name may be misspelt, and then gets a suggestion.
        calls = [node for node in every if "pool" in ast.unparse(node.func).rpartition(".")[2].lower()] or every[:1]
        if len(calls) == 1:
            keywords = {each.arg or "**": _literal(each.value) for each in calls[0].keywords}
            return WrittenCall(ast.unparse(calls[0].func), tuple(map(_literal, calls[0].args)), keywords)
        why = f"holds {len(calls) or 'no'} pooling calls"
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        why = "is not a whole Python call"
    raise refusal("layer-text", f"{show(text)} {why}; give a name or one call, such as {_EXAMPLE}")


def _literal(node: ast.expr) -> Any:
    """As it would be in JSON."""
    text = ast.unparse(node)
    if isinstance(node, ast.Tuple | ast.List):
        values = list(map(_literal, node.elts))
        return Variable(text) if any(isinstance(each, Variable) for each in values) else values
    if found := _INFINITY.fullmatch(text):
        return "-" * (bool(found[1]) != bool(found[2])) + "Infinity"
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float | str | None):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = _literal(node.operand)
        return -value if type(value) in (int, float) else Variable(text)
    return WORDS.get(text, Variable(text))
