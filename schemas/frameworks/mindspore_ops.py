"""The pooling functions and primitives of mindspore.ops, which name and default their parameters in their own ways."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMPY_FLOATS, NUMPY_NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks import mindspore, mindspore_sized, torch
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.mindspore import DOCS, MINDSPORE, PAD_MODE, PAD_MODES
from poolserve.schemas.operator.common_rules import empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Roundings, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Choice, Flag, Integers, Ints, Json, items, like, per_axis
from poolserve.schemas.operator.rules import Fault, gap, rule, show

OPS = MINDSPORE._replace(source=f"{DOCS}/ops/{{name}}.html")
ENDS = "Cells added at every end, or a list with those before and after each pooled axis."

Size = Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)]
Step = Annotated[Ints, Integers(style.STRIDE, 1, lengths=style.one_each)]
Ends = Annotated[Ints, Integers(ENDS, 0, lengths=lambda rank: (2 * rank,))]
ZeroOrDivisor = Annotated[int, Integers(f"{style.DIVISOR} 0 means none.", 0)]
PadMode = Annotated[str, Choice(PAD_MODE, PAD_MODES, any_case=True)]
Format3d = Annotated[str, Choice("The axes' order.", ("NCDHW",))]


@rule("The two pads of an axis together are at most its kernel.")
def pads_within_kernel(op: "Op", x: Input) -> Fault | None:
    if all(sum(pair) <= kernel for pair, kernel in zip(op.pad_pairs(), op.per_axis("kernel_size"), strict=True)):
        return None
    name = op.own_name("padding")
    found, kernels = f"{name} is {show(op.given(name))}", op.per_axis("kernel_size")
    return Fault(name, f"{found}, but an axis's two pads may be at most its kernel together: {kernels}")


@rule("Unless `pad_mode` is 'pad', there is no padding, and a maximum has no `ceil_mode`.", "pad_mode")
def options_need_pad_mode(op: "Op", x: Input) -> Fault | None:
    is_ceil = op.reductions[0] is Reduction.MAX and op.given("ceil_mode") is not None
    if op.mode == "pad" or not (is_ceil or any(items(op.given("padding", 0)))):
        return None
    name = "ceil_mode" if is_ceil else op.own_name("padding")
    return Fault("pad_mode", f"pad_mode is '{op.mode}', but only 'pad' takes {name}", "pad")


@gap("MindSpore computes an infinite norm as a power.", "norm_type")
def norm_is_finite(op: torch.LPPool, x: Input) -> Fault | None:
    if math.isfinite(float(op.norm_type)):
        return None
    return Fault("norm_type", "MindSpore 2.10 does not give the largest or smallest absolute value for this norm")


@gap("On the CPU, a maximum of integers is at least 1 with two pooled axes, and at least 0 with three.")
def small_integers_lost(op: "Op", x: Input) -> Fault | None:
    if x.dtype in FLOATS or (op.rank == 3 and x.dtype.startswith("uint")):
        return None
    return Fault("input", f"on the CPU, MindSpore 2.10 gives {3 - op.rank} for a window whose integers are all smaller")


class Op(style.TorchStyle):
    """Read by torch's names for the parameters; `renamed` gives the operator's own."""

    framework = OPS
    in_menu = False
    renamed: ClassVar[Mapping[str, str]] = {}
    rules: ClassVar[Rules] = (pads_within_kernel, output_not_empty, empty_window_value)

    @classmethod
    def of_rank(cls, name: str, rank: int, **settings: Any) -> type["Op"]:
        """Only batched input is taken."""
        example = {cls.own_name(name): 2 for name in ("kernel_size", "stride")}
        example |= dict.fromkeys(cls.parameters().keys() - cls.defaults().keys() - example.keys(), 0)
        model = cls.at_rank(f"mindspore.ops.{name}", rank, ranks=(rank + 2,), **settings)
        model.example = model.example._replace(params=example)
        return model

    @classmethod
    def own_name(cls, name: str) -> str:
        return cls.renamed.get(name, name)

    @property
    def mode(self) -> str:
        return str(self.given("pad_mode", "pad")).lower()

    def given(self, name: str, otherwise: Any = None) -> Any:
        return super().given(self.own_name(name), otherwise)

    def pad_pairs(self) -> list[tuple[int, int]]:
        pads = per_axis(self.given("padding", 0), self.rank)
        return list(zip(pads, pads, strict=True) if len(pads) == self.rank else zip(pads[::2], pads[1::2], strict=True))

    def rounding(self) -> Rounding:
        return Rounding.SAME_UPPER if self.mode == "same" else super().rounding()

    def dims(self, ndim: int) -> range:
        return range(1, ndim - 1) if self.given("data_format") == "NHWC" else super().dims(ndim)

    def windows(self, x: Input) -> Sequence[Windows]:
        taps = zip(self.per_axis("kernel_size"), self.per_axis("stride"), self.per_axis("dilation", 1), strict=True)
        return [Sliding(*each, *pair, self.rounding()) for each, pair in zip(taps, self.pad_pairs(), strict=True)]

    def takes_empty_batch(self, x: Input) -> bool:
        return isinstance(self, Argmax) or self.name == "mindspore.ops.AvgPool"

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reductions[0] is Reduction.AVG

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, Any]:
        return self.own_name("kernel_size"), like(self.given("kernel_size"), kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params = super().spell(spec)
        is_padded = params["padding"] or params["ceil_mode"]
        params["pad_mode"] = "same" if spec.rounding is Rounding.SAME_UPPER else "pad" if is_padded else "valid"
        if isinstance(params["padding"], list) and cls.reductions[0] is Reduction.AVG:
            params["padding"] = [pad for pad in params["padding"] for _ in range(2)]
        return {cls.own_name(name): value for name, value in params.items() if value is not None}


class Argmax(Op):
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMPY_NUMBERS
    rules: ClassVar[Rules] = (*Op.rules, small_integers_lost)


class MaxFunction(Argmax):
    kernel_size: Size
    stride: Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=style.one_each, nullable=True)] = None
    padding: Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)] = 0
    dilation: Annotated[Ints, Integers(style.DILATION, 1, lengths=style.one_each)] = 1
    ceil_mode: style.CeilMode = False
    return_indices: style.ReturnIndices = False


class ArgmaxPrimitive(Argmax):
    summary = "The maximum of each window, and its index."
    roundings: ClassVar[Roundings] = ()  # it always returns indices, so no port is written with it

    def options(self, x: Input) -> Json:
        return {"indexing": self.indexing}


class MaxPoolWithArgmaxV2(ArgmaxPrimitive):
    renamed: ClassVar[Mapping[str, str]] = {"stride": "strides", "padding": "pads"}

    kernel_size: Size
    strides: Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=style.one_each, nullable=True)] = None
    pads: Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)] = 0
    dilation: Annotated[Ints, Integers(style.DILATION, 1, lengths=style.one_each)] = 1
    ceil_mode: style.CeilMode = False


class MaxPool3DWithArgmax(ArgmaxPrimitive):
    renamed: ClassVar[Mapping[str, str]] = {"kernel_size": "ksize", "stride": "strides", "padding": "pads"}

    ksize: Size
    strides: Step
    pads: Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)]
    dilation: Annotated[Ints, Integers(style.DILATION, 1, lengths=style.one_each)] = 1
    ceil_mode: style.CeilMode = False
    data_format: Format3d = "NCDHW"


class Average(Op):
    summary = "The average of each window."
    reductions = (Reduction.AVG,)
    rules: ClassVar[Rules] = (*Op.rules, mindspore.float64_average_rounded)


class AvgFunction1d(Average):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)] = 1
    stride: Annotated[int, Integers(style.STRIDE, 1)] = 1
    padding: Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)] = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True


class AvgFunction(Average):
    kernel_size: Size = 1
    stride: Step = 1
    padding: Ends = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True
    divisor_override: ZeroOrDivisor = 0


class Primitive(Op):
    renamed: ClassVar[Mapping[str, str]] = {"stride": "strides"}
    roundings = (Rounding.FLOOR, Rounding.CEIL, Rounding.SAME_UPPER)

    kernel_size: Size = 1
    strides: Step = 1


class Primitive2d(Primitive):
    rules = (output_not_empty, mindspore.nhwc_needs_gpu, mindspore.float64_average_rounded)

    pad_mode: Annotated[str, Choice("`same` pads for ceil(size / stride) windows.", PAD_MODES[:2], True)] = "valid"
    data_format: mindspore.DataFormat = "NCHW"

    def divisor(self) -> Divisor | int:
        return Divisor.REAL


class MaxPool3D(Primitive):
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    renamed: ClassVar[Mapping[str, str]] = {"stride": "strides", "padding": "pad_list"}
    rules = (options_need_pad_mode, *Op.rules)

    pad_mode: PadMode = "valid"
    pad_list: Annotated[Ints, Integers(ENDS, 0, lengths=lambda rank: (rank, 2 * rank))] = 0
    ceil_mode: Annotated[bool | None, Flag("Round the output's size up instead of down.", nullable=True)] = None
    data_format: Format3d = "NCDHW"

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return {name: value for name, value in super().spell(spec).items() if value is not False}


class AvgPool3D(Primitive, Average):
    renamed: ClassVar[Mapping[str, str]] = {"stride": "strides", "padding": "pad"}
    rules = (options_need_pad_mode, *Average.rules)

    pad_mode: PadMode = "valid"
    pad: Ends = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True
    divisor_override: ZeroOrDivisor = 0
    data_format: Format3d = "NCDHW"


class AdaptiveMaxPool2D(mindspore_sized.AdaptiveAvgPool):
    in_menu = False
    example_params: ClassVar[Json] = {"output_size": [2, 2]}
    reductions = (Reduction.MAX,)
    roundings = ()

    output_size: Annotated[tuple[int, ...], Integers(style.OUTPUT_SIZE, 1, lengths=style.one_each, scalar=False)]

    def options(self, x: Input) -> Json:
        return {"indexing": self.indexing}


class LPPool(torch.LPPool):
    summary = f"{torch.LPPool.summary} MindSpore's CPU build gives 0 for a window that holds NaN."
    framework = MINDSPORE
    in_menu = False
    dtypes, uncomputed_dtypes = NUMPY_FLOATS, ()
    rules = (*torch.LPPool.rules, norm_is_finite, mindspore.float64_average_rounded)

    def cpu_dtypes(self, x: Input) -> tuple[str, ...]:
        return NUMPY_FLOATS

    def takes_empty_batch(self, x: Input) -> bool:
        return False

    def keeps_non_finite(self, x: Input) -> bool:
        return False


class LPPool1d(LPPool):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)]
    stride: Annotated[int | None, Integers(style.STRIDE_OR_KERNEL, 1, nullable=True)] = None


OPERATORS: list[type[style.TorchStyle]] = [
    MaxFunction.of_rank("max_pool2d", 2),
    MaxFunction.of_rank("max_pool3d", 3),
    AvgFunction1d.of_rank("avg_pool1d", 1),
    AvgFunction.of_rank("avg_pool2d", 2),
    AvgFunction.of_rank("avg_pool3d", 3),
    Primitive2d.of_rank("MaxPool", 2, reductions=(Reduction.MAX,), summary=Argmax.summary),
    Primitive2d.of_rank("AvgPool", 2, reductions=(Reduction.AVG,), summary=Average.summary),
    MaxPool3D.of_rank("MaxPool3D", 3),
    AvgPool3D.of_rank("AvgPool3D", 3),
    MaxPoolWithArgmaxV2.of_rank("MaxPoolWithArgmaxV2", 2),
    MaxPool3DWithArgmax.of_rank("MaxPool3DWithArgmax", 3),
    AdaptiveMaxPool2D.at_rank("mindspore.ops.AdaptiveMaxPool2D", 2),
    LPPool1d.at_rank("mindspore.nn.LPPool1d", 1),
    LPPool.at_rank("mindspore.nn.LPPool2d", 2, ranks=(4,)),
]
