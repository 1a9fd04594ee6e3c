"""Layers that the tests of translation share, and a short way to write the steps that they expect."""

from poolserve.schemas.messages.steps import OperatorStep

MAX = "torch.nn.MaxPool2d"
AVG = "torch.nn.AvgPool2d"
ADAPTIVE = "torch.nn.AdaptiveAvgPool2d"
ASCEND = "ascend.Pooling"

# A kernel of 3 with stride 2, as torch, TensorFlow and ONNX spell it.
STEM = {"kernel_size": 3, "stride": 2}
SAME = {"ksize": 3, "strides": 2, "padding": "SAME"}
NODE = {"kernel_shape": [3, 3], "strides": [2, 2]}
INDICES = {"return_indices": True}

NCHW = [2, 3, 8, 8]
NHWC = [2, 8, 8, 3]


def outline(answer):
    """Return each call as its operator's last name and its parameters, and each other step as its first field."""
    steps = []
    for step in answer.steps:
        if isinstance(step, OperatorStep):
            steps.append((step.operator.split(".")[-1], step.params))
        else:
            steps.append(next(iter(step.model_dump())))
    return steps


def turned(*steps):
    """Return the outline of steps between two transposes."""
    return ["transpose", *steps, "transpose"]
