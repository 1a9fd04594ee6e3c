"""torch, ONNX Runtime and OpenVINO, each as a function of NumPy arrays."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import openvino
import torch
from onnx import TensorProto, helper

from benchmarks import cases
from benchmarks.cases import Case
from poolserve.kernels.plan import Array

Pool = Callable[..., Array]


class UnsupportedError(Exception):
    """The peer has no such operator."""


def with_torch(case: Case, threads: int = 1) -> Pool:
    torch.set_num_threads(threads)
    pool = cases.with_torch(case)
    if case.reduction == "unpool":
        return lambda x, positions: pool(torch.from_numpy(x), torch.from_numpy(positions)).numpy()
    return lambda x: pool(torch.from_numpy(x)).numpy()


def _onnx_model(case: Case) -> bytes:
    if case.channels_last or case.adaptive or case.reduction == "unpool":
        raise UnsupportedError
    name = {"max": "MaxPool", "avg": "AveragePool", "lp": "LpPool"}[case.reduction]
    kernel, stride, padding = case.window
    attributes: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": stride,
        "pads": padding * 2,
        "ceil_mode": case.ceil_mode,
    }
    attributes |= {
        "max": {"dilations": [case.dilation] * case.rank},
        "avg": {"count_include_pad": case.count_include_pad},
        "lp": {"p": int(case.power)},
    }[case.reduction]
    if not case.kernel:
        name = f"Global{name}"
        attributes = {}
    element = helper.np_dtype_to_tensor_dtype(np.dtype(case.dtype))
    outputs = [("y", element), ("i", TensorProto.INT64)][: 1 + case.indices]
    node = helper.make_node(name, ["x"], [output for output, _ in outputs], **attributes)
    inputs = [helper.make_tensor_value_info("x", element, case.shape)]
    graph = helper.make_graph(
        [node], "pool", inputs, [helper.make_tensor_value_info(*output, None) for output in outputs]
    )
    opset = helper.make_opsetid("", 18)
    return helper.make_model(graph, opset_imports=[opset], ir_version=9).SerializeToString()


def with_onnxruntime(case: Case, threads: int = 1, *, level: str) -> Pool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(_onnx_model(case), options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def with_openvino(case: Case, threads: int = 1) -> Pool:
    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(_onnx_model(case)), "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]


PEERS: dict[str, Callable[..., Pool]] = {
    "torch": with_torch,
    "onnxruntime": partial(with_onnxruntime, level="ORT_DISABLE_ALL"),
    "onnxruntime-opt": partial(with_onnxruntime, level="ORT_ENABLE_ALL"),
    "openvino": with_openvino,
}


def check(case: Case, result: Array, expected: Array) -> None:
    tolerance = 0 if case.reduction == "max" else 2e-3 if case.dtype == "float16" else 1e-5
    assert result.shape == expected.shape
    assert np.isclose(result, expected, tolerance, 0, equal_nan=True).all(), f"{case.name} is wrong"


def expected(case: Case, tensors: list[Array]) -> Array:
    return with_torch(case)(tensors[0].astype(np.float64), *tensors[1:]).astype(case.dtype)


def runners(case: Case, tensors: list[Array], right: Array, threads: int = 1) -> dict[str, Callable[[], Any]]:
    """A peer that cannot run the case, or gives a wrong result, sits it out."""
    found: dict[str, Callable[[], Any]] = {}
    for name, build in PEERS.items():
        with contextlib.suppress(Exception):
            run = partial(build(case, threads), *tensors)
            check(case, run(), right)
            found[name] = run
    return found
