"""Small ONNX models, written from text."""

from pathlib import Path

import onnx
import onnx.parser

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"  # real networks without their weights
HALVE = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"


def write(body, inputs="float[1,4,8,8] x", opset=17, constants="", functions=""):
    """Save a graph whose output is `y` as m.onnx in the current folder, and return the model."""
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => (y) {constants} {{ {body} }} {functions}")
    onnx.save(model, "m.onnx")
    return model


def shapes(result):
    """Return the shape of each layer's input."""
    return [layer["input"] and layer["input"]["shape"] for layer in result.json["layers"]]
