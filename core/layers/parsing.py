"""Find the one pooling call in a line of code or in a print, and read its arguments."""

import ast
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from poolserve.core.layers import surroundings
from poolserve.core.layers.arguments import WrittenCall
from poolserve.core.layers.conventions import COMPUTING_METHODS, TENSOR_KEYWORDS, Conventions, conventions_of
from poolserve.core.layers.literals import Variable, read_literal
from poolserve.core.layers.refusals import quoted, unclear
from poolserve.core.layers.source import Source, dotted_name
from poolserve.core.text import LONGEST
from poolserve.schemas.names import Spelling, readings
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import Note, RuleError, show

_OPENING_BRACKET = re.compile("[(<]")
_LABEL = re.compile(r"\(\w+\):\s*")  # as in `(pool): MaxPool2d(...)`, a line of a printed model
_ANGLED = re.compile(r"(?P<name>[\w.]+)<(?P<arguments>.*)>", re.DOTALL)  # as older MindSpore prints a layer
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class ParsedText(NamedTuple):
    call: WrittenCall
    notes: tuple[Note, ...] = ()  # on the parts of the text that the call lacks
    has_print_marks: bool = False  # a label such as `(pool):`, or angle brackets


class _Pooling(NamedTuple):
    """The parts of the tree that belong to the pooling."""

    expression: ast.Call  # the call, with a layer's application to its input if there is one
    tensors: list[ast.expr]  # the input first
    keywords: list[ast.keyword]


def parse(text: str) -> ParsedText:
    """Read a name, or a line with one pooling call: `self.pool = nn.MaxPool2d(2)` or `(pool): MaxPool2d(...)`."""
    if len(text) <= LONGEST:
        text = unicodedata.normalize("NFKC", text)  # this can make it 18 times as long
    if len(text) > LONGEST or not _OPENING_BRACKET.search(text):
        return ParsedText(WrittenCall(text.strip()))
    return _parse_line(text)


@functools.lru_cache(64)  # a program calls with the same line again and again
def _parse_line(text: str) -> ParsedText:
    written = text.translate(_STRAIGHT_QUOTES).strip()
    code = _without_print_marks(written)
    try:
        source = Source(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _not_one_call(text, "is not a whole Python call") from None
    calls = _pooling_calls(source)
    if len(calls) != 1:
        raise _not_one_call(text, f"holds {len(calls) or 'no'} pooling calls")
    name, node = calls[0]
    call, left_out = _read_call(source, name, node)
    notes = (surroundings.note_on(left_out),) if left_out else ()
    return ParsedText(call, notes, has_print_marks=code != written)


def _not_one_call(text: str, why: str) -> RuleError:
    return unclear(f"{show(text)} {why}; give a name or one call, such as torch.nn.MaxPool2d(3, 2)")


def _without_print_marks(text: str) -> str:
    """Turn a print into Python: `(pool): MaxPool2d<stride=2>` becomes `MaxPool2d(stride=2)`."""
    if label := _LABEL.match(text):
        text = text[label.end() :]
    if angled := _ANGLED.fullmatch(text):
        return f"{angled['name']}({angled['arguments']})"
    return text


def _pooling_calls(source: Source) -> list[tuple[str, ast.Call]]:
    """Return the calls with "pool" in their name, each after that name.

    If there are none, return the outermost call. It may be a misspelt one, which then gets a suggestion.
    """
    calls = []
    for node in source.nodes:
        if not isinstance(node, ast.Call):
            continue
        if name := dotted_name(node.func):
            calls.append((name, node))
    pooling_calls = [(name, node) for name, node in calls if "pool" in name.rpartition(".")[2].lower()]
    return pooling_calls or calls[:1]


def _read_call(source: Source, name: str, node: ast.Call) -> tuple[WrittenCall, list[str]]:
    """Return the call, and a description of each part of the line that it lacks."""
    spelling = readings(name)[0]  # all readings of a name take the same tensors
    arguments = tuple(read_literal(source, argument) for argument in node.args)
    if spelling.tensors:
        pooling = _function_pooling(node, arguments[: spelling.tensors])
    else:
        pooling = _layer_pooling(source, node, spelling)
    for tensor in pooling.tensors:
        if isinstance(tensor, ast.Starred):
            raise _unpacking_error(source.text_of(tensor))
    keywords = _read_keywords(source, pooling.keywords)

    left_out = surroundings.left_out(source, pooling.expression, pooling.tensors)
    dtype_note = conventions_of(spelling.model).dtype_note
    if dtype_note and keywords.get("dtype") is not None:
        left_out.append(dtype_note)
    return WrittenCall(name, arguments, keywords), left_out


def _read_keywords(source: Source, keywords: Sequence[ast.keyword]) -> Json:
    values: Json = {}
    for keyword in keywords:
        if keyword.arg is None:
            raise _unpacking_error(f"**{source.text_of(keyword.value)}")
        if keyword.arg in values:
            raise unclear(f"{keyword.arg} is given twice", keyword.arg)
        values[keyword.arg] = read_literal(source, keyword.value)
    return values


def _unpacking_error(code: str) -> RuleError:
    return unclear(f"{quoted(code)} is not evaluated; write each argument")


def _function_pooling(call: ast.Call, leading_values: Sequence[object]) -> _Pooling:
    """Take apart `F.max_pool2d(x, 2)`. The tensors may be left out, so only a leading variable counts as one."""
    tensors = []
    for argument, value in zip(call.args, leading_values, strict=False):
        if isinstance(value, Variable):
            tensors.append(argument)
    return _Pooling(call, tensors + _keyword_tensors(call), call.keywords)


def _layer_pooling(source: Source, layer: ast.Call, spelling: Spelling) -> _Pooling:
    """Take apart `nn.MaxPool2d(2)`, or `nn.MaxPool2d(2)(x)`."""
    application = _application_of(source, layer)
    if application is None:
        return _Pooling(layer, [], layer.keywords)
    tensor_count = 1 + len(spelling.model.operands)
    tensors = application.args[:tensor_count] + _keyword_tensors(application)
    late_parameters = _late_parameters(source, application.args[tensor_count:], application.keywords, spelling)
    return _Pooling(application, tensors, layer.keywords + late_parameters)


def _keyword_tensors(call: ast.Call) -> list[ast.expr]:
    """Return the tensors that are given by keyword, with any indices last."""
    keywords = sorted(call.keywords, key=lambda keyword: keyword.arg == "indices")
    return [keyword.value for keyword in keywords if keyword.arg in TENSOR_KEYWORDS]


def _application_of(source: Source, layer: ast.Call) -> ast.Call | None:
    """Return the call that gives a layer its input: `layer(x)`, `layer.forward(x)` or `layer.cuda()(x)`."""
    node: ast.AST = layer
    while True:
        parent = source.parents[node]
        if isinstance(parent, ast.Call) and parent.func is node:
            is_other_method = isinstance(node, ast.Attribute) and node.attr not in COMPUTING_METHODS
            if not is_other_method:
                return parent
        elif not isinstance(parent, ast.Attribute):
            return None
        node = parent


def _late_parameters(
    source: Source, arguments: Sequence[ast.expr], keywords: Sequence[ast.keyword], spelling: Spelling
) -> list[ast.keyword]:
    """Return the parameters that a layer is given after its tensors. Any other argument there is refused.

    `MaxUnpool2d(2)(x, indices, (5, 5))` gives `output_size=(5, 5)`.
    """
    names = spelling.model.call_parameters
    parameters = [ast.keyword(name, argument) for name, argument in zip(names, arguments, strict=False)]
    unknown = [source.text_of(argument) for argument in arguments[len(names) :]]
    for keyword in keywords:
        if keyword.arg in names:
            parameters.append(keyword)
        elif keyword.arg not in TENSOR_KEYWORDS and not _has_no_effect(keyword, conventions_of(spelling.model)):
            unknown.append(source.text_of(keyword))
    if unknown:
        raise unclear(
            f"{spelling.name} is also called with {quoted(', '.join(unknown))}, which poolserve cannot apply;"
            " without that, the result may differ from the framework's"
        )
    return parameters


def _has_no_effect(keyword: ast.keyword, conventions: Conventions) -> bool:
    """Return whether applying a pooling layer with this keyword leaves its result as it is."""
    if keyword.arg in conventions.idle_if_none:
        return isinstance(keyword.value, ast.Constant) and keyword.value.value is None
    return keyword.arg in conventions.idle_keywords
