"""Parameters and shapes as people type them into a shell."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from poolserve.app.cli.terminal import Status, Stop
from poolserve.core.layers import likeliest
from poolserve.core.roles import Role
from poolserve.core.text import parse_params, parse_shape
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.names import usual_dtype
from poolserve.schemas.operator.parameters import Json
from poolserve.schemas.operator.rules import show

Size = TypeVar("Size")

# A run of separators is tried only from its start, or a long one would take quadratic time.
_NAME = re.compile(r"(?:^|(?<![\s,])[\s,]++)([^\s,=]++) ?=")
# The library's calls take these names beside a layer's parameters, so they must not arrive among them.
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


def read_params(operator: str, words: list[str] | None) -> Json:
    """Read NAME=VALUE words. They are joined first, so `kernel_size=[3, 3], stride = 2` can be pasted as it is."""
    text = " ".join(words or ()).rstrip(", ")
    stray, *parts = _NAME.split(text)
    if stray:
        raise Stop(f"{show(stray)} is not NAME=VALUE, such as kernel_size=3", Status.USAGE)
    names = parts[::2]
    values = parts[1::2]
    if misplaced := _NOT_PARAMETERS.intersection(names):
        raise Stop(f"{min(misplaced)} is no operator's parameter; --help says how to give it", Status.USAGE)
    return parse_params(likeliest(operator), zip(names, values, strict=True))


def read_shape(text: str, parse: Callable[[str], list[Size]]) -> list[Size]:
    """Read a shape with `parse_shape`, or with `fixed_shape` if no size may vary."""
    try:
        return parse(text)
    except ValueError as error:
        raise Stop(str(error), Status.USAGE) from None


def read_spec(operator: str, shape: str | None, dtype: str | None, like: Path | None) -> TensorSpec | None:
    """Read the input that --shape, --dtype and --like describe. The first two win over the file's own."""
    sizes: list[int | str | None] | None = None
    default_dtype = usual_dtype(likeliest(operator))
    if like:
        from poolserve.app.cli.files import read_tensors
        from poolserve.app.cli.formats import Expected

        x = read_tensors(like, Expected((default_dtype,)))[Role.INPUT]
        sizes = list(x.shape)
        default_dtype = x.dtype.name
    if shape is not None:
        sizes = read_shape(shape, parse_shape)
    if sizes is not None:
        return TensorSpec(shape=sizes, dtype=dtype or default_dtype)
    if dtype:
        raise Stop("--dtype is checked only together with --shape", Status.USAGE)
    return None
