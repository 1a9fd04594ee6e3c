"""Runs a model in ONNX Runtime, quietly and in any dtype."""

import contextlib
import ctypes
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, defs, helper

from poolserve.kernels.plan import Array

_ONLY_FATAL_ERRORS = 4


class RuntimeRefusal(Exception):
    """ONNX Runtime does not load the model, or does not run it on these inputs."""


class LoadedModel:
    """`folder` holds the model's external weights. With `threads` of 0, it uses every core."""

    def __init__(self, model: ModelProto, folder: Path = Path(), threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder.absolute()))
        onnxruntime.set_seed(0)  # so that two models with random nodes can be compared
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise RuntimeRefusal(str(error).strip()) from None

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        try:
            # The plain `run` takes and gives only the dtypes that NumPy has itself, which leaves out bfloat16.
            values = {name: _as_value(array) for name, array in feeds.items()}
            return list(map(_from_value, self._session.run_with_ort_values(None, values, options)))
        except Exception as error:
            raise RuntimeRefusal(str(error).strip()) from None


@functools.cache
def newest_opset() -> int:
    """Return the newest that the installed ONNX Runtime loads, which it does not state."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    for opset in range(defs.onnx_opset_version(), 0, -1):
        with contextlib.suppress(RuntimeRefusal):
            LoadedModel(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8))
            return opset
    raise RuntimeRefusal("it loads no model at all")


def _as_value(array: Array) -> Any:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _from_value(value: Any) -> Array:
    if not value.is_tensor():
        raise TypeError("one of its outputs is not a tensor")
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(value.element_type())).reshape(value.shape())
