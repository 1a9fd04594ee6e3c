"""What has been typed into the page."""

import contextlib
from functools import cached_property
from typing import Any

from poolserve.core.layers import resolve
from poolserve.core.text import fixed_shape, parse_params
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.operator.rules import Note, Record, RuleError, Violation

Axes = list[int | None]  # for each axis of a new shape, its place in the old one. None is a new axis of size 1.


class File(Record):
    name: str
    dtype: str
    shape: list[int]
    axes: Axes  # that make the form's shape of the file's

    @property
    def order(self) -> list[int]:
        """The transposition after which only axes of size 1 must be added or dropped."""
        kept = [axis for axis in self.axes if axis is not None]
        dropped = [axis for axis in range(len(self.shape)) if axis not in kept]
        return dropped + kept

    @property
    def is_transposed(self) -> bool:
        """Whether cells change places. They do not if only axes of size 1 move."""
        longer = [axis for axis in self.order if self.shape[axis : axis + 1] != [1]]
        return longer != sorted(longer)


class Draft(Record):
    operator: str
    fields: dict[str, str]
    shape: str
    dtype: str
    strict: bool = True
    url: str  # of the service, as the browser reaches it
    has_key: bool = False
    file: File | None = None
    pasted: str | None = None  # the call that filled in the fields, until one of them is edited

    @cached_property
    def params(self) -> dict[str, Any]:
        return parse_params(self.operator, self.fields.items())

    @cached_property
    def sizes(self) -> list[int] | None:
        """The typed shape, or None if it is missing or cannot be read."""
        with contextlib.suppress(ValueError):
            return fixed_shape(self.shape)
        return None

    def notes_on_pasted(self) -> list[Note]:
        """Return what was left out of the pasted call, and what was assumed about it that matters at this shape."""
        if self.pasted is None:
            return []
        _, _, notes_for = resolve(self.pasted)
        return notes_for(self.sizes)

    @cached_property
    def input(self) -> TensorSpec | None:
        """The input, or None if no shape is typed. A shape that cannot be read raises `RuleError`."""
        if not self.shape.strip():
            return None
        try:
            return TensorSpec(shape=fixed_shape(self.shape), dtype=self.dtype)
        except ValueError as error:
            fault = Violation(rule="shape-text", param="input", error_type="TypeError", message=str(error))
            raise RuleError([fault]) from None
