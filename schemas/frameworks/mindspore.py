"""mindspore.nn's pooling layers."""

from typing import Annotated, Any, ClassVar

from poolserve.kernels.dtypes import NUMPY_FLOATS, NUMPY_NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.torch_style import TorchStyle, padding_within_half_kernel
from poolserve.schemas.operator.common_rules import (
    dtype_missing_on_cpu,
    empty_batch_refused,
    empty_window_value,
    output_not_empty,
)
from poolserve.schemas.operator.declaration import Framework, OtherName, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Rounding, skips_last_cells
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Choice, Integers, Ints, Json, items
from poolserve.schemas.operator.rules import Cause, Fault, Rule, Unusable, gap, listed, rule, show

DOCS = "https://www.mindspore.cn/docs/zh-CN/r2.4.1/api_python"
MAX_POOL_3D = "https://mindspore.cn/docs/zh-CN/r2.0.0-alpha/api_python/nn/mindspore.nn.MaxPool3d.html"
MINDSPORE = Framework(
    name="MindSpore",
    prefix="mindspore",
    source=f"{DOCS}/nn/{{name}}.html",
    build="MindSpore 2.10",
    imported_as=(("ms", "mindspore"), ("P", "mindspore.ops"), ("mindspore.ops.operations", "mindspore.ops")),
)
PAD_OPTIONS = ("padding", "dilation", "return_indices", "ceil_mode")  # a maximum takes these only with pad_mode 'pad'
AVERAGE_OPTIONS = ("padding", "ceil_mode", "count_include_pad", "divisor_override")
PAD_MODES = ("valid", "same", "pad")
PAD_MODE = "`valid` adds no padding, `same` adds enough for ceil(size / stride) windows, and `pad` adds `padding`."
KERNEL_3D = f"{style.KERNEL} With `pad_mode`, it is 1 if left out."
STRIDE_3D = f"{style.STRIDE} Left out, it is 1 with `pad_mode`, and `kernel_size` without."
OPTIONAL_PAD_MODE = Choice(PAD_MODE, PAD_MODES, any_case=True, nullable=True)

DataFormat = Annotated[str, Choice("Where the channels are. At rank 3, NHWC means (H, W, C).", ("NCHW", "NHWC"))]
PositiveDivisor = Annotated[int | None, Integers(style.DIVISOR, 1, nullable=True)]


def ops_function(name: str) -> OtherName:
    """Return the name of a function in mindspore.ops that takes a layer's parameters in the same order."""
    return OtherName(f"mindspore.ops.{name}", is_function=True)


def _needs_default(op: TorchStyle, name: str, because: str) -> Fault | None:
    """Return a fault if a parameter does not have its default."""
    value = getattr(op, name)
    default = op.defaults()[name]
    if value == default:
        return None
    return Fault(name, f"{name} is {show(value)}, but must be {default} {because}", default, spoils=True)


def _only_with_pad_mode(*names: str) -> Rule:
    """Return the rule that these parameters keep their defaults unless `pad_mode` is 'pad'."""

    @rule(f"Unless `pad_mode` is 'pad', these keep their defaults: {', '.join(names)}.", *names, per_param=True)
    def needs_pad_mode(op: "Layer", x: Input, name: str) -> Fault | None:
        if op.mode == "pad":
            return None
        # An average's zero padding may be a list, but MindSpore compares a maximum's with the number 0.
        if op.reduction is Reduction.AVG and not any(items(op.padding)):
            return None
        return _needs_default(op, name, f"with pad_mode '{op.mode}'; only pad_mode 'pad' takes it")

    return needs_pad_mode


@rule("NHWC does not go with `pad_mode` 'pad'.", "data_format", "pad_mode")
def nhwc_without_pad_mode(op: "Layer", x: Input) -> Fault | None:
    if op.parameter("data_format") == "NCHW" or op.mode != "pad":
        return None
    return Fault("data_format", "data_format is 'NHWC', but pad_mode 'pad' takes only 'NCHW'", "NCHW")


@rule(f"With NHWC, these keep their defaults: {', '.join(AVERAGE_OPTIONS)}.", *AVERAGE_OPTIONS, per_param=True)
def nhwc_without_options(op: "AvgPool2d", x: Input, name: str) -> Fault | None:
    if op.data_format != "NHWC":
        return None
    return _needs_default(op, name, "with data_format 'NHWC'")


@gap("The document promises rank 2, but MindSpore 2.10 refuses it.")
def rank_two_refused(op: "Layer", x: Input) -> Fault | None:
    if len(x.shape) != 2:
        return None
    return Fault("input", "rank 2 is accepted as the document promises, but MindSpore 2.10 refuses it")


@gap("MindSpore 2.10 ignores 'same' where only one window fits unpadded.", "pad_mode")
def same_ignored(op: "AvgPool1d", x: Input) -> Fault | None:
    if op.mode != "same" or not op.is_plain():
        return None
    (axis,) = x.axes
    if axis.size - axis.kernel >= axis.stride or not axis.pad_after:
        return None
    what_happens = "MindSpore 2.10 fails or averages one unpadded window"
    return Fault("pad_mode", f"'same' gives {axis.out} cells as documented, but here {what_happens}")


@rule("Without `pad_mode`, `kernel_size` is given.", "kernel_size", cause=Cause.TYPE)
def kernel_without_pad_mode(op: "MaxPool3d", x: Input) -> Fault | None:
    if op.kernel_size is not None or op.pad_mode:
        return None
    message = "kernel_size is missing, and has no default without pad_mode: give an integer or a list"
    return Fault("kernel_size", message)


@rule(
    "With `pad_mode`, these may be left out but are not None.",
    "kernel_size",
    "stride",
    per_param=True,
    cause=Cause.TYPE,
)
def not_none_with_pad_mode(op: "MaxPool3d", x: Input, name: str) -> Fault | None:
    if not op.pad_mode or getattr(op, name) is not None or name not in op.model_fields_set:
        return None
    return Fault(name, f"{name} is None, but with pad_mode it must be an integer or a list, or be left out", 1)


@gap("Without `pad_mode`, releases default the stride to 1 and take no padding, dilation, indices or ceil.", "pad_mode")
def releases_differ(op: "MaxPool3d", x: Input) -> Fault | None:
    if op.pad_mode:
        return None
    refused = [name for name in PAD_OPTIONS if getattr(op, name) not in (op.defaults()[name], (0, 0, 0))]
    differences = []
    if refused:
        differences.append(f"refuses {listed(refused, 'and')} unless pad_mode is 'pad'")
    if op.stride is None and max(op.per_axis("kernel_size")) > 1:
        differences.append("defaults the stride to 1, not to kernel_size")
    if not differences:
        return None
    message = f"without pad_mode this follows 2.0.0-alpha, but every release {' and '.join(differences)}"
    return Fault("pad_mode", message)


@rule("The source of a translation gives `stride` or `pad_mode`.", "stride", "pad_mode")
def stride_or_pad_mode(op: "MaxPool3d", x: Input) -> Fault | None:
    if op.stride is not None or op.pad_mode:
        return None
    defaults = f"the stride is kernel_size ({show(op.kernel_size)}) in the 2.0.0-alpha document, and 1 in every release"
    return Fault("stride", f"without stride and pad_mode the layer is ambiguous: {defaults}; give stride", 1)


@gap("NHWC is for GPUs only.", "data_format")
def nhwc_needs_gpu(op: "Layer", x: Input) -> Fault | None:
    if op.parameter("data_format") != "NHWC":
        return None
    return Fault("data_format", "MindSpore 2.10 takes NHWC only on a GPU; elsewhere, transpose to NCHW")


@gap("On the CPU, a maximum of negative integers is 0.")
def negative_integers_lost(op: "MaxLayer", x: Input) -> Fault | None:
    if not x.dtype.startswith("int") or not op.finds_argmax():
        return None
    return Fault("input", f"on the CPU, MindSpore 2.10 gives 0 for a window whose {x.dtype} values are all negative")


@gap("On the CPU, a sliding average is only as precise as float32.")
def float64_average_rounded(op: TorchStyle, x: Input) -> Fault | None:
    if x.dtype != "float64" or op.reduction is Reduction.MAX:
        return None
    return Fault("input", "on the CPU, MindSpore 2.10 averages float64 with only float32's precision")


def _for_3d(about: str, low: int, nullable: bool = False) -> Integers:
    return Integers(about, low, lengths=style.one_each, nullable=nullable)


class Layer(TorchStyle):
    """The layers that have a `pad_mode`."""

    framework = MINDSPORE
    roundings = (Rounding.FLOOR, Rounding.CEIL, Rounding.SAME_UPPER)
    always_spelled: ClassVar[tuple[str, ...]] = ("kernel_size", "stride")

    kernel_size: style.Kernel = 1
    stride: Annotated[Ints, Integers(style.STRIDE, 1, lengths=style.one_or_each)] = 1
    pad_mode: Annotated[str, Choice(PAD_MODE, PAD_MODES, any_case=True)] = "valid"
    padding: style.Padding = 0

    @property
    def mode(self) -> str:
        """`pad_mode` in lower case."""
        return self.pad_mode.lower()

    def rounding(self) -> Rounding:
        return Rounding.SAME_UPPER if self.mode == "same" else super().rounding()

    def dims(self, ndim: int) -> range:
        has_channels = ndim > self.rank
        if self.parameter("data_format") == "NHWC" and has_channels:
            return range(ndim - 1 - self.rank, ndim - 1)
        return super().dims(ndim)

    def export_obstacle(self, x: Input) -> str | None:
        if self.mode == "pad":
            return MINDSPORE.not_exported("pad_mode 'pad'")
        if self.mode == "same" and any(map(skips_last_cells, x.axes)):
            return MINDSPORE.not_exported("pad_mode 'same' with a stride that skips the last cells")
        return None

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params = super().spell(spec) | {"data_format": "NHWC" if spec.channels_last else "NCHW"}
        if spec.rounding is Rounding.SAME_UPPER:
            return params | {"pad_mode": "same", "padding": 0}
        needs_pad = params["padding"] or params["dilation"] != 1 or params["ceil_mode"] or params["return_indices"]
        return params | {"pad_mode": "pad" if needs_pad else "valid"}


class MaxLayer(Layer):
    summary = "The maximum of each window, padded as TensorFlow ('valid', 'same') or torch ('pad') does."
    reductions = (Reduction.MAX,)
    dtypes = NUMPY_NUMBERS
    rules: ClassVar[Rules] = (
        _only_with_pad_mode(*PAD_OPTIONS),
        padding_within_half_kernel,
        output_not_empty,
        empty_window_value,
        negative_integers_lost,
    )
    build_rules = (dtype_missing_on_cpu, empty_batch_refused)

    dilation: style.Dilation = 1
    return_indices: style.ReturnIndices = False
    ceil_mode: style.CeilMode = False

    def finds_argmax(self) -> bool:
        """Return whether MindSpore runs its kernel that also finds indices. On the CPU, that has its own quirks."""
        return self.mode == "pad" and (self.rank < 3 or self.dilation != 1 or self.return_indices)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return NUMPY_NUMBERS if self.finds_argmax() else NUMPY_FLOATS

    def takes_empty_batch(self, x: Input) -> bool:
        return self.finds_argmax()

    def keeps_non_finite(self, x: Input) -> bool:
        return self.finds_argmax()


class MaxPool1d(MaxLayer):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)] = 1
    stride: Annotated[int, Integers(style.STRIDE, 1)] = 1


class MaxPool2d(MaxLayer):
    rules = (nhwc_without_pad_mode, *MaxLayer.rules, rank_two_refused, nhwc_needs_gpu)
    has_channels_last = True

    data_format: DataFormat = "NCHW"


class MaxPool3d(MaxLayer):
    """A layer with two signatures. The document of 2.0.0-alpha has no `pad_mode`, and every release since has it.

    A call that gives `pad_mode` is read as the releases read it, and any other as that document says.
    """

    summary = "The maximum of each window. With `pad_mode` it is as in every release, and without as in 2.0.0-alpha."
    rules = (kernel_without_pad_mode, not_none_with_pad_mode, *MaxLayer.rules, releases_differ)
    source_rules = (stride_or_pad_mode,)

    kernel_size: Annotated[Ints | None, _for_3d(KERNEL_3D, 1, nullable=True)] = None  # type: ignore[assignment]
    stride: Annotated[Ints | None, _for_3d(STRIDE_3D, 1, nullable=True)] = None  # type: ignore[assignment]
    pad_mode: Annotated[str | None, OPTIONAL_PAD_MODE] = None  # type: ignore[assignment]
    padding: Annotated[Ints, _for_3d(style.PADDING, 0)] = 0
    dilation: Annotated[Ints, _for_3d(style.DILATION, 1)] = 1

    @property
    def mode(self) -> str:
        return (self.pad_mode or "pad").lower()

    def per_axis(self, name: str, otherwise: object = None) -> tuple[Any, ...]:
        if name in ("kernel_size", "stride") and getattr(self, name) is None and self.pad_mode:
            return 1, 1, 1
        if name == "kernel_size" and self.kernel_size is None:
            raise Unusable(name)  # `kernel_without_pad_mode` reports that
        return super().per_axis(name, otherwise)


class AvgLayer(Layer):
    summary = "The average of each window, padded as TensorFlow ('valid', 'same') or torch ('pad') does."
    reductions = (Reduction.AVG,)
    rules: ClassVar[Rules] = (
        _only_with_pad_mode("padding"),
        padding_within_half_kernel,
        output_not_empty,
        float64_average_rounded,
    )
    build_rules = (empty_batch_refused,)

    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True

    def is_plain(self) -> bool:
        """Return whether MindSpore runs its TensorFlow-like kernel, which never counts padding."""
        defaults = self.defaults()
        has_defaults = all(self.parameter(name) == defaults.get(name) for name in AVERAGE_OPTIONS)
        return self.rank < 3 and self.mode != "pad" and has_defaults

    def takes_empty_batch(self, x: Input) -> bool:
        return self.is_plain()

    def export_obstacle(self, x: Input) -> str | None:
        if self.mode == "pad" or self.is_plain():
            return super().export_obstacle(x)
        return MINDSPORE.not_exported("an average in 3-D, or one with an option off its default,")

    def divisor(self) -> Divisor | int:
        return Divisor.REAL if self.is_plain() else super().divisor()

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params = super().spell(spec)
        if params["pad_mode"] != "pad" and cls.rank < 3:
            # `ceil_mode` changes no size under 'same', but it selects the kernel that counts padding.
            counts_padding = params["pad_mode"] == "same" and spec.divisor is Divisor.PADDED
            params |= {"count_include_pad": True, "ceil_mode": counts_padding}
        return params


class AvgPool1d(AvgLayer):
    rules = (*AvgLayer.rules, same_ignored)


class AvgPool3d(AvgLayer):
    divisor_override: PositiveDivisor = None


class AvgPool2d(AvgPool3d):
    rules = (nhwc_without_pad_mode, nhwc_without_options, *AvgLayer.rules, nhwc_needs_gpu)
    has_channels_last = True

    data_format: DataFormat = "NCHW"


OPERATORS: list[type[TorchStyle]] = [
    MaxPool1d.at_rank("mindspore.nn.MaxPool1d", 1),
    MaxPool2d.at_rank("mindspore.nn.MaxPool2d", 2, ranks=(2, 3, 4)),
    MaxPool3d.at_rank("mindspore.nn.MaxPool3d", 3, source=MAX_POOL_3D),
    AvgPool1d.at_rank("mindspore.nn.AvgPool1d", 1),
    AvgPool2d.at_rank("mindspore.nn.AvgPool2d", 2),
    AvgPool3d.at_rank("mindspore.nn.AvgPool3d", 3),
]
