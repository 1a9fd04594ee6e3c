"""mindspore.nn's pooling layers."""

from typing import Annotated, ClassVar

from poolserve.kernels.dtypes import NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.torch_style import TorchStyle, padding_within_half_kernel
from poolserve.schemas.operator.common_rules import empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Framework, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Rounding
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Choice, Integers, Ints, Json, items
from poolserve.schemas.operator.rules import Fault, Level, Rule, rule, show

DOCS = "https://www.mindspore.cn/docs/zh-CN/r2.4.1/api_python"
MAX_POOL_3D = "https://mindspore.cn/docs/zh-CN/r2.0.0-alpha/api_python/nn/mindspore.nn.MaxPool3d.html"
MINDSPORE = Framework("MindSpore", "mindspore", f"{DOCS}/nn/{{name}}.html")
PAD_MODE = "`valid` adds no padding, `same` adds enough for ceil(size / stride) windows, and `pad` adds `padding`."

DataFormat = Annotated[str, Choice("Where the channels are. At rank 3, NHWC means (H, W, C).", ("NCHW", "NHWC"))]
PositiveDivisor = Annotated[int | None, Integers(style.DIVISOR, 1, nullable=True)]


def _needs_default(op: TorchStyle, name: str, because: str) -> Fault | None:
    value, default = getattr(op, name), op.defaults()[name]
    if value == default:
        return None
    return Fault(name, f"{name} is {show(value)}, but must be {default} {because}", default, spoils=True)


def _only_with_pad_mode(*names: str) -> Rule:
    @rule(f"Unless `pad_mode` is 'pad', these keep their defaults: {', '.join(names)}.", *names, each=True)
    def needs_pad_mode(op: "Layer", x: Input, name: str) -> Fault | None:
        # An average's zero padding may be a list, but MindSpore compares a maximum's with the number 0.
        if op.mode == "pad" or (op.reductions[0] is Reduction.AVG and not any(items(op.padding))):
            return None
        return _needs_default(op, name, f"with pad_mode '{op.mode}'; only pad_mode 'pad' takes it")

    return needs_pad_mode


@rule("NHWC does not go with `pad_mode` 'pad'.", "data_format", "pad_mode")
def nhwc_without_pad_mode(op: "Layer", x: Input) -> Fault | None:
    if op.given("data_format") == "NCHW" or op.mode != "pad":
        return None
    return Fault("data_format", "data_format is 'NHWC', but pad_mode 'pad' takes only 'NCHW'", "NCHW")


AVERAGE_OPTIONS = ("padding", "ceil_mode", "count_include_pad", "divisor_override")


@rule(f"With NHWC, these keep their defaults: {', '.join(AVERAGE_OPTIONS)}.", *AVERAGE_OPTIONS, each=True)
def nhwc_without_options(op: "AvgPool2d", x: Input, name: str) -> Fault | None:
    return _needs_default(op, name, "with data_format 'NHWC'") if op.data_format == "NHWC" else None


@rule("The document promises rank 2, but MindSpore 2.10 refuses it.", level=Level.NOTE)
def rank_two_refused(op: "Layer", x: Input) -> Fault | None:
    if len(x.shape) != 2:
        return None
    return Fault("input", "rank 2 is accepted as the document promises, but MindSpore 2.10 refuses it")


@rule("MindSpore 2.10 ignores 'same' where only one window fits unpadded.", "pad_mode", level=Level.NOTE)
def same_ignored(op: "AvgPool1d", x: Input) -> Fault | None:
    if op.mode != "same" or not op.is_plain():
        return None
    (axis,) = x.axes
    if axis.size - axis.kernel >= axis.stride or not axis.pad_after:
        return None
    message = (
        f"'same' gives {axis.out} cells as documented, but here MindSpore 2.10 fails or averages one unpadded window"
    )
    return Fault("pad_mode", message)


class Layer(TorchStyle):
    """The layers that have a `pad_mode`."""

    framework = MINDSPORE
    roundings = (Rounding.FLOOR, Rounding.CEIL, Rounding.SAME_UPPER)

    kernel_size: style.Kernel = 1
    stride: Annotated[Ints, Integers(style.STRIDE, 1, lengths=style.one_or_each)] = 1
    pad_mode: Annotated[str, Choice(PAD_MODE, ("valid", "same", "pad"), any_case=True)] = "valid"
    padding: style.Padding = 0

    @property
    def mode(self) -> str:
        return self.pad_mode.lower()

    def rounding(self) -> Rounding:
        return Rounding.SAME_UPPER if self.mode == "same" else super().rounding()

    def dims(self, ndim: int) -> range:
        last = ndim - (self.given("data_format") == "NHWC" and ndim > self.rank)
        return range(last - self.rank, last)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params = super().spell(spec) | {"data_format": "NHWC" if spec.channels_last else "NCHW"}
        if spec.rounding is Rounding.SAME_UPPER:
            return params | {"pad_mode": "same", "padding": 0}
        padded = params["padding"] or params["dilation"] != 1 or params["ceil_mode"] or params["return_indices"]
        return params | {"pad_mode": "pad" if padded else "valid"}


class MaxLayer(Layer):
    summary = "The maximum of each window, padded as TensorFlow ('valid', 'same') or torch ('pad') does."
    reductions = (Reduction.MAX,)
    dtypes = NUMBERS
    rules: ClassVar[Rules] = (
        _only_with_pad_mode("padding", "dilation", "return_indices", "ceil_mode"),
        padding_within_half_kernel,
        output_not_empty,
        empty_window_value,
    )

    dilation: style.Dilation = 1
    return_indices: style.ReturnIndices = False
    ceil_mode: style.CeilMode = False


class MaxPool1d(MaxLayer):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)] = 1
    stride: Annotated[int, Integers(style.STRIDE, 1)] = 1


class MaxPool2d(MaxLayer):
    rules = (nhwc_without_pad_mode, *MaxLayer.rules, rank_two_refused)
    has_channels_last = True

    data_format: DataFormat = "NCHW"


class MaxPool3d(TorchStyle):
    framework = MINDSPORE
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMBERS
    rules = (padding_within_half_kernel, output_not_empty, empty_window_value)

    kernel_size: Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)]
    stride: Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=style.one_each, nullable=True)] = None
    padding: Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)] = 0
    dilation: Annotated[Ints, Integers(style.DILATION, 1, lengths=style.one_each)] = 1
    return_indices: style.ReturnIndices = False
    ceil_mode: style.CeilMode = False


class AvgLayer(Layer):
    summary = "The average of each window, padded as TensorFlow ('valid', 'same') or torch ('pad') does."
    reductions = (Reduction.AVG,)
    rules: ClassVar[Rules] = (_only_with_pad_mode("padding"), padding_within_half_kernel, output_not_empty)

    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True

    def is_plain(self) -> bool:
        """Whether MindSpore runs its TensorFlow-like kernel, which never counts padding."""
        defaults = self.defaults()
        untouched = all(self.given(name) == defaults.get(name) for name in AVERAGE_OPTIONS)
        return self.rank < 3 and self.mode != "pad" and untouched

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
    rules = (nhwc_without_pad_mode, nhwc_without_options, *AvgLayer.rules)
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
