"""`poolserve.check`: every pooling layer of an ONNX file or a live torch module."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import poolserve
from poolserve.kernels import forking
from poolserve.porting.models.findings import GRAPH_TARGETS, judge_all
from poolserve.schemas.messages.findings import Report
from poolserve.schemas.targets import find_target

if TYPE_CHECKING:
    from poolserve.porting.models.onnx.layers import Model

NEEDS_EXTRA = "needs the onnx extra: pip install 'poolserve[onnx]'"


def lacks_extra() -> bool:
    return not all(map(importlib.util.find_spec, ["onnx", "onnxruntime"]))


def check(model: Any, example_input: Any = None, target: str | None = None) -> Report:
    """Validates each layer and, with a `target`, ports it.

    For a file, `example_input` is optional: a tensor or a shape, or a dict of those by input. For a module it is what
    the module is called with: a tensor, a tuple of arguments or a dict of keywords.
    """
    target = target and find_target(target).name
    if isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        with forking.postponed():
            from poolserve.porting.models.torch.layers import layers_of

        if example_input is None:
            raise TypeError("a module is checked by running it, so give an example_input")
        return Report(layers=judge_all(poolserve, layers_of(model, example_input), target))
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be the path of an ONNX file or a torch.nn.Module, not a {type(model).__name__}")
    if lacks_extra():
        raise ImportError(f"reading a model {NEEDS_EXTRA}")
    with forking.postponed():
        from poolserve.porting.models.onnx.layers import Model

    given = (
        example_input if isinstance(example_input, Mapping) else {} if example_input is None else {"": example_input}
    )
    loaded = Model(Path(model), [(name, list(getattr(each, "shape", each))) for name, each in given.items()])
    return report_on(loaded, poolserve, target)


def report_on(
    model: "Model", backend: Any, target: str | None, progress: Callable[[float], object] | None = None
) -> Report:
    findings = judge_all(backend, model.layers, target, progress)
    objections = None
    if target in GRAPH_TARGETS:
        with forking.postponed():
            from poolserve.porting.models.onnx import objections as onnx_objections

        if target == "onnx":
            findings = onnx_objections.without_what_the_runtime_takes(model, findings)
        else:
            findings = onnx_objections.with_caveats_as_written(model, findings)
        objections = onnx_objections.to_opset(model, findings, target)
    return Report(
        inputs=model.inputs,
        assumed_batch=model.assumed_batch,
        layers=findings,
        unexamined=model.unexamined(),
        objections=objections,
    )
