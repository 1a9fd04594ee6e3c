"""torch.nn's pooling layers, as torch 2.13 has them."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from poolserve.kernels.dtypes import FLOATS, NUMBERS
from poolserve.kernels.plan import MAX_PARAMETER, Norm, Reduction
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.torch_style import TorchStyle, divisor_not_zero, padding_within_half_kernel
from poolserve.schemas.operator.common_rules import empty_window_value, output_not_empty
from poolserve.schemas.operator.declaration import Framework, Rules, WindowSpec
from poolserve.schemas.operator.geometry import Adaptive, Unpooling, Windows
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Integers, Ints, Json, Number, like
from poolserve.schemas.operator.rules import Fault, Level, Rule, rule, show

TORCH = Framework(
    "PyTorch", "torch", "https://docs.pytorch.org/docs/stable/generated/{name}.html", "RuntimeError", "RuntimeError"
)
OUTPUT_SIZE = "The output's size."

# To torch, an empty list is another way to leave the stride out.
Stride = Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=lambda rank: (0, 1, rank), nullable=True)]
FullKernel = Annotated[Ints, Integers(style.KERNEL, 1, lengths=style.one_each)]
OutputSizes = Annotated[
    int | tuple[int | None, ...],
    Integers(f"{OUTPUT_SIZE} None in a list keeps that axis's size.", 0, lengths=style.one_each, holes=True),
]


@rule("torch's CPU build lacks some of the dtypes that poolserve computes.", level=Level.NOTE)
def dtype_missing_on_cpu(op: TorchStyle, x: Input) -> Fault | None:
    if op.reductions[0] is not Reduction.MAX:
        missing = x.dtype == "float16"
    elif op.rank == 1 and not op.given("return_indices"):
        missing = x.dtype in NUMBERS and x.dtype not in FLOATS
    else:
        missing = x.dtype in ("uint16", "uint32", "uint64")
    return Fault("input", f"torch 2.13 has no CPU kernel for this layer in {x.dtype}") if missing else None


@rule("`kernel_size` is at most the unpadded input's size.", "kernel_size")
def kernel_within_input(op: TorchStyle, x: Input) -> Fault | None:
    if math.isinf(float(op.given("norm_type", 1))):
        return None  # torch computes that norm as a maximum, which has no such limit
    sizes, kernels = x.sizes, op.per_axis("kernel_size")
    legal = list(map(min, kernels, sizes))
    if tuple(legal) == kernels:
        return None
    name, value = op.smaller_kernel(legal)
    return Fault(name, f"kernel_size is {show(kernels)}, but the input allows at most {sizes}, padded or not", value)


@rule(f"`norm_type` is infinite, or within {MAX_PARAMETER} of 0 but not 0.", "norm_type")
def norm_type_range(op: "LPPool", x: Input) -> Fault | None:
    if isinstance(op.norm_type, str) or abs(op.norm_type) == math.inf or 0 < abs(op.norm_type) <= MAX_PARAMETER:
        return None
    message = f"norm_type is {show(op.norm_type)}, but must be infinite, or within {MAX_PARAMETER} of 0 but not 0"
    return Fault("norm_type", message, spoils=True)


@rule("`output_size` is less than one stride away from the size that the other parameters give.", "output_size")
def output_size_within_stride(op: "MaxUnpool", x: Input) -> Fault | None:
    if op.output_size is None:
        return None
    naturals = [window.natural(size) for size, window in zip(x.sizes, op.windows(x), strict=True)]
    lows = [max(size - stride + 1, 1) for size, stride in zip(naturals, op.per_axis("stride"), strict=True)]
    highs = [size + stride - 1 for size, stride in zip(naturals, op.per_axis("stride"), strict=True)]
    asked = op.output_size[-op.rank :]
    legal = tuple(map(min, map(max, asked, lows), highs))
    if legal == asked:
        return None
    suggestion = list(legal) if min(legal) > 0 and max(legal) <= MAX_PARAMETER else None
    return Fault("output_size", f"output_size is {list(asked)}, but must be from {lows} to {highs}", suggestion)


class Torch(TorchStyle):
    framework = TORCH


class MaxPool(Torch):
    summary = "The maximum of each window."
    reductions = (Reduction.MAX,)
    dtypes = NUMBERS
    rules = (padding_within_half_kernel, output_not_empty, empty_window_value, dtype_missing_on_cpu)

    kernel_size: style.Kernel
    stride: Stride = None
    padding: style.Padding = 0
    dilation: style.Dilation = 1
    return_indices: style.ReturnIndices = False
    ceil_mode: style.CeilMode = False


class AvgPool1d(Torch):
    summary = "The average of each window."
    reductions = (Reduction.AVG,)
    rules: ClassVar[Rules] = (padding_within_half_kernel, output_not_empty)

    kernel_size: style.Kernel
    stride: Stride = None
    padding: style.Padding = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True


class AvgPool(AvgPool1d):
    rules = (divisor_not_zero, *AvgPool1d.rules)

    divisor_override: style.DivisorOverride = None


class LPPool(Torch):
    summary = "The p-norm of each window, with no absolute value taken; a clipped window is scaled up to a whole one."
    reductions = (Reduction.LP,)
    rules = (norm_type_range, output_not_empty)
    example_params: ClassVar[Json] = {"norm_type": 2, "kernel_size": 2}

    norm_type: Annotated[float | str, Number("The power p. Infinite, it takes the largest or smallest absolute value.")]
    kernel_size: FullKernel
    stride: Stride = None
    ceil_mode: style.CeilMode = False

    def options(self, x: Input) -> Json:
        power = float(self.norm_type)
        return {"norm": Norm(power, absolute=math.isinf(power), rescale=math.isfinite(power))}


class LPPool1d(LPPool):
    kernel_size: Annotated[int, Integers(style.KERNEL, 1)]


class AdaptiveAvgPool1d(Torch):
    summary = "The average of each of a given number of windows, spread over the input."
    reductions = (Reduction.AVG,)
    roundings = (None,)
    example_params: ClassVar[Json] = {"output_size": 3}

    output_size: Annotated[int | tuple[int | None, ...], Integers(OUTPUT_SIZE, 0, lengths=style.one_each)]

    def windows(self, x: Input) -> Sequence[Windows]:
        return list(map(Adaptive, self.per_axis("output_size")))

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return {"output_size": like(0, spec.output_shape[-cls.rank :]), "return_indices": spec.indexing is not None}


class AdaptiveAvgPool(AdaptiveAvgPool1d):
    output_size: OutputSizes


class AdaptiveMaxPool1d(AdaptiveAvgPool1d):
    summary = "The maximum of each of a given number of windows, spread over the input."
    reductions = (Reduction.MAX,)

    return_indices: style.ReturnIndices = False


class AdaptiveMaxPool(AdaptiveMaxPool1d):
    output_size: OutputSizes


class MaxUnpool(Torch):
    summary = "Puts each value back at its index, counted flat within its plane, and zeros elsewhere."
    reductions = (Reduction.UNPOOL,)
    operands = ("indices",)
    rules = (output_size_within_stride, output_not_empty)

    kernel_size: FullKernel
    stride: Annotated[Ints | None, Integers(style.STRIDE_OR_KERNEL, 1, lengths=style.one_each, nullable=True)] = None
    padding: Annotated[Ints, Integers("The padding that pooling had.", 0, lengths=style.one_each)] = 0
    output_size: Annotated[
        tuple[int, ...] | None,
        Integers(
            f"{OUTPUT_SIZE} A batch and channels in front are ignored.",
            0,
            lengths=lambda rank: (rank, rank + 2),
            scalar=False,
            nullable=True,
        ),
    ] = None

    def windows(self, x: Input) -> Sequence[Unpooling]:
        pads, outs = self.per_axis("padding"), self.per_axis("output_size")[-self.rank :]
        return list(map(Unpooling, self.per_axis("kernel_size"), self.per_axis("stride"), pads, pads, outs))

    def options(self, x: Input) -> Json:
        return {"indexing": self.indexing}

    @classmethod
    def spell(cls, spec: WindowSpec) -> Json:
        return super().spell(spec) | {"output_size": list(spec.output_shape[-cls.rank :])}


def _family(name: str, one_axis: type[Torch], more_axes: type[Torch], *at_rank_3: Rule) -> list[type[Torch]]:
    return [
        one_axis.at_rank(f"torch.nn.{name}1d", 1),
        more_axes.at_rank(f"torch.nn.{name}2d", 2),
        more_axes.at_rank(f"torch.nn.{name}3d", 3, rules=more_axes.rules + at_rank_3),
    ]


OPERATORS = [
    *_family("MaxPool", MaxPool, MaxPool),
    *_family("AvgPool", AvgPool1d, AvgPool, kernel_within_input, dtype_missing_on_cpu),
    *_family("AdaptiveAvgPool", AdaptiveAvgPool1d, AdaptiveAvgPool),
    *_family("AdaptiveMaxPool", AdaptiveMaxPool1d, AdaptiveMaxPool),
    *_family("LPPool", LPPool1d, LPPool, kernel_within_input, dtype_missing_on_cpu),
    *_family("MaxUnpool", MaxUnpool, MaxUnpool),
]
