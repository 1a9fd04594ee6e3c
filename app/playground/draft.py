"""What has been typed into the page."""

from functools import cached_property
from typing import Any

from poolserve.schemas.operator.rules import Record, RuleError, Violation
from poolserve.schemas.sizes import TensorSpec
from poolserve.schemas.text import fixed_shape, parse_params


class File(Record):
    name: str
    dtype: str


class Draft(Record):
    operator: str
    fields: dict[str, str]
    shape: str
    dtype: str
    strict: bool = True
    url: str  # of the service, as the browser reaches it
    has_key: bool = False
    file: File | None = None

    @cached_property
    def params(self) -> dict[str, Any]:
        return parse_params(self.operator, self.fields.items())

    @cached_property
    def input(self) -> TensorSpec | None:
        """None if no shape is typed."""
        if not self.shape.strip():
            return None
        try:
            return TensorSpec(shape=fixed_shape(self.shape), dtype=self.dtype)
        except ValueError as error:
            fault = Violation(rule="shape-text", param="input", error_type="TypeError", message=str(error))
            raise RuleError([fault]) from None
