"""`poolserve.check`: picks the reader for a model, and reports on every pooling layer that it finds."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from poolserve.core import functions as core_functions
from poolserve.core.typing import LiveLayer, Progress, ShapeLike, TensorLike
from poolserve.porting import functions as porting_functions
from poolserve.porting.models.findings import Backend, judge_layers
from poolserve.porting.models.onnx.reader import OnnxReader
from poolserve.porting.models.reader import Reader, ReadModel
from poolserve.porting.models.torch.reader import TorchReader
from poolserve.schemas.messages.findings import Report
from poolserve.schemas.operator.rules import listed
from poolserve.schemas.targets import ModelFormat, Target, find_target

ModelLike: TypeAlias = str | os.PathLike[str] | LiveLayer
ExampleInput: TypeAlias = TensorLike | ShapeLike | tuple[object, ...] | Mapping[str, object]

# The first reader that takes a model reads it. ONNX's takes any path, so other files' readers go before it.
READERS: dict[ModelFormat, Reader[Any]] = {
    ModelFormat.ONNX: OnnxReader(),
    ModelFormat.TORCH_MODULE: TorchReader(),
}


class _InProcess:
    """The backend that needs no service."""

    validate = staticmethod(core_functions.validate)
    translate = staticmethod(porting_functions.translate)


def check(model: ModelLike, example_input: ExampleInput | None = None, target: str | None = None) -> Report:
    """Validate each pooling layer of an ONNX file or a live torch module and, with a `target`, port it.

    For a file, `example_input` is optional: a tensor or a shape, or a dict of those by input. For a module it is what
    the module is called with: a tensor, a tuple of arguments or a dict of keywords.
    """
    chosen_target = find_target(target) if target else None
    read_model = _reader_for(model).read(model, example_input)
    return report_on(read_model, _InProcess(), chosen_target)


def _reader_for(model: object) -> Reader[Any]:
    for reader in READERS.values():
        if reader.takes(model):
            return reader
    accepted = listed(reader.description for reader in READERS.values())
    raise TypeError(f"model must be {accepted}, not a {type(model).__name__}")


def report_on(model: ReadModel, backend: Backend, target: Target | None, progress: Progress | None = None) -> Report:
    """Judge each layer of a model that has been read. A target that reads the model's format may also object to it."""
    findings = judge_layers(backend, model.layers, target, progress)
    objections = None
    if target and target.reads is model.format:
        findings, objections = READERS[model.format].objections(model, findings, target)
    return Report(
        inputs=dict(model.inputs),
        assumed_batch=list(model.assumed_batch),
        layers=findings,
        unexamined=model.unexamined(),
        objections=objections,
    )
