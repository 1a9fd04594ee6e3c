"""Parameters and shapes as people type them into a shell."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from poolserve.app.cli.terminal import Status, Stop
from poolserve.core.layers import likeliest
from poolserve.core.text import parse_params, parse_shape
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import usual_dtype
from poolserve.schemas.operator.rules import show

# A run of separators is tried only from its start, or a long one would take quadratic time.
_NAME = re.compile(r"(?:^|(?<![\s,])[\s,]++)([^\s,=]++) ?=")
_NOT_PARAMETERS = {
    "shape",
    "dtype",
    "strict",
    "cast",
    "device",
    "indices",
    "operator",
    "source",
    "target",
    "x",
    "out",
    "progress",
    "threads",
    "grad_output",
    "observed",
    "observed_indices",
    "rtol",
    "atol",
}


def read_params(operator: str, words: list[str] | None) -> dict[str, Any]:
    """The words are joined first, so `kernel_size=[3, 3], stride = 2` can be pasted as it is."""
    stray, *parts = _NAME.split(" ".join(words or ()).rstrip(", "))
    if stray:
        raise Stop(f"{show(stray)} is not NAME=VALUE, such as kernel_size=3", Status.USAGE)
    if misplaced := _NOT_PARAMETERS.intersection(parts[::2]):
        raise Stop(f"{min(misplaced)} is no operator's parameter; --help says how to give it", Status.USAGE)
    return parse_params(likeliest(operator), zip(parts[::2], parts[1::2], strict=True))


def read_shape(text: str, parse: Callable[[str], list[Any]] = parse_shape) -> list[Any]:
    try:
        return parse(text)
    except ValueError as error:
        raise Stop(str(error), Status.USAGE) from None


def read_spec(operator: str, shape: str | None, dtype: str | None, like: Path | None) -> TensorSpec | None:
    """`shape` and `dtype` win over those of the file."""
    sizes, usual = None, usual_dtype(likeliest(operator))
    if like:
        from poolserve.app.cli.files import read_tensors
        from poolserve.app.cli.formats import Expected

        x = read_tensors(like, Expected((usual,)))["input"]
        sizes, usual = list(x.shape), x.dtype.name
    if shape is not None:
        sizes = read_shape(shape)
    if sizes is None and dtype:
        raise Stop("--dtype is checked only together with --shape", Status.USAGE)
    return None if sizes is None else TensorSpec(shape=sizes, dtype=dtype or usual)
