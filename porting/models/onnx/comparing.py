"""Holds a whole model to what it was before it was rewritten, in ONNX Runtime."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx.file import WriteError, required_inputs
from poolserve.porting.models.onnx.runtime import LoadedModel, RuntimeRefusal
from poolserve.porting.models.onnx.sizes import dims_of, has_free_sides

Feeds = dict[str, Array]

# Of an output's largest value. Rounding differs where a node is spelled out, and grows through the later layers.
_TOLERANCE = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-4, "float64": 1e-7}
_SIDES = (64, 224, 256, 32, 16, 8, 3, 1)  # tried in turn for the sizes that vary, until the model takes one
_MOST_CELLS = 1 << 26  # of all inputs


def check_still_loads(read_before: Callable[[], ModelProto], after: ModelProto, folder: Path) -> None:
    """Raise `WriteError` if only the old model loads. A port that runs alone can still trip the runtime in a model."""
    if (refusal := _refusal_to_load(after, folder)) and not _refusal_to_load(read_before(), folder):
        raise WriteError(f"ONNX Runtime does not load it with the ports in it: {refusal}")


def _refusal_to_load(model: ModelProto, folder: Path) -> RuntimeRefusal | None:
    try:
        LoadedModel(model, folder)
    except RuntimeRefusal as refusal:
        return refusal
    return None


def check_same(before: ModelProto, after: ModelProto, folder: Path) -> None:
    """Raise `WriteError` unless both run, and agree, on random inputs. `folder` holds their external weights."""
    for value in after.graph.output:
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise WriteError(f"its opset must change, and its output {value.name} is no tensor that could be compared")
    try:
        trials = _trials(before, folder)
    except RuntimeRefusal as refusal:
        hint = ""
        if any(has_free_sides(dims_of(value.type)) for value in required_inputs(before)):
            hint = " at any size that was tried, so give --shape"
        raise WriteError(
            f"its opset must change, and that cannot be checked, as ONNX Runtime does not run it{hint}: {refusal}"
        ) from None
    try:
        session = LoadedModel(after, folder, threads=0)
        for feeds, wanted in trials:
            for value, got, old in zip(after.graph.output, session.run(feeds), wanted, strict=True):
                if not _agree(got, old):
                    raise WriteError(f"its opset must change, and its output {value.name} changes with it")
    except RuntimeRefusal as refusal:
        raise WriteError(f"its opset must change, and ONNX Runtime then refuses it: {refusal}") from None


def _trials(model: ModelProto, folder: Path) -> list[tuple[Feeds, list[Array]]]:
    """Return inputs that the model takes, each with its outputs."""
    session = LoadedModel(model, folder, threads=0)
    inputs = required_inputs(model)
    refusal = RuntimeRefusal(f"its inputs have more than {_MOST_CELLS:,} cells")
    for shapes in _shapes(inputs):
        try:
            return [(feeds, session.run(feeds)) for feeds in _feeds(inputs, shapes)]
        except RuntimeRefusal as error:
            refusal = error
    raise refusal


def _shapes(inputs: list[ValueInfoProto]) -> Iterator[list[list[int]]]:
    """Yield shapes for all inputs. A dynamic batch is 1, or as large as the other sizes if that is all that runs."""
    tried = []
    for batch, side in [*((1, side) for side in _SIDES), *zip(_SIDES, _SIDES, strict=True)]:
        shapes = []
        for value in inputs:
            dims = dims_of(value.type) or []
            fillers = [batch, *[side] * len(dims)]
            shapes.append([filler if size is None else size for size, filler in zip(dims, fillers, strict=False)])
        if shapes not in tried and sum(map(math.prod, shapes)) <= _MOST_CELLS:
            tried.append(shapes)
            yield shapes


def _feeds(inputs: list[ValueInfoProto], shapes: list[list[int]]) -> Iterator[Feeds]:
    """Yield random inputs. Flags are true, and then false, so that both branches of an If are run."""
    rng = np.random.default_rng(0)
    dtypes = list(map(_dtype, inputs))
    for flag in (True, False) if np.dtype(bool) in dtypes else (True,):
        feeds = {}
        for value, shape, dtype in zip(inputs, shapes, dtypes, strict=True):
            if is_float(dtype):
                cells = rng.random(shape, np.float32)
            elif dtype.kind == "b":
                cells = np.full(shape, flag)
            elif dtype.itemsize == 1:  # an image
                cells = rng.integers(0, 128, shape, dtype)
            else:  # tokens, masks, lengths or counts, for all of which 1 is legal
                cells = np.ones(shape, dtype)
            feeds[value.name] = np.asarray(cells, dtype)
        yield feeds


def _dtype(value: ValueInfoProto) -> np.dtype[np.generic]:
    element = value.type.tensor_type.elem_type
    if not element or helper.tensor_dtype_to_np_dtype(element).hasobject:
        raise RuntimeRefusal(f"its input {value.name} is not a tensor of numbers")
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


def _agree(got: Array, wanted: Array) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if got.dtype.name not in _TOLERANCE:
        return got.tobytes() == wanted.tobytes()
    numbers = wanted.astype(np.float64)
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    return bool(np.allclose(got.astype(np.float64), numbers, 0, _TOLERANCE[got.dtype.name] * largest, equal_nan=True))
