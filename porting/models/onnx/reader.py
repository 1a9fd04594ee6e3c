"""The reader of ONNX files."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolserve.kernels import forking
from poolserve.porting.models.reader import Objections, Reader
from poolserve.schemas.messages.findings import Finding
from poolserve.schemas.targets import Target

if TYPE_CHECKING:
    from poolserve.porting.models.onnx.model import Model

NEEDS_EXTRA = "needs the onnx extra: pip install 'poolserve[onnx]'"
_EXTRA_PACKAGES = ("onnx", "onnx_ir", "onnxruntime")


def lacks_extra() -> bool:
    """Return whether a package that reading needs is not installed."""
    return any(importlib.util.find_spec(package) is None for package in _EXTRA_PACKAGES)


class OnnxReader(Reader["Model"]):
    description = "the path of an ONNX file"

    def takes(self, source: object) -> bool:
        """Take any path, as the name of an ONNX file may end in anything."""
        return isinstance(source, str | os.PathLike)

    def read(self, source: str | os.PathLike[str], example_input: Any) -> "Model":
        if lacks_extra():
            raise ImportError(f"reading a model {NEEDS_EXTRA}")
        with forking.postponed():
            from poolserve.porting.models.onnx.model import Model

        return Model(Path(source), _input_shapes(example_input))

    def objections(self, model: "Model", findings: list[Finding], target: Target) -> Objections:
        with forking.postponed():
            from poolserve.porting.models.onnx.objections import find_objections

        return find_objections(model, findings, target)


def _input_shapes(example_input: Any) -> list[tuple[str, list[int]]]:
    """Return each example's input and shape. A lone example has an empty name, and goes to the input that it fits."""
    if example_input is None:
        return []
    examples = example_input if isinstance(example_input, Mapping) else {"": example_input}
    return [(name, list(getattr(example, "shape", example))) for name, example in examples.items()]
