"""Runs a model in ONNX Runtime, quietly and in any dtype."""

import ctypes
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, defs, helper

from poolserve.kernels.plan import Array

Feeds = Mapping[str, Array]  # a model's inputs by their names

ALL_CORES = 0  # as a number of threads
_ONLY_FATAL_ERRORS = 4  # as a level of logging
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
# Loading computes each tensor that needs no input, and a tiny file can ask for gigabytes. Shapes and pads stay folded.
_FOLDING_LIMIT = "optimization.constant_folding_max_output_size_in_bytes"
_LARGEST_FOLDED = 2**16  # bytes


class RuntimeRefusal(Exception):
    """ONNX Runtime does not load the model, or does not run it on these inputs."""


class LoadedModel:
    """A model that is ready to run on the CPU. `folder` holds its external weights. Raises `RuntimeRefusal`."""

    def __init__(self, model: ModelProto, folder: Path = Path(), threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        options.intra_op_num_threads = threads
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(folder.absolute()))
        options.add_session_config_entry(_FOLDING_LIMIT, str(_LARGEST_FOLDED))
        onnxruntime.set_seed(0)  # so that two models with random nodes can be compared
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise RuntimeRefusal(str(error).strip()) from None

    def run(self, feeds: Feeds) -> list[Array]:
        """Return the model's outputs, or raise `RuntimeRefusal`."""
        options = onnxruntime.RunOptions()
        options.log_severity_level = _ONLY_FATAL_ERRORS
        try:
            # The plain `run` takes and gives only the dtypes that NumPy has itself, which leaves out bfloat16.
            inputs = {name: _as_runtime_value(array) for name, array in feeds.items()}
            outputs = self._session.run_with_ort_values(None, inputs, options)
            return [_as_array(output) for output in outputs]
        except Exception as error:
            raise RuntimeRefusal(str(error).strip()) from None


@functools.cache
def newest_opset() -> int:
    """Return the newest opset that the installed ONNX Runtime loads. It does not say, so a tiny model is tried."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    for opset in range(defs.onnx_opset_version(), 0, -1):
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        try:
            LoadedModel(model)
        except RuntimeRefusal:
            continue
        return opset
    raise RuntimeRefusal("it loads no model at all")


def _as_runtime_value(array: Array) -> onnxruntime.OrtValue:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _as_array(value: onnxruntime.OrtValue) -> Array:
    if not value.is_tensor():
        raise TypeError("one of its outputs is not a tensor")
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(value.element_type())
    return np.frombuffer(data, dtype).reshape(value.shape())
