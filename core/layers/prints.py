"""Tell a framework's print of a layer from the code that made it. A print may lack options, or show them changed."""

from poolserve.core.layers.arguments import WrittenCall
from poolserve.core.layers.conventions import CONVENTIONS
from poolserve.core.layers.parsing import ParsedText

# A print does not name its framework, so each style is tried.
_STYLES = [conventions.print_style for conventions in CONVENTIONS.values() if conventions.print_style]


def could_be_printed(parsed: ParsedText) -> bool:
    """Return whether the text could be a print, as `AvgPool2d(kernel_size=2, stride=2, padding=0)` could."""
    if parsed.has_print_marks:
        return True
    call = parsed.call
    is_bare_class = "." not in call.name and call.name[:1].isupper()
    if not is_bare_class or call.arguments:
        return False
    keywords = tuple(call.keywords)
    return any(keywords == style.keywords and not call.name.startswith(style.complete_for) for style in _STYLES)


def as_it_was_made(printed: WrittenCall) -> WrittenCall:
    """Remove the axes that a print adds to a 1-D layer: `kernel_size=(1, 3)` becomes `kernel_size=3`."""
    has_added_axes = printed.name.endswith("1d") and any(style.adds_axis_with in printed.keywords for style in _STYLES)
    if not has_added_axes:
        return printed
    keywords = dict(printed.keywords)
    for name, value in printed.keywords.items():
        if isinstance(value, list) and len(value) > 1 and all(size == 1 for size in value[:-1]):
            keywords[name] = value[-1]
    return printed._replace(keywords=keywords)
