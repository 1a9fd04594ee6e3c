"""The pooling functions and primitives of mindspore.ops, which name and default their parameters in their own ways."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMPY_FLOATS, NUMPY_NUMBERS
from poolserve.kernels.plan import Divisor, Reduction
from poolserve.schemas.frameworks import mindspore, mindspore_sized, torch
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.mindspore import DOCS, MINDSPORE, PAD_MODE, PAD_MODES, ops_function
from poolserve.schemas.operator.common_rules import (
    dtype_missing_on_cpu,
    empty_batch_refused,
    empty_window_value,
    output_not_empty,
)
from poolserve.schemas.operator.declaration import Example, PlanOptions, Roundings, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Rounding, Sliding, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Choice, Flag, Integers, Ints, Json, items, like, per_axis
from poolserve.schemas.operator.rules import Fault, gap, rule, show

OPS = MINDSPORE._replace(source=f"{DOCS}/ops/{{name}}.html")
# max_pool3d takes the last two in the opposite order.
MAX_POOL_2D_ORDER = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")
ENDS = "Cells added at every end, or a list with those before and after each pooled axis."

Size = Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)]
Step = Annotated[Ints, Integers(style.STRIDE, 1, lengths=style.one_each)]
StepOrKernel = Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=style.one_each, nullable=True)]
Padding = Annotated[Ints, Integers(style.PADDING, 0, lengths=style.one_each)]
Dilation = Annotated[Ints, Integers(style.DILATION, 1, lengths=style.one_each)]
Ends = Annotated[Ints, Integers(ENDS, 0, lengths=lambda rank: (2 * rank,))]
ZeroOrDivisor = Annotated[int, Integers(f"{style.DIVISOR} 0 means none.", 0)]
PadMode = Annotated[str, Choice(PAD_MODE, PAD_MODES, any_case=True)]
ValidOrSame = Annotated[str, Choice("`same` pads for ceil(size / stride) windows.", ("valid", "same"), any_case=True)]
Format3d = Annotated[str, Choice("The axes' order.", ("NCDHW",))]


@rule("The two pads of an axis together are at most its kernel.")
def pads_within_kernel(op: "Op", x: Input) -> Fault | None:
    kernels = op.per_axis("kernel_size")
    if all(sum(pair) <= kernel for pair, kernel in zip(op.pad_pairs(), kernels, strict=True)):
        return None
    name = op.own_name("padding")
    limit = f"an axis's two pads may be at most its kernel together: {kernels}"
    return Fault(name, f"{name} is {show(op.parameter(name))}, but {limit}")


@rule("Unless `pad_mode` is 'pad', there is no padding, and a maximum has no `ceil_mode`.", "pad_mode")
def options_need_pad_mode(op: "Op", x: Input) -> Fault | None:
    has_ceil_mode = op.reduction is Reduction.MAX and op.parameter("ceil_mode") is not None
    if op.mode == "pad" or not (has_ceil_mode or any(items(op.parameter("padding", 0)))):
        return None
    name = "ceil_mode" if has_ceil_mode else op.own_name("padding")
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
    floor = 1 if op.rank == 2 else 0
    return Fault("input", f"on the CPU, MindSpore 2.10 gives {floor} for a window whose integers are all smaller")


class Op(style.TorchStyle):
    """An operator that the shared code reads by torch's names for the parameters. `renamed` maps those to its own."""

    framework = OPS
    in_menu = False
    renamed: ClassVar[Mapping[str, str]] = {}
    rules: ClassVar[Rules] = (pads_within_kernel, output_not_empty, empty_window_value)
    build_rules = (empty_batch_refused,)

    @classmethod
    def of_rank(cls, name: str, rank: int, **settings: object) -> type["Op"]:
        """Return the operator with this name in mindspore.ops. Its input must have a batch axis."""
        return cls.at_rank(f"mindspore.ops.{name}", rank, ranks=(rank + 2,), **settings)

    @classmethod
    def example_at(cls, rank: int) -> Example:
        params = {cls.own_name(name): value for name, value in cls.example_params.items()}
        return super().example_at(rank)._replace(params=params)

    @classmethod
    def own_name(cls, name: str) -> str:
        """Return this operator's name for one of torch's parameters."""
        return cls.renamed.get(name, name)

    @property
    def mode(self) -> str:
        """`pad_mode` in lower case. An operator without one pads as it is told."""
        return str(self.parameter("pad_mode", "pad")).lower()

    def parameter(self, name: str, otherwise: object = None) -> Any:
        return super().parameter(self.own_name(name), otherwise)

    def pad_pairs(self) -> list[tuple[int, int]]:
        """Return the pads before and after each axis. In 2-D, (1, 2) means [(1, 1), (2, 2)], as does (1, 1, 2, 2)."""
        pads = per_axis(self.parameter("padding", 0), self.rank)
        if len(pads) == self.rank:
            return [(pad, pad) for pad in pads]
        return list(zip(pads[::2], pads[1::2], strict=True))

    def rounding(self) -> Rounding:
        return Rounding.SAME_UPPER if self.mode == "same" else super().rounding()

    def dims(self, ndim: int) -> range:
        if self.parameter("data_format") == "NHWC":
            return range(1, ndim - 1)
        return super().dims(ndim)

    def windows(self, x: Input) -> Sequence[Windows]:
        kernels = self.per_axis("kernel_size")
        strides = self.per_axis("stride")
        dilations = self.per_axis("dilation", 1)
        return [
            Sliding(kernel, stride, dilation, *pads, self.rounding())
            for kernel, stride, dilation, pads in zip(kernels, strides, dilations, self.pad_pairs(), strict=True)
        ]

    def takes_empty_batch(self, x: Input) -> bool:
        return False

    def keeps_non_finite(self, x: Input) -> bool:
        return self.reduction is Reduction.AVG

    def smaller_kernel(self, kernels: list[int]) -> tuple[str, object]:
        return self.own_name("kernel_size"), like(self.parameter("kernel_size"), kernels)

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        params = super().spell(spec)
        if spec.rounding is Rounding.SAME_UPPER:
            params["pad_mode"] = "same"
        elif params["padding"] or params["ceil_mode"]:
            params["pad_mode"] = "pad"
        else:
            params["pad_mode"] = "valid"
        if isinstance(params["padding"], list) and cls.reductions[0] is Reduction.AVG:
            params["padding"] = []  # an average's list has both ends of each axis
            for pad in spec.per_axis("before"):
                params["padding"] += [pad, pad]
        return {cls.own_name(name): value for name, value in params.items() if value is not None}


class Argmax(Op):
    """A maximum that MindSpore runs with its kernel that also finds indices."""

    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMPY_NUMBERS
    rules: ClassVar[Rules] = (*Op.rules, small_integers_lost)

    def takes_empty_batch(self, x: Input) -> bool:
        return True


class MaxFunction(Argmax):
    is_function = True

    kernel_size: Size
    stride: StepOrKernel = None
    padding: Padding = 0
    dilation: Dilation = 1
    ceil_mode: style.CeilMode = False
    return_indices: style.ReturnIndices = False


class ArgmaxPrimitive(Argmax):
    summary = "The maximum of each window, and its index."
    roundings: ClassVar[Roundings] = ()  # it always returns indices, so no port is written with it

    def options(self, x: Input) -> PlanOptions:
        return {"indexing": self.indexing}


class MaxPoolWithArgmaxV2(ArgmaxPrimitive):
    renamed: ClassVar[Mapping[str, str]] = {"stride": "strides", "padding": "pads"}

    kernel_size: Size
    strides: StepOrKernel = None
    pads: Padding = 0
    dilation: Dilation = 1
    ceil_mode: style.CeilMode = False


class MaxPool3DWithArgmax(ArgmaxPrimitive):
    renamed: ClassVar[Mapping[str, str]] = {"kernel_size": "ksize", "stride": "strides", "padding": "pads"}
    example_params: ClassVar[Json] = {"kernel_size": 2, "stride": 2, "padding": 0}

    ksize: Size
    strides: Step
    pads: Padding
    dilation: Dilation = 1
    ceil_mode: style.CeilMode = False
    data_format: Format3d = "NCDHW"


class Average(Op):
    summary = "The average of each window."
    reductions = (Reduction.AVG,)
    rules: ClassVar[Rules] = (*Op.rules, mindspore.float64_average_rounded)


class AvgFunction1d(Average):
    is_function = True

    kernel_size: Annotated[int, Integers(style.KERNEL, 1)] = 1
    stride: Annotated[int, Integers(style.STRIDE, 1)] = 1
    padding: Padding = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True


class AvgFunction(Average):
    is_function = True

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

    pad_mode: ValidOrSame = "valid"
    data_format: mindspore.DataFormat = "NCHW"

    def divisor(self) -> Divisor | int:
        return Divisor.REAL


class MaxPool(Primitive2d):
    summary = Argmax.summary
    reductions = (Reduction.MAX,)


class AvgPool(Primitive2d):
    summary = Average.summary
    reductions = (Reduction.AVG,)

    def takes_empty_batch(self, x: Input) -> bool:
        return True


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
        # Unless `pad_mode` is 'pad', even `ceil_mode=False` is refused.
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
    roundings = ()  # it always returns indices, so no port is written with it

    output_size: Annotated[tuple[int, ...], Integers(style.OUTPUT_SIZE, 1, lengths=style.one_each, scalar=False)]

    def options(self, x: Input) -> PlanOptions:
        return {"indexing": self.indexing}


class LPPool(torch.LPPool):
    summary = f"{torch.LPPool.summary} MindSpore's CPU build gives 0 for a window that holds NaN."
    framework = MINDSPORE
    in_menu = False
    dtypes = NUMPY_FLOATS
    uncomputed_dtypes = ()
    rules = (*torch.LPPool.rules, norm_is_finite, mindspore.float64_average_rounded)
    build_rules = (dtype_missing_on_cpu, empty_batch_refused)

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
    MaxFunction.of_rank("max_pool2d", 2, argument_order=MAX_POOL_2D_ORDER),
    MaxFunction.of_rank("max_pool3d", 3),
    AvgFunction1d.of_rank("avg_pool1d", 1),
    AvgFunction.of_rank("avg_pool2d", 2),
    AvgFunction.of_rank("avg_pool3d", 3),
    MaxPool.of_rank("MaxPool", 2),
    AvgPool.of_rank("AvgPool", 2),
    MaxPool3D.of_rank("MaxPool3D", 3),
    AvgPool3D.of_rank("AvgPool3D", 3),
    MaxPoolWithArgmaxV2.of_rank("MaxPoolWithArgmaxV2", 2),
    MaxPool3DWithArgmax.of_rank("MaxPool3DWithArgmax", 3),
    AdaptiveMaxPool2D.at_rank("mindspore.ops.AdaptiveMaxPool2D", 2),
    LPPool1d.at_rank("mindspore.nn.LPPool1d", 1, other_names=(ops_function("lp_pool1d"),)),
    LPPool.at_rank("mindspore.nn.LPPool2d", 2, other_names=(ops_function("lp_pool2d"),), ranks=(4,)),
]
