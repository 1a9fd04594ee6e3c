"""The pooling functions and layers of mindspore.mint, which are documented for Ascend only."""

import math
from typing import Annotated

import numpy as np

from poolserve.kernels.dtypes import NUMPY_FLOATS
from poolserve.kernels.plan import Indexing, Reduction
from poolserve.schemas.frameworks import torch
from poolserve.schemas.frameworks import torch_style as style
from poolserve.schemas.frameworks.mindspore import DOCS
from poolserve.schemas.frameworks.torch_style import TorchStyle, divisor_not_zero, padding_within_half_kernel
from poolserve.schemas.operator.common_rules import output_not_empty
from poolserve.schemas.operator.declaration import Framework, OtherName, PlanOptions
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Flag, Integers, Ints
from poolserve.schemas.operator.rules import Fault, Level, rule

MINT = Framework(name="MindSpore", prefix="mint", source=f"{DOCS}/mint/{{name}}.html", build="MindSpore 2.10")


@rule("With int32 indices, a plane has at most 2**31 cells.", "return_indices")
def plane_fits_indices(op: "MaxPool2d", x: Input) -> Fault | None:
    if not op.return_indices or math.prod(x.sizes) <= 2**31:
        return None
    return Fault("return_indices", f"a plane has {math.prod(x.sizes)} cells, but int32 indices reach 2**31", False)


@rule("Atlas hardware computes float32 input in float16.", "atlas_precision", level=Level.NOTE)
def atlas_rounds_to_float16(op: "AvgPool2d", x: Input) -> Fault | None:
    if op.atlas_precision:
        return None
    if x.exists and x.dtype != "float32":  # without an input, the note may well apply
        return None
    message = "Atlas hardware rounds float32 input to float16; this keeps full precision unless atlas_precision is true"
    return Fault("atlas_precision", message)


@rule("MindSpore's CPU build lacks these functions.", level=Level.NOTE)
def ascend_only(op: TorchStyle, x: Input) -> Fault | None:
    return Fault(None, "mint is for Ascend: on a CPU, use mindspore.nn, as MindSpore 2.10 lacks most of mint")


@rule("The document has rank 4 only, but releases also take rank 3.", level=Level.NOTE)
def releases_take_rank_three(op: "MaxPool2d", x: Input) -> Fault | None:
    if x.ndim != 3:
        return None
    return Fault("input", "rank 3 is refused as the document says, but releases such as MindSpore 2.10 take (C, H, W)")


class MaxPool2d(TorchStyle):
    framework = MINT
    summary = "The maximum of each window, under Ascend's rules: float32 in, int32 indices out."
    reductions = (Reduction.MAX,)
    dtypes = ("float32",)
    indexing = Indexing(np.dtype(np.int32))
    rules = (padding_within_half_kernel, output_not_empty, plane_fits_indices, releases_take_rank_three, ascend_only)

    kernel_size: style.Kernel
    stride: style.Stride = None
    padding: style.Padding = 0
    dilation: Annotated[Ints, Integers(style.DILATION, 1, 1, lengths=style.one_or_each)] = 1
    ceil_mode: style.CeilMode = False
    return_indices: style.ReturnIndices = False


class AvgPool2d(TorchStyle):
    framework = MINT
    summary = "The average of each window."
    reductions = (Reduction.AVG,)
    rules = (divisor_not_zero, padding_within_half_kernel, output_not_empty, atlas_rounds_to_float16, ascend_only)

    kernel_size: style.Kernel
    stride: style.Stride = None
    padding: style.Padding = 0
    ceil_mode: style.CeilMode = False
    count_include_pad: style.CountIncludePad = True
    divisor_override: style.DivisorOverride = None
    atlas_precision: Annotated[bool, Flag("poolserve's own: round float32 input to float16 first.")] = False

    def options(self, x: Input) -> PlanOptions:
        options = super().options(x)
        options["through_float16"] = self.atlas_precision and x.dtype == "float32"
        return options


class MaxPoolLayer(MaxPool2d):
    in_menu = False
    argument_order = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")

    kernel_size: style.Kernel = 1


def _like_torch(model: type[TorchStyle], layer: str, function: str, rank: int) -> type[TorchStyle]:
    """Return a layer that has torch's parameters and arithmetic. It is also a function."""
    return model.at_rank(
        f"mindspore.mint.nn.{layer}{rank}d",
        rank,
        framework=MINT,
        source=f"{DOCS}/mindspore.mint.html",
        in_menu=False,
        other_names=(OtherName(f"mindspore.mint.nn.functional.{function}{rank}d", is_function=True),),
        rules=(*model.rules, ascend_only),
        dtypes=NUMPY_FLOATS,
        uncomputed_dtypes=(),
    )


OPERATORS = [
    MaxPool2d.at_rank("mindspore.mint.nn.functional.max_pool2d", 2, is_function=True, ranks=(4,)),
    AvgPool2d.at_rank(
        "mindspore.mint.nn.functional.avg_pool2d",
        2,
        is_function=True,
        other_names=(OtherName("mindspore.mint.nn.AvgPool2d"),),
    ),
    MaxPoolLayer.at_rank("mindspore.mint.nn.MaxPool2d", 2),
    _like_torch(torch.AvgPool1d, "AvgPool", "avg_pool", 1),
    _like_torch(torch.AvgPool, "AvgPool", "avg_pool", 3),
    _like_torch(torch.AdaptiveAvgPool1d, "AdaptiveAvgPool", "adaptive_avg_pool", 1),
    _like_torch(torch.AdaptiveAvgPool, "AdaptiveAvgPool", "adaptive_avg_pool", 2),
    _like_torch(torch.AdaptiveAvgPool, "AdaptiveAvgPool", "adaptive_avg_pool", 3),
    _like_torch(torch.AdaptiveMaxPool1d, "AdaptiveMaxPool", "adaptive_max_pool", 1),
    _like_torch(torch.AdaptiveMaxPool, "AdaptiveMaxPool", "adaptive_max_pool", 2),
    _like_torch(torch.MaxUnpool, "MaxUnpool", "max_unpool", 2),
]
