"""Layers whose ports need many kinds of node, and the means to build and run a port's ONNX model."""

import functools

import onnx
import onnxruntime

MAX = "torch.nn.MaxPool2d"
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}
LOWER = {"kernel_shape": [3, 2], "strides": [4, 2], "auto_pad": "SAME_LOWER"}
INDICES = {"return_indices": True}
SHAPE = [2, 2, 5, 136]
# Between them, these use every operation of the writer.
LAYERS = [
    ("onnx.MaxPool", {"kernel_shape": [2, 2], "pads": [1, 0, 1, 1], "dilations": [2, 3]}),
    ("onnx.MaxPool", {"kernel_shape": [2, 2], "pads": [2, 0, 0, 0]}),
    ("onnx.MaxPool", LOWER),
    ("onnx.MaxPool", LOWER | INDICES | {"storage_order": 1}),
    ("onnx.AveragePool", LOWER),
    ("onnx.LpPool", {"kernel_shape": [2, 2], "p": 3}),
    (MAX, STEM | INDICES),
    (MAX, {"kernel_size": [1, 67], "padding": [0, 2]}),
    ("torch.nn.MaxPool3d", {"kernel_size": 2, "stride": 1}),
    ("torch.nn.AvgPool2d", STEM),
    ("torch.nn.AdaptiveAvgPool2d", {"output_size": [None, 1]}),
    ("torch.nn.AdaptiveMaxPool2d", {"output_size": [None, 1]}),
]


def asked_shape(is_fixed):
    if is_fixed:
        return SHAPE
    return ["N", 2, "H", "W"]


@functools.lru_cache(maxsize=1)
def built(code):
    """Return the model that a port's code builds, once ONNX has checked it."""
    scope = {}
    exec(code, scope)
    onnx.checker.check_model(scope["model"], full_check=True)
    return scope["model"]


@functools.lru_cache(maxsize=1)
def _session(code):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(built(code).SerializeToString(), options, ["CPUExecutionProvider"])


def run_model(code, inputs):
    feeds = dict(zip(("x", "indices"), inputs, strict=False))
    return _session(code).run(None, feeds)
