"""Both sides of every rule's boundary."""

import json

import pytest

from poolserve.core.catalog import describe
from poolserve.core.validation import plan_for
from poolserve.schemas import MENU
from poolserve.schemas.operator.parameters import Choice, Integers
from poolserve.schemas.operator.rules import Level, RuleError
from tests.schemas import rule_table
from tests.support.calls import verdict

TORCH, MS, MINT, ASCEND = "torch.nn.", "mindspore.nn.", "mindspore.mint.nn.functional.", "ascend.Pooling"
K2, K3, AVE = {"kernel_size": 2}, {"kernel_size": 3}, {"pool": 1}
ONNX, TF, PAD = {"kernel_shape": [2, 2]}, {"ksize": 2, "strides": 1, "padding": "VALID"}, {"pad_mode": "pad"}
ATC = "ascend.onnx."
NOTES = (Level.NOTE, Level.UNCOMPUTED)
DEPTHWISE = TF | {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2]}


def pairs(before, after):
    return [[0, 0], [before, after], [0, 0], [0, 0]]


# rule, operator, shared parameters, what varies (a parameter, "shape" or "dtype"), last legal, first illegal, [shape]
BOUNDARIES = [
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
    ("narrow-powers", TORCH + "LPPool2d", K2 | {"norm_type": 2}, "dtype", "bfloat16", "float16"),
    ("layer-dtype", "keras.layers.GlobalMaxPooling2D", {}, "dtype", "float32", "float16"),
    ("gradient-uninitialised", "keras.layers.AdaptiveMaxPooling1D", {}, "output_size", 2, 1, [1, 8, 1]),
    ("not-supported", ATC + "MaxPool", ONNX, "dilations", [1, 1], [1, 2]),
    ("not-supported", ATC + "MaxPool", ONNX, "return_indices", False, True),
    ("not-supported", ATC + "AveragePool", ONNX, "count_include_pad", 0, 1),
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
]  # fmt: skip


def raised(found):
    """The names of the rules that a verdict reports, without their framework."""
    return {item.rule.rpartition(".")[2] for item in found.violations + found.notes}


@pytest.mark.parametrize("row", BOUNDARIES, ids=lambda row: f"{row[0]} {row[3]}={row[5]}")
def test_boundary(row):
    rule, operator, params, varied, legal, illegal, *shape = row

    def judge(value, strict=False, **changes):
        spec = {"shape": shape[0] if shape else [1, 1, 8, 8], "dtype": None}
        spec, given = (spec | {varied: value}, params) if varied in spec else (spec, params | {varied: value})
        return verdict(operator, given | changes, **spec, strict=strict)

    assert judge(legal).valid
    assert rule not in raised(judge(legal))
    found = judge(illegal)
    assert rule in raised(found)
    level = next(info.level for info in describe(operator).rules if info.id.endswith(f".{rule}"))
    assert (found.valid, judge(illegal, strict=True).valid) == (level is not Level.ERROR, level in NOTES)
    for violation in found.violations:
        if violation.rule.endswith(rule) and violation.suggestion is not None and violation.param != "input":
            assert rule not in raised(judge(illegal, **{violation.param: violation.suggestion}))


# Notes that have no other side within one valid call.
ONE_SIDED = [
    ("axes-not-computed", "onnx.MaxPool", {"kernel_shape": [1] * 4}, [1] * 6),
    ("runtime-needs-older-opset", "onnx.GlobalLpPool", {}, [1, 1, 2]),
    ("ascend-only", MINT + "avg_pool2d", K2, [1, 2, 2]),
    ("releases-take-rank-three", MINT + "max_pool2d", K2, [1, 2, 2]),
]


@pytest.mark.parametrize(("rule", "operator", "params", "shape"), ONE_SIDED)
def test_a_note_that_always_holds(rule, operator, params, shape):
    assert rule in {note.rule.split(".")[1] for note in verdict(operator, params, shape).notes}


@pytest.mark.parametrize(
    ("operator", "params", "shape", "dtype", "output"),
    [
        (TORCH + "AvgPool2d", K2, [1, 4, 4], "int64", ([1, 2, 2], "int64")),
        (TORCH + "LPPool2d", K2 | {"norm_type": 2}, [1, 4, 4], "uint8", ([1, 2, 2], "float32")),
        ("onnx.MaxPool", {"kernel_shape": [2] * 4}, [1, 1, 3, 3, 3, 3], "float32", ([1, 1, 2, 2, 2, 2], "float32")),
    ],
)
def test_what_only_poolserve_lacks_is_valid_and_not_blamed_on_the_framework(operator, params, shape, dtype, output):
    found = verdict(operator, params, shape, dtype)
    assert (found.valid, (found.output.shape, found.output.dtype)) == (True, output)
    with pytest.raises(RuleError, match="but poolserve") as raised_error:
        plan_for(operator, params, shape, dtype)
    assert [each.rule.split(".")[0] for each in raised_error.value.violations] == ["poolserve"]


def own_boundaries(model):
    """(rule, legal call, illegal call) for the rules that follow from a model's parameters, dtypes and ranks."""
    params, shape, dtype, _ = model.example

    def call(**changes):
        return params | changes, shape, dtype

    yield "known-parameters", call(), call(kernel=2)
    for name in model.parameters().keys() - model.defaults().keys():
        yield "required-parameters", call(), ({key: params[key] for key in params if key != name}, shape, dtype)
    for taken in model.dtypes:
        yield "input-dtype", (params, shape, taken), (params, shape, "bool")
    for rank, step in ((min(model.ranks), -1), (max(model.ranks), 1)):
        yield "input-rank", (params, [1] * rank, dtype), (params, [1] * (rank + step), dtype)
    for name, (kind, _) in model.parameters().items():
        for aspect, legal, illegal in parameter_boundaries(kind, model.rank):
            yield f"{name.replace('_', '-')}-{aspect}", call(**{name: legal}), call(**{name: illegal})
        yield f"{name.replace('_', '-')}-type", call(), call(**{name: {}})


def parameter_boundaries(kind, rank):
    if isinstance(kind, Choice):
        yield from (("choice", word, f"{word}_") for word in kind.words)
    if isinstance(kind, Integers):
        lengths = kind.lengths(rank) if kind.lengths else ()
        wrap = (lambda value: value) if kind.scalar else (lambda value: [value] * min(lengths))
        yield "type", wrap(kind.low), wrap(float(kind.low))
        yield "range", wrap(kind.low), wrap(kind.low - 1)
        yield "range", wrap(kind.high), wrap(kind.high + 1)
        if lengths:
            yield "length", [1] * max(lengths), [1] * (max(lengths) + 1)


@pytest.mark.parametrize("operator", MENU)
def test_boundaries_of_each_parameter_dtype_and_rank_and_that_no_rule_lacks_one(operator):
    tested = {row[0] for row in BOUNDARIES + ONE_SIDED}
    for rule, legal, illegal in own_boundaries(MENU[operator]):
        assert rule not in raised(verdict(operator, *legal)), legal
        assert rule in raised(verdict(operator, *illegal)), illegal
        tested.add(rule)
    ids = [rule.id.rpartition(".")[2] for rule in describe(operator).rules]
    assert set(ids) <= tested
    assert len(set(ids)) == len(ids)


def test_documented_bounds_show_in_the_schema():
    properties = MENU[ASCEND].model_json_schema()["properties"]
    assert (properties["stride"]["minimum"], properties["stride"]["maximum"]) == (1, 63)
    assert (properties["pool"]["minimum"], properties["pool"]["maximum"]) == (0, 1)
    assert "twice the kernel" in properties["stride_h"]["description"]
    assert all(text in properties["kernel_size"]["description"] for text in ("1 to 255", "pool=1", "32768"))


@pytest.mark.parametrize("operator", MENU)
def test_catalog_has_a_working_example_and_a_source_for_each_rule(operator):
    info = describe(operator)
    assert verdict(operator, info.example.params, info.example.shape, info.example.dtype, strict=True).valid
    assert all(rule.source.startswith("https://") and "{" not in rule.description for rule in info.rules)
    assert "$ref" not in json.dumps(info.parameters)


def test_the_documented_tables_are_current():
    assert rule_table.PAGE.read_text() == rule_table.page(), "run python -m tests.schemas.rule_table"
