"""Calls on both sides of each rule that a framework's file declares. A new rule needs a row here."""

from typing import NamedTuple

TORCH = "torch.nn."
MS = "mindspore.nn."
OPS = "mindspore.ops."
MINT = "mindspore.mint.nn.functional."
ASCEND = "ascend.Pooling"
ATC = "ascend.onnx."

K2 = {"kernel_size": 2}
K3 = {"kernel_size": 3}
AVE = {"pool": 1}
PAD = {"pad_mode": "pad"}
ONNX = {"kernel_shape": [2, 2]}
TF = {"ksize": 2, "strides": 1, "padding": "VALID"}
TF_POOL = {"window_shape": [2, 2], "pooling_type": "MAX"}
DEPTHWISE = TF | {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2]}
NHWC = [1, 8, 8, 1]


def pairs(before, after):
    return [[0, 0], [before, after], [0, 0], [0, 0]]


class Boundary(NamedTuple):
    """Two calls that differ in one thing, of which one keeps a rule and the other breaks it."""

    rule: str
    operator: str
    params: dict
    varied: str  # a parameter, "shape" or "dtype"
    legal: object
    illegal: object
    shape: tuple = (1, 1, 8, 8)


_ROWS = [
    ("input-fits-memory", TORCH + "MaxPool1d", K2, "shape", [1, 2**59], [1, 2**59 + 1]),
    ("output-fits-memory", TORCH + "AdaptiveAvgPool2d", {}, "output_size", [2**30, 2**29], [2**30, 2**29 + 1]),
    ("input-not-empty", TORCH + "MaxPool2d", K2, "shape", [0, 1, 2, 2], [1, 0, 2, 2]),
    ("input-not-empty", TORCH + "MaxPool2d", K2, "shape", [1, 2, 2], [0, 2, 2]),
    ("input-not-empty", "tf.nn.avg_pool", TF, "shape", [0, 2, 1], [-2, 2, 1]),
    ("output-not-empty", TORCH + "MaxPool2d", {}, "kernel_size", 8, 9),
    ("output-not-empty", TORCH + "MaxPool2d", {"stride": 2, "ceil_mode": True}, "kernel_size", 9, 10),
    ("output-not-empty", TORCH + "MaxPool2d", K2, "dilation", 7, 8),
    ("output-not-empty", TORCH + "MaxUnpool2d", K2, "padding", 7, 8),
    ("output-not-empty", ASCEND, {"kernel_h": 2}, "kernel_w", 8, 9),
    ("output-not-empty", "onnx.LpPool", {}, "kernel_shape", [8, 8], [8, 9]),
    ("output-not-empty", "tf.nn.avg_pool", TF, "ksize", 8, 9, [1, 8, 8, 1]),
    ("padding-within-half-kernel", TORCH + "AvgPool2d", {"kernel_size": [5, 4]}, "padding", 2, [2, 3]),
    ("padding-within-half-kernel", TORCH + "MaxPool2d", K3 | {"dilation": 3}, "padding", 1, 2),
    ("padding-within-half-kernel", MS + "AvgPool2d", K3 | PAD, "padding", 1, 2),
    ("divisor-not-zero", MINT + "avg_pool2d", K2, "divisor_override", -1, 0),
    ("empty-window-value", TORCH + "MaxPool1d", K2 | {"padding": 1}, "dilation", 2, 3, [1, 2]),
    ("empty-window-value", ASCEND, {"kernel_size": 1, "stride": 2}, "shape", [1, 1, 7, 7], [1, 1, 7, 8]),
    ("dtype-missing-on-cpu", TORCH + "MaxPool2d", K2, "dtype", "uint8", "uint16"),
    ("dtype-missing-on-cpu", TORCH + "MaxPool1d", K2, "dtype", "float16", "int8", [1, 8]),
    ("dtype-missing-on-cpu", TORCH + "AvgPool3d", {"kernel_size": 1}, "dtype", "float32", "float16"),
    ("kernel-within-input", TORCH + "AvgPool3d", {"padding": 1}, "kernel_size", 4, 5, [1, 4, 8, 8]),
    ("norm-type-range", TORCH + "LPPool2d", K2, "norm_type", -0.5, 0),
    ("norm-type-range", TORCH + "LPPool2d", K2, "norm_type", "Infinity", 2**31),
    ("output-size-within-stride", TORCH + "MaxUnpool2d", K2, "output_size", [15, 17], [15, 18]),
    ("output-size-within-stride", TORCH + "MaxUnpool2d", K2, "output_size", [9, 9, 15, 17], [14, 17]),
    ("needs-pad-mode", MS + "MaxPool2d", K2, "padding", 0, 1),
    ("needs-pad-mode", MS + "MaxPool2d", K2 | {"pad_mode": "SAME"}, "dilation", 1, 2),
    ("needs-pad-mode", MS + "MaxPool2d", K2, "return_indices", False, True),
    ("needs-pad-mode", MS + "MaxPool2d", K2 | {"ceil_mode": True}, "pad_mode", "Pad", "valid"),
    ("needs-pad-mode", MS + "AvgPool2d", K2, "padding", [0, 0], [0, 1]),
    ("nhwc-without-pad-mode", MS + "MaxPool2d", PAD, "data_format", "NCHW", "NHWC"),
    ("nhwc-without-options", MS + "AvgPool2d", {"data_format": "NHWC"}, "count_include_pad", True, False),
    ("rank-two-refused", MS + "MaxPool2d", {}, "shape", [1, 4, 4], [4, 4]),
    ("same-ignored", MS + "AvgPool1d", K3 | {"stride": 2, "pad_mode": "same"}, "shape", [1, 5], [1, 4]),
    ("kernel-without-pad-mode", MS + "MaxPool3d", {}, "pad_mode", "valid", None),
    ("not-none-with-pad-mode", MS + "MaxPool3d", PAD, "stride", 1, None),
    ("layout-looks-swapped", TORCH + "MaxPool2d", K2, "shape", [3, 32, 48], [32, 48, 3]),
    ("layout-looks-swapped", TORCH + "MaxPool2d", K2, "shape", [1, 512, 4, 4], [1, 56, 56, 64]),
    ("layout-looks-swapped", "keras.layers.MaxPooling2D", {}, "shape", [1, 32, 48, 3], [1, 3, 32, 48]),
    ("releases-differ", MS + "MaxPool3d", {"kernel_size": [1, 2, 2]}, "stride", 2, None),
    ("releases-differ", MS + "MaxPool3d", {"kernel_size": 1, "ceil_mode": True}, "pad_mode", "pad", None),
    ("nhwc-needs-gpu", MS + "AvgPool2d", {}, "data_format", "NCHW", "NHWC"),
    ("negative-integers-lost", MS + "MaxPool2d", PAD, "dtype", "uint8", "int8"),
    ("float64-average-rounded", MS + "AvgPool2d", {}, "dtype", "float32", "float64"),
    ("empty-batch-refused", MS + "MaxPool2d", {}, "shape", [1, 1, 2, 2], [0, 1, 2, 2]),
    ("output-size-divides-input", MS + "AdaptiveMaxPool1d", {}, "output_size", 4, 3, [1, 1, 8]),
    ("dtype-not-computed", TORCH + "AvgPool2d", K2, "dtype", "float64", "int64"),
    ("axes-beyond-runtime", "onnx.GlobalMaxPool", {}, "shape", [1] * 5, [1] * 6),
    ("runtime-needs-room", "onnx.MaxUnpool", ONNX, "output_shape", [1, 1, 9, 9], [1, 1, 9, 8]),
    ("dtype-at-rank-five", "tf.nn.max_pool", TF, "dtype", "float16", "float64", [1, 2, 2, 2, 1]),
    ("channels-first-needs-gpu", "tf.nn.max_pool", TF | {"ksize": 1}, "data_format", "NHWC", "NCHW"),
    ("same-shifted-in-3d", "keras.layers.MaxPooling3D", {"padding": "same"}, "strides", 2, 4, [1, 4, 4, 4, 1]),
    ("explicit-padding-not-in-lite", "tf.nn.max_pool", TF, "padding", "SAME", pairs(1, 1)),
    ("narrow-sum", "tf.nn.avg_pool", TF | {"ksize": 1}, "dtype", "float32", "float16"),
    ("narrow-powers", TORCH + "LPPool2d", K2 | {"norm_type": 2}, "dtype", "float32", "float16"),
    ("narrow-powers", TORCH + "LPPool2d", K2 | {"norm_type": 2}, "dtype", "float32", "bfloat16"),
    ("layer-dtype", "keras.layers.GlobalMaxPooling2D", {}, "dtype", "float32", "float16"),
    ("gradient-uninitialised", "keras.layers.AdaptiveMaxPooling1D", {}, "output_size", 2, 1, [1, 8, 1]),
    ("not-supported", ATC + "MaxPool", ONNX, "dilations", [1, 1], [1, 2]),
    ("not-supported", ATC + "MaxPool", ONNX, "return_indices", False, True),
    ("not-supported", ATC + "AveragePool", ONNX, "count_include_pad", 0, 1),
    ("not-supported", ATC + "LpPool", ONNX, "ceil_mode", 0, 1),
    ("kernel-side", ATC + "MaxPool", {}, "kernel_shape", [32768, 1], [32769, 1], [1, 1, 40000, 1]),
    ("input-within-limits", ATC + "MaxPool", ONNX, "shape", [1, 1, 2, 4096], [1, 1, 2, 4097]),
    ("input-within-limits", ATC + "MaxPool", ONNX, "shape", [65521, 1, 2, 2], [65537, 1, 2, 2]),
    ("input-within-limits", ATC + "MaxPool", ONNX, "shape", [65539 * 3, 1, 2, 2], [65539, 1, 2, 2]),
    ("auto-pad-alone", ATC + "MaxPool", ONNX | {"auto_pad": "VALID"}, "ceil_mode", 0, 1),
    ("auto-pad-alone", ATC + "MaxPool", ONNX | {"auto_pad": "VALID"}, "pads", None, [0] * 4),
    ("no-same-lower", ATC + "AveragePool", ONNX, "auto_pad", "SAME_UPPER", "SAME_LOWER"),
    ("auto-pad-in-doubt", ATC + "MaxPool", ONNX, "auto_pad", "SAME_UPPER", "SAME_LOWER"),
    ("falls-back-to-ai-cpu", ATC + "MaxPool", {}, "kernel_shape", [15, 17], [16, 16], [1, 1, 20, 20]),
    ("falls-back-to-ai-cpu", ATC + "AveragePool", ONNX, "strides", [63, 1], [64, 1]),
    ("last-window-in-doubt", ATC + "MaxPool", ONNX | {"ceil_mode": 1}, "strides", [3, 3], [4, 4]),
    ("plane-fits-indices", MINT + "max_pool2d", {"kernel_size": 1, "return_indices": True},
     "shape", [1, 1, 1, 2**31], [1, 1, 1, 2**31 + 1]),
    ("atlas-rounds-to-float16", MINT + "avg_pool2d", K2, "dtype", "float16", "float32"),
    ("one-kernel-spelling", ASCEND, K2, "kernel_h", None, 2),
    ("one-kernel-spelling", ASCEND, {"kernel_h": 2}, "kernel_w", 2, None),
    ("one-kernel-spelling", ASCEND, {}, "global_pooling", 1, 0),
    ("global-takes-no-window", ASCEND, {"global_pooling": True}, "kernel_size", None, 1),
    ("global-takes-no-window", ASCEND, {"global_pooling": True}, "stride_w", 1, 2),
    ("global-takes-no-window", ASCEND, {"global_pooling": True}, "pad", 0, 1),
    ("stride-within-twice-kernel", ASCEND, K3, "stride_h", 6, 7),
    ("stride-within-twice-kernel", ASCEND, {"kernel_h": 4, "kernel_w": 2}, "stride", 4, 5),
    ("stride-within-twice-kernel", ASCEND, {"kernel_h": 4, "kernel_w": 2, "stride_w": 1}, "stride", 8, 9),
    ("pad-below-kernel", ASCEND, K3, "pad_w", 2, 3),
    ("pad-below-kernel", ASCEND, {"kernel_h": 4, "kernel_w": 2, "pad_w": 0}, "pad", 3, 4),
    ("kernel-within-255", ASCEND, AVE | {"kernel_w": 1}, "kernel_h", 255, 256, [1, 1, 256, 2]),
    ("kernel-within-255", ASCEND, AVE | {"kernel_size": 256}, "shape", [1, 1, 300, 256], [1, 1, 300, 257]),
    ("kernel-over-255", ASCEND, {}, "kernel_size", 255, 256, [1, 1, 300, 300]),
    ("buffer-fits", ASCEND, AVE | K3, "shape", [1, 1, 3, 955], [1, 1, 3, 956]),
    ("buffer-fits", ASCEND, AVE | K2 | {"stride": 2}, "shape", [1, 1, 3, 510], [1, 1, 3, 511]),
    ("padded-buffer-fits", ASCEND, AVE | K3 | {"pad": 1}, "shape", [1, 1, 3, 953], [1, 1, 3, 954]),
    ("mixed-spellings", ASCEND, K2 | {"stride": 2}, "stride_h", None, 1),
    ("lengths-agree", "onnx.MaxPool", ONNX, "pads", [0] * 4, [0] * 2),
    ("lengths-agree", "onnx.MaxUnpool", ONNX, "strides", [1, 1], [1]),
    ("kernel-matches-input", "onnx.AveragePool", {}, "kernel_shape", [2, 2], [2]),
    ("pads-or-auto-pad", "onnx.MaxPool", ONNX | {"auto_pad": "VALID"}, "pads", [0] * 4, [0, 0, 0, 1]),
    ("pads-reach-kernel", "onnx.MaxPool", ONNX, "pads", [1] * 4, [1, 1, 1, 2]),
    ("runtime-auto-pad-differs", "onnx.MaxPool", ONNX | {"auto_pad": "VALID"}, "ceil_mode", 0, 1),
    ("runtime-auto-pad-differs", "onnx.MaxPool", ONNX | {"auto_pad": "SAME_UPPER"}, "dilations", [1, 1], [1, 2]),
    ("runtime-auto-pad-differs", "onnx.MaxPool", ONNX | {"auto_pad": "SAME_LOWER"}, "strides", [3, 3], [3, 4]),
    ("output-shape-matches-input", "onnx.MaxUnpool", ONNX, "output_shape", [1, 1, 9, 9], [1, 2, 9, 9]),
    ("format-matches-input", "tf.nn.avg_pool", TF | {"ksize": 1}, "data_format", "NCHW", "NCW"),
    ("length-matches-input", "tf.nn.avg_pool", TF, "ksize", [1, 1], [1, 1, 1]),
    ("spatial-only", "tf.nn.avg_pool", TF | {"ksize": 1}, "strides", [1, 2, 2, 1], [1, 2, 2, 2]),
    ("spatial-only", "tf.nn.max_pool", DEPTHWISE, "ksize", [1, 1, 1, 2], [1, 1, 2, 2]),
    ("depthwise-tiles-channels", "tf.nn.max_pool", DEPTHWISE, "shape", [1, 2, 2, 4], [1, 2, 2, 5]),
    ("padding-matches-input", "tf.nn.max_pool", TF, "padding", pairs(1, 1), pairs(1, 1)[:3]),
    ("padding-below-window", "tf.nn.max_pool", TF, "padding", pairs(1, 1), pairs(1, 2)),
    ("padding-below-window", "tf.nn.max_pool", TF, "padding", pairs(0, 1), pairs(-1, 1)),
    ("general-pool-is-supported", "tf.nn.pool", TF_POOL, "strides", [2, 2], [2, 3], NHWC),
    ("general-pool-is-supported", "tf.nn.pool", TF_POOL | {"padding": "SAME"}, "dilations", [1, 1], [1, 2], NHWC),
    ("one-for-each-axis", "tf.nn.pool", TF_POOL, "strides", [1, 1], [1], NHWC),
    ("average-of-floats", "tf.nn.pool", TF_POOL | {"pooling_type": "AVG"}, "dtype", "float64", "int32", NHWC),
    ("pads-within-kernel", OPS + "avg_pool2d", K3, "padding", [1, 2, 0, 0], [2, 2, 0, 0]),
    ("options-need-pad-mode", OPS + "MaxPool3D", {}, "ceil_mode", None, False, [1, 1, 2, 2, 2]),
    ("options-need-pad-mode", OPS + "AvgPool3D", K2, "pad", 0, 1, [1, 1, 2, 2, 2]),
    ("norm-is-finite", MS + "LPPool2d", K2, "norm_type", 9, "Infinity"),
    ("small-integers-lost", OPS + "max_pool3d", K2, "dtype", "uint8", "int8", [1, 1, 2, 2, 2]),
    ("narrow-sum", TORCH + "AdaptiveAvgPool3d", {"output_size": 2}, "dtype", "float32", "float16"),
]  # fmt: skip
BOUNDARIES = [Boundary(*row) for row in _ROWS]

# Notes that have no other side within one valid call.
ONE_SIDED = [
    ("axes-not-computed", "onnx.MaxPool", {"kernel_shape": [1] * 4}, [1] * 6),
    ("runtime-needs-older-opset", "onnx.GlobalLpPool", {}, [1, 1, 2]),
    ("ascend-only", MINT + "avg_pool2d", K2, [1, 2, 2]),
    ("releases-take-rank-three", MINT + "max_pool2d", K2, [1, 2, 2]),
]


def reported(outcome):
    """Return the names of the rules that a verdict or a review reports, without their framework."""
    return {item.rule.rpartition(".")[2] for item in outcome.violations + outcome.notes}
