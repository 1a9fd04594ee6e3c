"""What has been typed into the page."""

from functools import cached_property
from typing import Any

from poolserve.schemas.rules import Record, RuleError, Violation, show
from poolserve.schemas.typed_text import parse_params
from poolserve.schemas.validation import TensorSpec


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
        """None if no shape is typed. It is read like a parameter, also as PyTorch prints it."""
        text = self.shape.strip().removeprefix("torch.Size(").replace("])", "]")
        if not text:
            return None
        value = parse_params(self.operator, [("shape", text)])["shape"]
        shape = value if isinstance(value, list) else [value]
        if any(type(size) is not int for size in shape):
            message = f"the shape is {show(self.shape)}, but must be integers such as 1, 3, 224, 224"
            raise RuleError([Violation(rule="shape-text", param="input", error_type="TypeError", message=message)])
        return TensorSpec(shape=shape, dtype=self.dtype)
