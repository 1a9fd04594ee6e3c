"""Operators as Pydantic models that check their framework's rules and lower to plans."""

from poolserve.schemas.frameworks import (
    ascend,
    ascend_onnx,
    keras,
    mindspore,
    mindspore_sized,
    mint,
    onnx,
    tensorflow,
    torch,
)
from poolserve.schemas.operator.model import Operator

OPERATORS: dict[str, type[Operator]] = {
    model.name: model
    for framework in (torch, mindspore, mindspore_sized, mint, ascend, onnx, ascend_onnx, tensorflow, keras)
    for model in framework.OPERATORS
}
