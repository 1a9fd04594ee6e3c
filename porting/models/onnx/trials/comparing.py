"""Holds a whole model to what it was before it was rewritten, in ONNX Runtime."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from poolserve.kernels.dtypes import is_float
from poolserve.kernels.plan import Array
from poolserve.porting.models.onnx.file import WriteError, required_inputs
from poolserve.porting.models.onnx.sizes import dims_of, has_free_sides
from poolserve.porting.models.onnx.trials.runtime import ALL_CORES, Feeds, LoadedModel, RuntimeRefusal


class Tolerance(NamedTuple):
    """How far rounding may move a result, as a fraction of its size."""

    node: float  # for the port of one node
    model: float  # for a model's output, in which the rounding of one node has grown through the later layers


TOLERANCES = {
    "bfloat16": Tolerance(node=4e-2, model=1e-1),
    "float16": Tolerance(node=5e-3, model=2e-2),
    "float32": Tolerance(node=1e-4, model=1e-4),
    "float64": Tolerance(node=1e-9, model=1e-7),
}
_SIDES = (64, 224, 256, 32, 16, 8, 3, 1)  # tried in turn for the sizes that vary, until the model takes one
_MOST_CELLS = 2**26  # of all inputs together


class _Run(NamedTuple):
    feeds: Feeds
    outputs: list[Array]


def check_still_loads(read_before: Callable[[], ModelProto], after: ModelProto, folder: Path) -> None:
    """Raise `WriteError` if only the old model loads. A port that runs alone can still trip the runtime in a model."""
    refusal = _refusal_to_load(after, folder)
    if refusal and not _refusal_to_load(read_before(), folder):
        raise WriteError(f"ONNX Runtime does not load it with the ports in it: {refusal}")


def _refusal_to_load(model: ModelProto, folder: Path) -> RuntimeRefusal | None:
    try:
        LoadedModel(model, folder)
    except RuntimeRefusal as refusal:
        return refusal
    return None


def check_same(before: ModelProto, after: ModelProto, folder: Path) -> None:
    """Raise `WriteError` unless a model gives the same on random inputs before and after a change of its opset.

    `folder` holds the external weights of both.
    """
    for output in after.graph.output:
        if output.type.WhichOneof("value") not in (None, "tensor_type"):
            raise _opset_error(f"its output {output.name} is no tensor that could be compared")
    try:
        old_runs = _run_on_random_inputs(before, folder)
    except RuntimeRefusal as refusal:
        hint = ""
        if any(has_free_sides(dims_of(value.type)) for value in required_inputs(before)):
            hint = " at any size that was tried, so give --shape"
        raise _opset_error(f"that cannot be checked, as ONNX Runtime does not run it{hint}: {refusal}") from None
    try:
        _repeat_runs(after, folder, old_runs)
    except RuntimeRefusal as refusal:
        raise _opset_error(f"ONNX Runtime then refuses it: {refusal}") from None


def _opset_error(problem: str) -> WriteError:
    return WriteError(f"its opset must change, and {problem}")


def _repeat_runs(model: ModelProto, folder: Path, old_runs: list[_Run]) -> None:
    """Raise `WriteError` unless the model gives the outputs of each earlier run."""
    loaded = LoadedModel(model, folder, ALL_CORES)
    for run in old_runs:
        for output, new, old in zip(model.graph.output, loaded.run(run.feeds), run.outputs, strict=True):
            if not _agree(new, old):
                raise _opset_error(f"its output {output.name} changes with it")


def _run_on_random_inputs(model: ModelProto, folder: Path) -> list[_Run]:
    """Run the model at the first shapes that it takes. If it takes none, raise the last `RuntimeRefusal`."""
    loaded = LoadedModel(model, folder, ALL_CORES)
    inputs = required_inputs(model)
    last_refusal = RuntimeRefusal(f"its inputs have more than {_MOST_CELLS:,} cells")
    for shapes in _candidate_shapes(inputs):
        try:
            return [_Run(feeds, loaded.run(feeds)) for feeds in _random_feeds(inputs, shapes)]
        except RuntimeRefusal as refusal:
            last_refusal = refusal
    raise last_refusal


def _candidate_shapes(inputs: list[ValueInfoProto]) -> Iterator[list[list[int]]]:
    """Yield a shape for each input, with one guess after another at the sizes that vary.

    For Nx3xHxW that is 1x3x64x64, 1x3x224x224 and so on. Last come 64x3x64x64 and the like, in case N is no batch.
    """
    guesses = [(1, side) for side in _SIDES] + [(side, side) for side in _SIDES]
    tried = []
    for batch, side in guesses:
        shapes = [_filled_shape(value, batch, side) for value in inputs]
        if shapes not in tried and sum(map(math.prod, shapes)) <= _MOST_CELLS:
            tried.append(shapes)
            yield shapes


def _filled_shape(value: ValueInfoProto, batch: int, side: int) -> list[int]:
    """Return an input's shape, with `batch` for its first size if that varies, and `side` for any other that does."""
    shape = []
    for axis, size in enumerate(dims_of(value.type) or []):
        if size is not None:
            shape.append(size)
        elif axis == 0:
            shape.append(batch)
        else:
            shape.append(side)
    return shape


def _random_feeds(inputs: list[ValueInfoProto], shapes: list[list[int]]) -> Iterator[Feeds]:
    """Yield random inputs. Flags are true, and then false, so that both branches of an If are run."""
    rng = np.random.default_rng(0)
    dtypes = [_dtype_of(value) for value in inputs]
    flags = [True]
    if np.dtype(bool) in dtypes:
        flags.append(False)
    for flag in flags:
        feeds = {}
        for value, shape, dtype in zip(inputs, shapes, dtypes, strict=True):
            feeds[value.name] = np.asarray(_random_cells(rng, shape, dtype, flag), dtype)
        yield feeds


def _random_cells(rng: np.random.Generator, shape: list[int], dtype: np.dtype[Any], flag: bool) -> Array:
    if is_float(dtype):
        return rng.random(shape, np.float32)
    if dtype.kind == "b":
        return np.full(shape, flag)
    if dtype.itemsize == 1:  # an image
        return rng.integers(0, 128, shape, dtype)
    return np.ones(shape, dtype)  # tokens, masks, lengths or counts, for all of which 1 is legal


def _dtype_of(value: ValueInfoProto) -> np.dtype[Any]:
    element = value.type.tensor_type.elem_type
    if not element or helper.tensor_dtype_to_np_dtype(element).hasobject:
        raise RuntimeRefusal(f"its input {value.name} is not a tensor of numbers")
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


def _agree(new: Array, old: Array) -> bool:
    """Return whether floats are close, as measured by the largest old value, and whether anything else is equal."""
    if new.shape != old.shape or new.dtype != old.dtype:
        return False
    if new.dtype.name not in TOLERANCES:
        return new.tobytes() == old.tobytes()
    old_values = old.astype(np.float64)
    largest = np.abs(old_values[np.isfinite(old_values)]).max(initial=0)
    allowed = TOLERANCES[new.dtype.name].model * largest
    return bool(np.allclose(new.astype(np.float64), old_values, rtol=0, atol=allowed, equal_nan=True))
