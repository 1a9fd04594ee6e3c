"""The pooling functions of mindspore.mint, which are documented for Ascend only."""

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
from poolserve.schemas.operator.declaration import Framework
from poolserve.schemas.operator.inputs import Input
from poolserve.schemas.operator.parameters import Flag, Integers, Ints, Json
from poolserve.schemas.operator.rules import Fault, Level, rule

MINT = Framework("MindSpore", "mint", f"{DOCS}/mint/{{name}}.html", "MindSpore 2.10")


@rule("With int32 indices, a plane has at most 2**31 cells.", "return_indices")
def plane_fits_indices(op: "MaxPool2d", x: Input) -> Fault | None:
    if not op.return_indices or math.prod(x.sizes) <= 2**31:
        return None
    return Fault("return_indices", f"a plane has {math.prod(x.sizes)} cells, but int32 indices reach 2**31", False)


@rule("Atlas hardware computes float32 input in float16.", "atlas_precision", level=Level.NOTE)
def atlas_rounds_to_float16(op: "AvgPool2d", x: Input) -> Fault | None:
    if op.atlas_precision or x.__dict__.get("dtype", "float32") != "float32":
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

    def options(self, x: Input) -> Json:
        return super().options(x) | {"through_float16": self.atlas_precision and x.dtype == "float32"}


class MaxPoolLayer(MaxPool2d):
    in_menu = False

    kernel_size: style.Kernel = 1


def _like_torch(model: type[TorchStyle], name: str, rank: int) -> type[TorchStyle]:
    """These have torch's parameters and arithmetic."""
    settings = {
        "framework": MINT,
        "in_menu": False,
        "rules": (*model.rules, ascend_only),
        "dtypes": NUMPY_FLOATS,
        "uncomputed_dtypes": (),
    }
    return model.at_rank(f"mindspore.mint.nn.{name}{rank}d", rank, source=f"{DOCS}/mindspore.mint.html", **settings)


OPERATORS = [
    MaxPool2d.at_rank("mindspore.mint.nn.functional.max_pool2d", 2, ranks=(4,)),
    AvgPool2d.at_rank("mindspore.mint.nn.functional.avg_pool2d", 2),
    MaxPoolLayer.at_rank("mindspore.mint.nn.MaxPool2d", 2, ranks=(3, 4)),
    _like_torch(torch.AvgPool1d, "AvgPool", 1),
    _like_torch(torch.AvgPool, "AvgPool", 3),
    _like_torch(torch.AdaptiveAvgPool1d, "AdaptiveAvgPool", 1),
    *(_like_torch(torch.AdaptiveAvgPool, "AdaptiveAvgPool", rank) for rank in (2, 3)),
    _like_torch(torch.AdaptiveMaxPool1d, "AdaptiveMaxPool", 1),
    _like_torch(torch.AdaptiveMaxPool, "AdaptiveMaxPool", 2),
    _like_torch(torch.MaxUnpool, "MaxUnpool", 2),
]
