"""Parameters and shapes as people type them into a shell."""

import re
from pathlib import Path
from typing import Any

from poolserve.app.cli.terminal import Status, Stop
from poolserve.schemas.rules import show
from poolserve.schemas.typed_text import parse_params
from poolserve.schemas.validation import TensorSpec, find_operator

_NAME = re.compile(r"(?:^|[\s,]+)([^\s,=]+) ?=")
_NOT_PARAMETERS = {"shape", "dtype", "strict", "cast", "device", "indices", "operator", "source", "target"}


def read_params(operator: str, words: list[str]) -> dict[str, Any]:
    """The words are joined first, so `kernel_size=[3, 3], stride = 2` can be pasted as it is."""
    stray, *parts = _NAME.split(" ".join(words).rstrip(", "))
    if stray:
        raise Stop(f"{show(stray)} is not NAME=VALUE, such as kernel_size=3", Status.USAGE)
    if misplaced := _NOT_PARAMETERS.intersection(parts[::2]):
        raise Stop(f"{min(misplaced)} is no operator's parameter; --help says how to give it", Status.USAGE)
    return parse_params(operator, zip(parts[::2], parts[1::2], strict=True))


def read_shape(text: str) -> list[int]:
    try:
        return [int(size) for size in re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}\s]\s*", text.strip("()[], "))]
    except ValueError:
        raise Stop(f"{show(text)} is not a shape, such as 1,3,224,224", Status.USAGE) from None


def read_spec(operator: str, shape: str | None, dtype: str | None, like: Path | None) -> TensorSpec | None:
    """`shape` and `dtype` win over those of the file."""
    sizes, usual = None, find_operator(operator).example.dtype
    if like:
        from poolserve.app.cli.files import read_tensors

        x = read_tensors(like)["input"]
        sizes, usual = list(x.shape), x.dtype.name
    if shape is not None:
        sizes = read_shape(shape)
    if sizes is None and dtype:
        raise Stop("--dtype is checked only together with --shape", Status.USAGE)
    return None if sizes is None else TensorSpec(shape=sizes, dtype=dtype or usual)
