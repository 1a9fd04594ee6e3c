"""What people do with a port beyond calling it. Each takes its code and an array, in the framework's process."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np

NETWORK = """

class Network(mindspore.nn.Cell):
    def construct(self, x):
        return pool(x)
"""


def _pool(code):
    exec(code, names := {})
    return names["pool"]


def _unknown_sizes(x):
    """The tests that use this give the channels, and no other axis, a size of 3."""
    return [size if size == 3 else None for size in x.shape]


def in_keras_model(code, x):
    """Under global settings that differ from the defaults."""
    import keras

    keras.config.set_image_data_format("channels_first")
    keras.config.set_dtype_policy("mixed_float16")
    try:
        given = keras.Input(batch_shape=_unknown_sizes(x), dtype=x.dtype.name)
        model = keras.Model(given, _pool(code)(given))
        assert all(3 in output.shape for output in model.outputs), "a later layer could not tell its channels"
        return model(x)
    finally:
        keras.config.set_image_data_format("channels_last")
        keras.config.set_dtype_policy("float32")


def in_tf_function(code, x):
    import tensorflow as tf

    return tf.function(_pool(code), input_signature=[tf.TensorSpec(_unknown_sizes(x), x.dtype)], autograph=False)(x)


def in_xla(code, x):
    """With its gradient, which XLA can refuse although it takes the forward pass."""
    import tensorflow as tf

    pool = _pool(code)

    def with_gradient(x):
        y = pool(x)
        return y, tf.convert_to_tensor(tf.gradients(y, x)[0])

    return tf.function(with_gradient, jit_compile=True, autograph=False)(x)[0]


def in_int8_litert(code, x):
    import tensorflow as tf

    function = tf.function(_pool(code), autograph=False).get_concrete_function(tf.TensorSpec(x.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[x]]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def exported_from_mindspore(code, x):
    import mindspore.onnx
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        # MindSpore compiles a function from its file.
        path = Path(folder, f"{Path(folder).name}.py")
        path.write_text(code + NETWORK)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        mindspore.onnx.export(module.Network(), mindspore.Tensor(x), file_name=f"{folder}/port.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/port.onnx")
    return tuple(map(np.asarray, session.run(None, {session.get_inputs()[0].name: x})))
