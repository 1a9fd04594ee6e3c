"""A valid call as a curl command and as Python, for pasting."""

import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from poolserve.app.playground.draft import Draft, File
from poolserve.core.text import value_text
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import find_operator

KEY_VARIABLE = "POOLSERVE_API_KEY"  # the commands name it, so that they can be shared without the key
_PARTIAL = "reply.part"


def _keywords(params: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_tuples(value)!r}" for name, value in params.items()]


def _tuples(value: Any) -> Any:
    """Every framework takes a tuple, but not all take a list."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def curl(draft: Draft, x: TensorSpec, gives_indices: bool) -> str:
    """The reply takes the result's name only once it is known to be one. Else its text is shown."""
    source, preparation = draft.file.name if draft.file else "x.npy", ""
    target = f"{source.removesuffix('.npy')}.pooled.{'npz' if gives_indices else 'npy'}"
    if draft.file and (rearranging := _rearranging(draft.file, x)):
        given, source = source, f"{source.removesuffix('.npy')}.rearranged.npy"
        script = f"import sys, numpy as np; np.save(sys.argv[2], np.load(sys.argv[1]){rearranging})"
        preparation = f"{shlex.join(['python3', '-c', script, given, source])} &&\n"
    if operands := find_operator(draft.operator).operands:
        # Within -F, curl gives commas and semicolons a meaning unless the name is in double quotes.
        quoted = source.replace("\\", "\\\\").replace('"', '\\"')
        body = ["-F", f'input=@"{quoted}"', *(word for name in operands for word in ("-F", f"{name}=@{name}.npy"))]
    else:
        body = ["--data-binary", f"@{source}"]
    query = urlencode({name: value_text(value) for name, value in _options(draft).items()}, safe=",()")
    key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' * draft.has_key
    url = f"{draft.url}/v1/pool/{draft.operator}{'?' * bool(query)}{query}"
    return (
        f"{preparation}curl -sS --fail-with-body{key} {shlex.join(body)} -o {_PARTIAL} \\\n  {shlex.quote(url)} &&\n"
        # grep shows an error's text, but not the start of a result that was cut short.
        f"  mv -- {_PARTIAL} {shlex.quote(target)} || {{ grep -sI . {_PARTIAL}; rm -f {_PARTIAL}; false; }}"
    )


def python(draft: Draft, x: TensorSpec, gives_indices: bool) -> str:
    client = [repr(draft.url), *[f"api_key=os.environ[{KEY_VARIABLE!r}]"] * draft.has_key]
    arguments = [repr(draft.operator), "x", *_keywords(_options(draft))]
    for name in find_operator(draft.operator).operands:
        arguments.insert(2, f"{name}=" + (f"np.load('{name}.npy')" if draft.file else "np.zeros(x.shape, 'int64')"))
    file = draft.file
    tensor = f"np.load({file.name!r}){_rearranging(file, x)}" if file else f"np.ones({tuple(x.shape)}, {x.dtype!r})"
    lines = [
        *["import os"] * draft.has_key,
        "import numpy as np",
        "from poolserve.client import Client",
        "",
        f"x = {tensor}",
        f"y{', indices' * gives_indices} = Client({', '.join(client)}).pool({', '.join(arguments)})",
    ]
    return "\n".join(lines)


def _rearranging(file: File, x: TensorSpec) -> str:
    """The method calls that give the file's array the form's layout."""
    needs_reshape = file.axes != file.order if file.is_transposed else file.shape != x.shape
    return f".transpose{tuple(file.order)}" * file.is_transposed + f".reshape{tuple(x.shape)}" * needs_reshape


def _options(draft: Draft) -> dict[str, Any]:
    cast = {"cast": draft.dtype} if draft.file and draft.file.dtype != draft.dtype else {}
    return draft.params | cast | ({} if draft.strict else {"strict": False})
