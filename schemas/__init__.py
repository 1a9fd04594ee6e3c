"""Operators as Pydantic models that check their framework's rules and lower to plans."""

from poolserve.schemas.base import Operator
from poolserve.schemas.frameworks import ascend, mindspore, mint, onnx, tensorflow, torch

OPERATORS: dict[str, type[Operator]] = {
    model.name: model
    for framework in (torch, mindspore, mint, ascend, onnx, tensorflow)
    for model in framework.OPERATORS
}
