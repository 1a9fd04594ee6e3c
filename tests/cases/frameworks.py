"""Runs one call in a real framework. Each function takes the operator's name, its parameters and its tensors."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

# Caffe's packages end at Python 3.8, so it runs in the interpreter that CAFFE_PYTHON names.
CAFFE_SCRIPT = """
import caffe, numpy
numpy.save("y.npy", caffe.Net("net.prototxt", caffe.TEST).forward(x=numpy.load("x.npy"))["y"])
print(caffe.__version__)
"""


def in_torch(operator, params, x, positions):
    """Also stands in for the MindSpore operators that have torch's arithmetic, but no right CPU kernel."""
    import torch

    torch.set_num_threads(1)  # or equal indices would race in unpooling
    name, params = operator.rpartition(".")[2], dict(params)
    if x.dtype in (np.uint16, np.uint32, np.uint64):  # torch lacks them, but a maximum needs only the values' order
        values, ranks = np.unique(x, return_inverse=True)
        _, output, *indices = in_torch(operator, params, ranks.reshape(x.shape), positions)
        return f"torch {torch.__version__} on value ranks", values[output], *indices
    if x.ndim == 2 and operator == "mindspore.nn.MaxPool2d":
        version, *results = in_torch(operator, params | {"data_format": "NCHW"}, x[None], positions)
        return f"{version}, on the input with a channel axis added", *(each[0] for each in results)
    tensor, extra = torch.from_numpy(x), {"output_size": params.pop("output_size", None)} if "Unpool" in name else {}
    if operator == "mindspore.nn.MaxPool2d":
        tensor, params = _as_torch_max_pool(tensor, params)
    if params.get("norm_type") in ("Infinity", "-Infinity"):
        params["norm_type"] = float(params["norm_type"])
    if name.islower():
        result = getattr(torch.nn.functional, name)(tensor, **params)
    else:
        result = getattr(torch.nn, name)(**params)(tensor, *map(torch.from_numpy, positions), **extra)
    output, *indices = (each.numpy() for each in (result if isinstance(result, tuple) else [result]))
    return (
        f"torch {torch.__version__}",
        output,
        *(each.astype("int32" if ".mint." in operator else "int64") for each in indices),
    )


def _as_torch_max_pool(x, params):
    """MindSpore's defaults, and its SAME padding as cells that never win."""
    import torch

    params = {"kernel_size": 1, "stride": 1} | params
    params.pop("data_format", None)
    if params.pop("pad_mode", "valid").lower() == "same":
        kernels, strides = (np.broadcast_to(params[name], 2) for name in ("kernel_size", "stride"))
        for axis, kernel, stride in zip((-2, -1), kernels, strides, strict=True):
            padding = int(max((-(-x.shape[axis] // stride) - 1) * stride + kernel - x.shape[axis], 0))
            cells = np.arange(-(padding // 2), x.shape[axis] + padding - padding // 2).clip(0, x.shape[axis] - 1)
            x = x.index_select(axis, torch.from_numpy(cells))
    return x, params


def in_mindspore(operator, params, x, positions):
    import mindspore

    function, params = mindspore, {name: tuple(each) if type(each) is list else each for name, each in params.items()}
    for part in operator.split(".")[1:]:
        function = getattr(function, part)
    if params.get("data_format") == "NHWC" and params.get("pad_mode", "").lower() != "pad":  # it is for GPUs only
        version, output = in_mindspore(operator, params | {"data_format": "NCHW"}, np.moveaxis(x, -1, -3).copy(), ())
        return f"{version}, NCHW run transposed", np.moveaxis(output, -3, -1)
    tensor = mindspore.Tensor(x)
    result = function(tensor, **params) if ".functional." in operator else function(**params)(tensor)
    results = result if isinstance(result, tuple) else [result]
    return f"mindspore {mindspore.__version__}", *(each.asnumpy() for each in results)


def in_tensorflow(operator, params, x, positions):
    import tensorflow as tf

    return f"tensorflow {tf.__version__}", getattr(tf.nn, operator.rpartition(".")[2])(x, **params).numpy()


def in_onnxruntime(operator, params, x, positions):
    import onnxruntime
    from onnx import helper

    attributes, feeds = dict(params), dict(zip(("x", "positions"), (x, *positions), strict=False))
    if shape := attributes.pop("output_shape", None):
        feeds["shape"] = np.array(shape, np.int64)
    outputs = ["y", "indices"] if attributes.pop("return_indices", False) else ["y"]
    node = helper.make_node(operator.removeprefix("onnx."), list(feeds), outputs, **attributes)
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
    inputs = [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in feeds.items()]
    graph = helper.make_graph([node], "case", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return f"onnxruntime {onnxruntime.__version__}", *session.run(None, feeds)


def in_caffe(operator, params, x, positions):
    """Ascend's Pooling is Caffe's. Caffe 1.0 always rounds up, so a result that rounds down is cut from that."""
    is_global = bool(params.get("global_pooling"))
    fields = {"pool": ("MAX", "AVE")[params.get("pool", 0)], "global_pooling": str(is_global).lower()}
    for side in () if is_global else "hw":
        for name, both, usual in ("kernel", "kernel_size", 1), ("stride", "stride", 1), ("pad", "pad", 0):
            own = params.get(f"{name}_{side}")
            fields[f"{name}_{side}"] = params.get(both, usual) if own is None else own
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), x.astype(np.float32))
        Path(folder, "net.prototxt").write_text(f"""
            layer {{ name: "x" type: "Input" top: "x" input_param {{ shape {{ dim: {list(x.shape)} }} }} }}
            layer {{ name: "y" type: "Pooling" bottom: "x" top: "y"
                     pooling_param {{ {" ".join(f"{name}: {value}" for name, value in fields.items())} }} }}""")
        command = [os.environ["CAFFE_PYTHON"], "-c", CAFFE_SCRIPT]
        version = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()
        output = np.load(Path(folder, "y.npy"))
    output = np.where(output == np.finfo(np.float32).min, -65504, output).astype(np.float16)
    if is_global or not params.get("round_mode"):
        return f"caffe {version}", output
    rows, columns = (
        (size + 2 * fields[f"pad_{side}"] - fields[f"kernel_{side}"]) // fields[f"stride_{side}"] + 1
        for size, side in zip(x.shape[2:], "hw", strict=True)
    )
    return f"caffe {version}, ceil result cropped to the floor shape", output[..., :rows, :columns]


BY_NAME = {
    "torch": in_torch,
    "mindspore": in_mindspore,
    "tensorflow": in_tensorflow,
    "onnxruntime": in_onnxruntime,
    "caffe": in_caffe,
}
