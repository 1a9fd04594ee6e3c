"""A call as people write or print it, and its arguments by name."""

import ast
import copy
import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from poolserve.core.layers import surroundings
from poolserve.core.layers.source import Source, dotted_name, quoted, refusal
from poolserve.core.text import LONGEST, WORDS
from poolserve.schemas.names import Spelling, readings
from poolserve.schemas.operator.rules import Note, listed, show

_LABEL = re.compile(r"\(\w+\):\s*")  # of a layer in a printed model
_ANGLED = re.compile(r"([\w.]+)<(.*)>", re.DOTALL)  # as older MindSpore prints a layer
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_INFINITY = re.compile(r"(?:\w+\.)?inf|float\(\s*['\"]\+?(-?)inf(?:inity)?['\"]\s*\)", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_PRINTED_WORDS = ("VALID", "SAME", "PAD", "NCHW", "NHWC")
_NOT_PARAMETERS = {"name", "dtype", "trainable", "input_shape"}  # Keras and TensorFlow take these too
_TENSOR_NAMES = {"x", "input", "inputs", "input_x", "value", "indices"}
_APPLYING = {"forward", "call", "construct", "__call__"}
_EXAMPLE = "torch.nn.MaxPool2d(3, 2)"
_ALPHA_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")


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
            params[name] = copy.deepcopy(value)  # the parsed line is kept for the next call
        return _without_variables(params, spelling)


def _without_variables(params: dict[str, Any], spelling: Spelling) -> dict[str, Any]:
    is_mindspore = spelling.model.framework.prefix == "mindspore"
    if is_mindspore and params.get("pad_mode") == Variable("PAD") and "padding" not in params:
        example = f"{spelling.name}(3, 2, 'pad', padding=1)"
        message = f"MindSpore does not print a layer's padding and its other options; write the call, such as {example}"
        raise refusal("layer-text", message, "padding")
    for name, value in params.items():
        if isinstance(value, Variable) and value.text not in _PRINTED_WORDS:
            message = f"{name} is {show(value.text)}, which is not evaluated; write its value, such as {name}=2"
            raise refusal("layer-text", message, name)
    return {name: value.text if isinstance(value, Variable) else value for name, value in params.items()}


class ParsedText(NamedTuple):
    call: WrittenCall
    notes: tuple[Note, ...] = ()  # on the parts of the text that the call lacks
    is_labelled: bool = False  # it has a mark that only a print has: `(pool):` or angle brackets


def parse(text: str) -> ParsedText:
    """Read a name, or a line with one pooling call: `self.pool = nn.MaxPool2d(2)` or `(pool): MaxPool2d(...)`."""
    if len(text) <= LONGEST:
        text = unicodedata.normalize("NFKC", text)  # which can make it 18 times as long
    if len(text) > LONGEST or not re.search("[(<]", text):
        return ParsedText(WrittenCall(text.strip()))
    return _parse_line(text)


@functools.lru_cache(64)  # a program calls with the same line again and again
def _parse_line(text: str) -> ParsedText:
    written = text.translate(_QUOTES).strip()
    code = _without_print_marks(written)
    try:
        source = Source(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _unclear(text, "is not a whole Python call") from None
    calls = _pooling_calls(source)
    if len(calls) != 1:
        raise _unclear(text, f"holds {len(calls) or 'no'} pooling calls")
    return _read_call(source, *calls[0])._replace(is_labelled=code != written)


def _unclear(text: str, why: str) -> Exception:
    return refusal("layer-text", f"{show(text)} {why}; give a name or one call, such as {_EXAMPLE}")


def _without_print_marks(text: str) -> str:
    if label := _LABEL.match(text):
        text = text[label.end() :]
    if angled := _ANGLED.fullmatch(text):
        return f"{angled[1]}({angled[2]})"
    return text


def _pooling_calls(source: Source) -> list[tuple[str, ast.Call]]:
    """Return them with their names. If there are none, the first call may be a misspelt one, and gets a suggestion."""
    calls = [(name, node) for node in source.nodes if isinstance(node, ast.Call) and (name := dotted_name(node.func))]
    return [(name, node) for name, node in calls if "pool" in name.rpartition(".")[2].lower()] or calls[:1]


def _read_call(source: Source, name: str, node: ast.Call) -> ParsedText:
    spelling = readings(name)[0]  # all readings of a name take the same tensors
    arguments = tuple(_literal(source, each) for each in node.args)
    named = [(each.arg or "**", each.value) for each in node.keywords]
    pooling = node
    inputs: list[ast.expr] = []
    if spelling.tensors:
        leading = zip(node.args[: spelling.tensors], arguments, strict=False)
        inputs = [each for each, value in leading if isinstance(value, Variable)] + _named_tensors(node)
    elif application := _application(source, node):
        pooling = application
        count = 1 + len(spelling.model.operands)
        inputs = application.args[:count] + _named_tensors(application)
        named += _further_arguments(source, application, spelling, count)
    for each in inputs:
        if isinstance(each, ast.Starred):
            raise refusal("layer-text", f"{quoted(source.text_of(each))} is not evaluated; write each argument")
    keywords: dict[str, Any] = {}
    for key, value in named:
        if key == "**":
            raise refusal("layer-text", f"{quoted('**' + source.text_of(value))} is not evaluated; write each argument")
        if key in keywords:
            raise refusal("layer-text", f"{key} is given twice", key)
        keywords[key] = _literal(source, value)
    parts = surroundings.left_out(source, pooling, inputs)
    if spelling.name.startswith("keras.") and keywords.get("dtype") is not None:
        parts.append("the dtype that Keras would cast the input to")
    call = WrittenCall(name, arguments, keywords)
    if not parts:
        return ParsedText(call)
    return ParsedText(call, (Note(rule="poolserve.left-out", message=surroundings.summary(parts)),))


def _named_tensors(call: ast.Call) -> list[ast.expr]:
    """Return the tensors that are given by keyword, with any indices last."""
    named = sorted(call.keywords, key=lambda each: each.arg == "indices")
    return [each.value for each in named if each.arg in _TENSOR_NAMES]


def _application(source: Source, layer: ast.Call) -> ast.Call | None:
    """Return the call that gives a layer its input: `layer(x)`, `layer.forward(x)` or `layer.cuda()(x)`."""
    node: ast.AST = layer
    while True:
        parent = source.parents[node]
        if isinstance(parent, ast.Call) and parent.func is node:
            if not isinstance(node, ast.Attribute) or node.attr in _APPLYING:
                return parent
        elif not isinstance(parent, ast.Attribute):
            return None
        node = parent


def _further_arguments(source: Source, call: ast.Call, spelling: Spelling, tensors: int) -> list[tuple[str, ast.expr]]:
    """Return the parameters that a layer is given with its tensors, such as `output_size`. Any others are refused."""
    taken = spelling.model.call_parameters
    found = list(zip(taken, call.args[tensors:], strict=False))
    unknown = [source.text_of(each) for each in call.args[tensors + len(taken) :]]
    for keyword in call.keywords:
        if keyword.arg in taken:
            found.append((keyword.arg, keyword.value))
        elif keyword.arg not in _TENSOR_NAMES and not _has_no_effect(keyword, spelling):
            unknown.append(source.text_of(keyword))
    if unknown:
        message = f"{spelling.name} is also called with {quoted(', '.join(unknown))}, which poolserve cannot apply"
        raise refusal("layer-text", f"{message}; without that, the result may differ from the framework's")
    return found


def _has_no_effect(keyword: ast.keyword, spelling: Spelling) -> bool:
    """Return whether it is one that every Keras layer takes, and that leaves a pooling as it is."""
    if not spelling.name.startswith("keras."):
        return False
    is_none = isinstance(keyword.value, ast.Constant) and keyword.value.value is None
    return keyword.arg == "training" or (keyword.arg == "mask" and is_none)


def _literal(source: Source, node: ast.expr) -> Any:
    """Return the value as it would be in JSON, or a `Variable`."""
    text = source.text_of(node)
    if isinstance(node, ast.Tuple | ast.List):
        values = [_literal(source, each) for each in node.elts]
        return Variable(text) if any(isinstance(each, Variable) for each in values) else values
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        if _SURROGATE.search(node.value):
            raise refusal("layer-text", f"{show(node.value)} holds a lone surrogate, which is not a character")
        return node.value
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float | None):
        return node.value
    if (number := _signed_number(source, node)) is not None:
        return number
    return WORDS.get(text, Variable(text))


def _signed_number(source: Source, node: ast.expr) -> float | str | None:
    """Return a number after minus signs, or an infinity as JSON spells it. Anything else gives None."""
    sign = 1
    while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        sign = -sign
        node = node.operand
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and not isinstance(node.value, bool):
        return sign * node.value
    if not (infinity := _INFINITY.fullmatch(source.text_of(node))):
        return None
    if infinity[1]:
        sign = -sign
    return "Infinity" if sign > 0 else "-Infinity"
