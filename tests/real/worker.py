"""Runs a port's code in a real framework: python -m tests.real.worker FRAMEWORK

Each line in is a request, and each line out its answer.
"""

import ctypes
import json
import os
import sys

import numpy as np
from ml_dtypes import bfloat16

from tests.cases.record import decode, encode
from tests.real import uses


def in_onnx(names, arrays, weights):
    import onnx
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    onnx.checker.check_model(names["model"], full_check=True)
    session = onnxruntime.InferenceSession(names["model"].SerializeToString(), providers=["CPUExecutionProvider"])
    wrap, helper = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type, onnx.helper  # `run` refuses bfloat16
    values = [wrap(each, helper.np_dtype_to_tensor_dtype(each.dtype)) for each in arrays]
    outputs = [
        np.frombuffer(
            ctypes.string_at(each.data_ptr(), each.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(each.element_type()),
        ).reshape(each.shape())
        for each in session.run_with_ort_values(None, dict(zip(("x", "indices"), values, strict=False)))
    ]
    for output, declared in zip(outputs, names["model"].graph.output, strict=True):
        sizes = [
            each.dim_value or size for each, size in zip(declared.type.tensor_type.shape.dim, output.shape, strict=True)
        ]
        assert sizes == list(output.shape), f"the model declares {sizes}, but gives {output.shape}"
    return outputs, None


def in_torch(names, arrays, weights):
    import torch

    def tensor(array):
        return torch.from_numpy(array.astype("f4")).bfloat16() if array.dtype == bfloat16 else torch.from_numpy(array)

    def array(tensor):
        return (
            tensor.float().numpy(force=True).astype(bfloat16)
            if tensor.dtype == torch.bfloat16
            else tensor.numpy(force=True)
        )

    torch.set_num_threads(1)
    x, *operands = map(tensor, arrays)
    outputs = several(names["pool"](x.requires_grad_(weights is not None), *operands))
    gradient = None if weights is None else torch.autograd.grad(outputs[0], x, tensor(weights))[0]
    return list(map(array, outputs)), None if gradient is None else array(gradient)


def in_mindspore(names, arrays, weights):
    import mindspore

    tensors = list(map(mindspore.Tensor, arrays))
    outputs = [each.asnumpy() for each in several(names["pool"](*tensors))]
    if weights is None:
        return outputs, None

    def loss(x):
        y, factors = several(names["pool"](x, *tensors[1:]))[0], mindspore.Tensor(weights)
        return (y.float() * factors.float() if y.dtype == mindspore.bfloat16 else y * factors).sum()

    return outputs, mindspore.grad(loss)(tensors[0]).asnumpy()


def in_tensorflow(names, arrays, weights):
    import tensorflow as tf

    x = tf.constant(arrays[0])
    if weights is None:
        return list(map(np.asarray, several(names["pool"](x)))), None
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = several(names["pool"](x))[0]
    return [y.numpy()], tf.convert_to_tensor(tape.gradient(y, x, tf.constant(weights))).numpy()


def several(result):
    return result if isinstance(result, tuple) else (result,)


RUNNERS = {
    "onnx": in_onnx,
    "ascend.onnx": in_onnx,
    "torch": in_torch,
    "mindspore": in_mindspore,
    "tf": in_tensorflow,
    "keras": in_tensorflow,
}


def answer(framework, request):
    try:
        arrays = [decode(each).copy() for each in request["inputs"]]
        if request["use"]:
            outputs = several(getattr(uses, request["use"])(request["code"], arrays[0]))
            return {"outputs": [encode(np.asarray(each)) for each in outputs], "gradient": None}
        exec(request["code"], names := {})
        weights = request["weights"] and decode(request["weights"]).copy()
        outputs, gradient = RUNNERS[framework](names, arrays, weights)
    except ImportError:
        raise
    except Exception as error:
        return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"}
    return {"outputs": list(map(encode, outputs)), "gradient": None if gradient is None else encode(gradient)}


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)  # the frameworks print to stdout
        for line in sys.stdin:
            print(json.dumps(answer(sys.argv[1], json.loads(line))), file=replies)
