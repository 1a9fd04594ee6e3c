"""A valid call as a curl command and as Python, for pasting."""

import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from poolserve.app.playground.draft import Draft
from poolserve.schemas import OPERATORS
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.text import value_text

KEY_VARIABLE = "POOLSERVE_API_KEY"  # the commands name it, so that they can be shared without the key


def _keywords(params: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_tuples(value)!r}" for name, value in params.items()]


def _tuples(value: Any) -> Any:
    """Every framework takes a tuple, but not all take a list."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def curl(draft: Draft, gives_indices: bool) -> str:
    source = draft.file.name if draft.file else "x.npy"
    if operands := OPERATORS[draft.operator].operands:
        # Within -F, curl gives commas and semicolons a meaning unless the name is in double quotes.
        quoted = source.replace("\\", "\\\\").replace('"', '\\"')
        body = ["-F", f'input=@"{quoted}"', *(word for name in operands for word in ("-F", f"{name}=@{name}.npy"))]
    else:
        body = ["--data-binary", f"@{source}"]
    target = f"{source.removesuffix('.npy')}.pooled.{'npz' if gives_indices else 'npy'}"
    query = urlencode({name: value_text(value) for name, value in _options(draft).items()}, safe=",()")
    key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' * draft.has_key
    url = f"{draft.url}/v1/pool/{draft.operator}{'?' * bool(query)}{query}"
    return f"curl -sS --fail-with-body{key} {shlex.join([*body, '-o', target])} \\\n  {shlex.quote(url)}"


def python(draft: Draft, x: TensorSpec, gives_indices: bool) -> str:
    client = [repr(draft.url), *[f"api_key=os.environ[{KEY_VARIABLE!r}]"] * draft.has_key]
    arguments = [repr(draft.operator), "x", *_keywords(_options(draft))]
    for name in OPERATORS[draft.operator].operands:
        arguments.insert(2, f"{name}=" + (f"np.load('{name}.npy')" if draft.file else "np.zeros(x.shape, 'int64')"))
    lines = [
        *["import os"] * draft.has_key,
        "import numpy as np",
        "from poolserve.client import Client",
        "",
        f"x = np.load({draft.file.name!r})" if draft.file else f"x = np.ones({tuple(x.shape)}, {x.dtype!r})",
        f"y{', indices' * gives_indices} = Client({', '.join(client)}).pool({', '.join(arguments)})",
    ]
    return "\n".join(lines)


def _options(draft: Draft) -> dict[str, Any]:
    cast = {"cast": draft.dtype} if draft.file and draft.file.dtype != draft.dtype else {}
    return draft.params | cast | ({} if draft.strict else {"strict": False})
