"""Mends the model m.onnx in the current folder, and holds the result to it in ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import poolserve
from poolserve.porting.models.checking import report_on
from poolserve.porting.models.onnx.model import Model
from poolserve.porting.models.onnx.writing import write_model
from poolserve.schemas.targets import find_target
from tests.support.onnx_text import write

# Ascend takes neither node as it is.
COUNTED = "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>"
DILATED = "MaxPool<kernel_shape=[2,2], dilations=[2,2]>"
SHAPE = (1, 4, 8, 8)  # of the input that `write` declares unless told otherwise


def mend(target="ascend.onnx", output="out.onnx", shape=None):
    """Write m.onnx for a target, and return how many nodes were replaced."""
    model = Model(Path("m.onnx"), [("x", shape)] if shape else [])
    chosen_target = find_target(target)
    return write_model(model, report_on(model, poolserve, chosen_target), chosen_target, Path(output))


def input_shapes():
    """Return the shape of the input of each pooling layer in m.onnx."""
    return [layer.input and layer.input.shape for layer in Model(Path("m.onnx")).layers]


def written_opset(path="out.onnx"):
    return onnx.load(path, load_external_data=False).opset_import[0].version


def outputs(path, shape=SHAPE, **feeds):
    """Run a model on the same mostly negative `x` each time."""
    x = np.random.default_rng(0).integers(-9, 2, shape).astype(np.float32)
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x} | feeds)


def assert_ported(*shapes, written="out.onnx", **feeds):
    """Assert that the written model gives the same as m.onnx, and that Ascend has nothing left to object to."""
    for shape in shapes:
        for new, old in zip(outputs(written, shape, **feeds), outputs("m.onnx", shape, **feeds), strict=True):
            np.testing.assert_allclose(new, old, 1e-5, 1e-5, strict=True)
    report = poolserve.check(written, target="ascend.onnx")
    assert not report.needs_rewriting
    assert all(layer.verdict == "exact" for layer in report.layers)
    assert 8 <= written_opset(written) <= 18


def write_with_weights(seed=0, opset=17):
    """Save a model whose weights are in the files `w` and `b`, and make a folder `other`."""
    model = write(f"a = Conv(x, w, b) y = {COUNTED}(a)", opset=opset)
    rng = np.random.default_rng(seed)
    for name, shape in {"w": (9, 4, 3, 3), "b": (9,)}.items():
        Path(name).unlink(missing_ok=True)
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32), name))
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    Path("other").mkdir(exist_ok=True)


def folder_contents():
    """Return the bytes of each file under the current folder, and False for each folder."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
