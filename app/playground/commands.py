"""A valid call as a curl command and as Python, for pasting."""

import shlex
from urllib.parse import urlencode

from poolserve.app.playground.draft import Draft, File
from poolserve.core.text import value_text
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import find_operator

KEY_VARIABLE = "POOLSERVE_API_KEY"  # the commands name it, so that they can be shared without the key
_PARTIAL = "reply.part"


def curl(draft: Draft, x: TensorSpec, gives_indices: bool) -> str:
    """Write a curl command. The reply gets the result's name only if it is one, and otherwise its text is shown."""
    source = draft.file.name if draft.file else "x.npy"
    stem = source.removesuffix(".npy")
    result = f"{stem}.pooled.npz" if gives_indices else f"{stem}.pooled.npy"
    lines = []
    rearranging = _rearranging(draft.file, x) if draft.file else ""
    if rearranging:
        rearranged = f"{stem}.rearranged.npy"
        script = f"import sys, numpy as np; np.save(sys.argv[2], np.load(sys.argv[1]){rearranging})"
        lines.append(f"{shlex.join(['python3', '-c', script, source, rearranged])} &&")
        source = rearranged
    key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if draft.has_key else ""
    lines.append(f"curl -sS --fail-with-body{key} {shlex.join(_curl_body(draft, source))} -o {_PARTIAL} \\")
    lines.append(f"  {shlex.quote(_url(draft))} &&")
    # grep shows an error's text, but not the start of a result that was cut short.
    lines.append(f"  mv -- {_PARTIAL} {shlex.quote(result)} || {{ grep -sI . {_PARTIAL}; rm -f {_PARTIAL}; false; }}")
    return "\n".join(lines)


def _curl_body(draft: Draft, source: str) -> list[str]:
    operands = find_operator(draft.operator).operands
    if not operands:
        return ["--data-binary", f"@{source}"]
    # Within -F, curl gives commas and semicolons a meaning unless the name is in double quotes.
    quoted = source.replace("\\", "\\\\").replace('"', '\\"')
    words = ["-F", f'input=@"{quoted}"']
    for name in operands:
        words += ["-F", f"{name}=@{name}.npy"]
    return words


def _url(draft: Draft) -> str:
    url = f"{draft.url}/v1/pool/{draft.operator}"
    query = urlencode({name: value_text(value) for name, value in _options(draft).items()}, safe=",()")
    return f"{url}?{query}" if query else url


def python(draft: Draft, x: TensorSpec, gives_indices: bool) -> str:
    """Write a script that pools the user's file, or else a tensor of ones, with the client."""
    imports = ["import numpy as np", "from poolserve.client import Client"]
    client = repr(draft.url)
    if draft.has_key:
        imports.insert(0, "import os")
        client += f", api_key=os.environ[{KEY_VARIABLE!r}]"
    if draft.file:
        tensor = f"np.load({draft.file.name!r}){_rearranging(draft.file, x)}"
    else:
        tensor = f"np.ones({tuple(x.shape)}, {x.dtype!r})"
    arguments = [repr(draft.operator), "x"]
    for name in find_operator(draft.operator).operands:
        operand = f"np.load('{name}.npy')" if draft.file else "np.zeros(x.shape, 'int64')"
        arguments.append(f"{name}={operand}")
    for name, value in _options(draft).items():
        arguments.append(f"{name}={_with_tuples(value)!r}")
    results = "y, indices" if gives_indices else "y"
    return "\n".join([*imports, "", f"x = {tensor}", f"{results} = Client({client}).pool({', '.join(arguments)})"])


def _with_tuples(value: object) -> object:
    """Turn lists into tuples, which every framework takes."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _rearranging(file: File, x: TensorSpec) -> str:
    """Write the method calls that give the file's array the form's layout, such as `.reshape(1, 1, 8, 8)`."""
    reshape = f".reshape{tuple(x.shape)}"
    if not file.is_transposed:
        return "" if file.shape == x.shape else reshape
    transpose = f".transpose{tuple(file.order)}"
    return transpose if file.axes == file.order else transpose + reshape


def _options(draft: Draft) -> dict[str, object]:
    """Return the layer's parameters, with `cast` and `strict` where the call needs them."""
    options: dict[str, object] = dict(draft.params)
    if draft.file and draft.file.dtype != draft.dtype:
        options["cast"] = draft.dtype
    if not draft.strict:
        options["strict"] = False
    return options
